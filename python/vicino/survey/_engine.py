"""Runs an operation: reads the survey into scratch, cuts space into regions, and writes tiles."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from vicino import __version__
from vicino._progress import Progress
from vicino.io._las_copy import CHUNK
from vicino.io._scan import Array
from vicino.survey import _tasks
from vicino.survey._inputs import Survey, bytes_in, is_folder
from vicino.survey._operations import Operation
from vicino.survey._runners import Here, runner_for
from vicino.survey._space import EVERYWHERE, cut, touch
from vicino.survey._store import Store
from vicino.survey._tasks import Draft, Job
from vicino.survey._workplace import RECORD, Record, digest, output_folder, scratch_folder, stamp

FILL = 0.8  # of a piece's capacity, so that its margin usually fits too
SAMPLES = 256  # points that stand for a piece while space is cut


@dataclass
class Report:
    outputs: list[Path]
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
    length = max(tile.length for tile in survey.tiles)
    block = min(max(1, memory // (max(length + 2 * row + 160, 4 * length + 12 * new))), 1 << 22)
    if tasks > 1:
        block = min(block, max(survey.count // tasks, CHUNK))
    block -= block % CHUNK if block > CHUNK else 0
    leaf = min(max(block // 256, 8), 1024)
    store = Store(folder, features, 2 if operation.flat else 3, leaf, capacity // SAMPLES + 1)
    return Job(operation, store, block, capacity)


def read_all(
    job: Job, survey: Survey, tile_blocks: list[range], runner: Here
) -> tuple[Array, list[Array]]:
    """Returns the blocks' boxes, and the regions."""
    reads = []
    for tile, blocks in zip(survey.tiles, tile_blocks, strict=True):
        step = job.block_size if tile.seekable else max(tile.count, 1)
        for block, first in zip(blocks, range(0, tile.count, step), strict=False):
            reads.append((job, tile, block, first, min(first + step, tile.count)))
    runner.start("reading, ", len(reads))
    results = dict(runner.results(runner.submit(_tasks.read_blocks, *read) for read in reads))
    written = [block for number in sorted(results) for block in results[number]]
    boxes = np.array([block.box for block in written]).reshape(-1, 2, 3)
    job.store.save("boxes", 0, boxes)
    count = sum(block.count for block in written)
    # Fewer than the blocks: each region costs its margin, and blocks are packed meanwhile.
    for_workers = min(runner.least_tasks // 3, count // CHUNK)
    parts = max(int(count / (FILL * job.capacity)) + 1, for_workers)
    return boxes, list(cut(EVERYWHERE, job.store.sample(len(written)), parts))


def drafts_of(
    job: Job, survey: Survey, wanted: dict[int, Path], runner: Here
) -> Iterator[tuple[int, Draft]]:
    """For the wanted tiles' numbers. A region is worked on when the first tile needs it."""
    counts = (-(-tile.count // job.block_size) for tile in survey.tiles)
    tile_blocks = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
    boxes, regions = read_all(job, survey, tile_blocks, runner)
    all_regions = np.array(regions)
    needs = {
        block: np.flatnonzero(touch(all_regions, boxes[block])).tolist()
        for n in wanted
        for block in tile_blocks[n]
    }
    runner.start(
        "", len({region for own in needs.values() for region in own}) + len(needs) + len(wanted)
    )

    @cache
    def processed(number: int) -> Any:
        return runner.submit(_tasks.process, job, number, regions[number])

    columns = job.operation.columns()
    row = (
        runner.submit(_tasks.find_row, job, [processed(0)])
        if columns is None
        else _tasks.result_row(columns)
    )

    def drafted(number: int, output: Path) -> Any:
        tile, blocks = survey.tiles[number], tile_blocks[number]
        is_copy = output.name == tile.path.name
        copy = job, tile, tile.compressed if is_copy else output.suffix.lower() == ".laz"
        packed = [
            runner.submit(_tasks.pack_block, *copy, block, row, list(map(processed, needs[block])))
            for block in blocks
        ]
        draft = job.store.path("draft", number)
        return runner.submit(_tasks.assemble, *copy, row, draft, blocks, packed)

    numbers = list(wanted)
    for turn, draft in runner.results(drafted(*item) for item in wanted.items()):
        yield numbers[turn], draft
        for block in tile_blocks[numbers[turn]]:
            for kind in ("records", "packed"):
                job.store.path(kind, block).unlink()


def run(
    operation: Operation, survey: Survey, output: str, memory: int | str | None, scheduler: Any
) -> Report:
    budget = bytes_in(memory)
    report = Report(survey.outputs(output))
    many = is_folder(output)
    targets = [path.absolute() if many else path.resolve() for path in report.outputs]
    folder = targets[0].parent
    home = folder / f".vicino-scratch{'' if many else '-' + digest(targets[0].name)}"
    columns = operation.columns()
    job = plan_job(operation, survey, home, budget, 1)
    for tile in survey.tiles if columns else []:
        job.copy_of(tile, False, _tasks.result_row(columns or {}))  # refuses too many columns

    with ExitStack() as stack:
        stack.enter_context(output_folder(folder))
        scratch = stack.enter_context(scratch_folder(home))
        runner = stack.enter_context(
            runner_for(scheduler, stack.enter_context(Progress("Working")))
        )
        job = plan_job(operation, survey, scratch, budget, runner.least_tasks)
        # Nothing tells whether a user's function has changed, so only commands resume.
        record = None
        if many and columns is not None:
            inputs = [(str(tile.path.resolve()), stamp(tile.path)) for tile in survey.tiles]
            record = Record(folder, digest((__version__, operation, inputs)))
        finished = record.finished if record else {}
        report.resumed, report.count = len(finished), sum(finished.values())
        wanted = {n: target for n, target in enumerate(targets) if target.name not in finished}
        for number, draft in drafts_of(job, survey, wanted, runner) if wanted else ():
            if record:
                record.add(targets[number].name, draft.count, draft.path)
            draft.path.replace(targets[number])
            report.count += draft.count
            report.replaced.update(draft.replaced)
    if many:
        (folder / RECORD).unlink(missing_ok=True)
    return report
