"""Runs an operation: reads the survey into scratch, cuts space into regions, and writes tiles."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from vicino import __version__
from vicino._files import check_new
from vicino._progress import Progress
from vicino.io._laz import CHUNK
from vicino.io._scan import Array
from vicino.survey import _tasks
from vicino.survey._inputs import Survey, Tile, bytes_in
from vicino.survey._operations import Operation
from vicino.survey._outputs import Output, is_folder, outputs_of
from vicino.survey._runners import Here, runner_for
from vicino.survey._space import EVERYWHERE, cut, touch
from vicino.survey._store import Store, Written
from vicino.survey._tasks import Draft, Job
from vicino.survey._workplace import Record, digest, output_folder, scratch_folder, stamp

FILL = 0.8  # of a piece's capacity, so that its margin usually fits too
SAMPLES = 256  # points that stand for a piece while space is cut


@dataclass
class Report:
    outputs: list[Path]
    notes: list[str]
    count: int = 0  # of the points written
    resumed: int = 0  # outputs that an earlier run had finished
    replaced: set[str] = field(default_factory=set)  # columns


def plan_job(operation: Operation, survey: Survey, folder: Path, memory: int, tasks: int) -> Job:
    """A task holds a piece, or several forms of a block. There are at least `tasks` blocks, if
    each still fills a chunk."""
    features = tuple((name, survey.dtypes[name]) for name in operation.features)
    row = 32 + sum(dtype.itemsize for _, dtype in features)
    columns = operation.columns()
    new = 64 if columns is None else sum(dtype.itemsize for dtype in columns.values())
    capacity = max(1, memory // (2 * row + operation.row_bytes()))
    length = max(tile.length for tile in [*survey.tiles, *survey.neighbour_tiles])
    block = min(max(1, memory // (max(length + 2 * row + 160, 4 * length + 12 * new))), 1 << 22)
    if tasks > 1:
        block = min(block, max(survey.count // tasks, CHUNK))
    block -= block % CHUNK if block > CHUNK else 0
    leaf = min(max(block // 256, 8), 1024)
    query_blocks = sum(-(-tile.count // block) for tile in survey.tiles)
    store = Store(
        folder,
        features,
        axes=2 if operation.flat else 3,
        units=survey.units,
        leaf_size=leaf,
        sample_step=capacity // SAMPLES + 1,
        query_blocks=query_blocks if survey.neighbour_tiles else None,
    )
    return Job(operation, store, block, capacity)


def read_all(job: Job, tiles: list[Tile], tile_blocks: list[range], runner: Here) -> list[Written]:
    reads = []
    for tile, blocks in zip(tiles, tile_blocks, strict=True):
        step = job.block_size if tile.seekable else max(tile.count, 1)
        for block, first in zip(blocks, range(0, tile.count, step), strict=False):
            reads.append((job, tile, block, first, min(first + step, tile.count)))
    runner.start("reading, ", len(reads))
    results = dict(runner.results(runner.submit(_tasks.read_blocks, *read) for read in reads))
    written = [block for number in sorted(results) for block in results[number]]
    job.store.save("boxes", 0, np.array([block.box for block in written]).reshape(-1, 2, 3))
    return written


def regions_of(job: Job, written: list[Written], runner: Here) -> Array:
    count = sum(block.count for block in written)
    # Fewer than the blocks: each region costs its margin, and blocks are packed meanwhile.
    for_workers = min(runner.least_tasks // 3, count // CHUNK)
    parts = max(int(count / (FILL * job.capacity)) + 1, for_workers)
    return np.array(list(cut(EVERYWHERE, job.store.sample(len(written)), parts)))


def drafts_of(
    job: Job, survey: Survey, wanted: dict[int, Output], runner: Here
) -> Iterator[tuple[Output, Draft]]:
    """`wanted` is by the tiles' numbers. A region is worked on when the first tile needs it."""
    tiles = [*survey.tiles, *survey.neighbour_tiles]
    counts = (-(-tile.count // job.block_size) for tile in tiles)
    tile_blocks = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    written = read_all(job, tiles, tile_blocks, runner)
    regions = regions_of(job, written, runner)
    needs = {
        block: np.flatnonzero(touch(regions, written[block].box)).tolist()
        for n in wanted
        for block in tile_blocks[n]
    }
    columns = job.operation.columns()
    tasks_a_tile = 1 if columns is not None else 2
    runner.start(
        "", len(set().union(*needs.values())) + len(needs) + tasks_a_tile * len(wanted) + 1
    )
    region_size = survey.count // len(regions) + 1

    @cache
    def processed(number: int) -> Any:
        return runner.submit(
            _tasks.process, job, number, regions[number], region_size, runner.reporter()
        )

    row = (
        runner.submit(_tasks.find_row, job, [processed(0)])
        if columns is None
        else _tasks.result_row(columns)
    )

    def drafted(number: int, output: Output) -> Any:
        blocks, extent = tile_blocks[number], None
        if columns is None:  # only a user's function can move points
            touched = sorted({region for block in blocks for region in needs[block]})
            extent = runner.submit(_tasks.find_extent, blocks, list(map(processed, touched)))
        layout = job, output, row, extent
        packed = [
            runner.submit(
                _tasks.pack_block,
                *layout,
                block,
                written[block].count,
                list(map(processed, needs[block])),
            )
            for block in blocks
        ]
        return runner.submit(_tasks.assemble, *layout, number, blocks, packed)

    numbers = list(wanted)
    for turn, draft in runner.results(drafted(*item) for item in wanted.items()):
        yield wanted[numbers[turn]], draft
        for block in tile_blocks[numbers[turn]]:
            for kind in ("records", "packed"):
                job.store.path(kind, block).unlink()


def record_for(operation: Operation, survey: Survey, outputs: list[Output]) -> Record:
    inputs = [
        [(str(tile.path.resolve()), stamp(tile.path)) for tile in tiles]
        for tiles in (survey.tiles, survey.neighbour_tiles)
    ]
    folder, names = outputs[0].path.parent, {file.name for o in outputs for file in o.files}
    if operation.columns() is None:  # nothing tells whether a user's function has changed
        return Record(folder, names, digest(inputs), secrets.token_hex(8))
    return Record(folder, names, digest((operation, inputs)), __version__)


def publish(output: Output, draft: Draft, record: Record | None) -> None:
    """The tile comes last, so that it never lacks its waveforms."""
    for file, path in reversed(list(zip(draft.files, output.files, strict=True))):
        if record:
            record.add(path.name, draft.count, file)
        file.replace(path)


def run(
    operation: Operation,
    survey: Survey,
    output: str,
    overwrite: bool,
    memory: int | str | None,
    scheduler: Any,
) -> Report:
    budget, outputs, many = bytes_in(memory), outputs_of(survey, output), is_folder(output)
    report = Report([each.path for each in outputs], list(survey.notes))
    folder = outputs[0].path.parent
    home = folder / f".vicino-scratch{'' if many else '-' + digest(outputs[0].path.name)}"
    columns = operation.columns()
    job = plan_job(operation, survey, home, budget, 1)
    for each in outputs if columns else []:
        job.copy_of(each, _tasks.result_row(columns or {}))  # refuses too many columns

    with ExitStack() as stack:
        stack.enter_context(output_folder(folder))
        scratch = stack.enter_context(scratch_folder(home, report.notes))
        record = record_for(operation, survey, outputs) if many else None
        finished, replaceable = (record.finished, record.replaceable) if record else ({}, {})

        def check_free(files: Iterable[Path]) -> None:
            check_new(file for file in files if not overwrite and file.name not in replaceable)

        check_free(file for each in outputs for file in each.files)
        wanted = {n: each for n, each in enumerate(outputs) if each.path.name not in finished}
        report.resumed = len(outputs) - len(wanted)
        report.count = sum(finished.get(each.path.name, 0) for each in outputs)
        progress = stack.enter_context(Progress("Working"))
        runner = stack.enter_context(runner_for(scheduler, progress))
        job = plan_job(operation, survey, scratch, budget, runner.least_tasks)
        drafts: Iterable[tuple[Output, Draft]] = (
            drafts_of(job, survey, wanted, runner) if wanted else ()
        )
        # A user's function cannot resume, so none of its outputs appears until all are whole.
        for each, draft in list(drafts) if columns is None else drafts:
            check_free([each.path])  # another program may have written it meanwhile
            publish(each, draft, record)
            report.count += draft.count
            report.replaced.update(draft.replaced)
        if record:
            record.path.unlink(missing_ok=True)
    return report
