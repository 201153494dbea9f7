"""The kinds of task. They pass points through scratch files, and may safely run twice."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vicino._files import replacing
from vicino.io._checks import naming
from vicino.io._las_columns import Columns, Widening
from vicino.io._las_copy import Copy, Summary
from vicino.io._las_file import LasFile
from vicino.io._las_outputs import copy_waveforms
from vicino.io._laz import CHUNK
from vicino.io._scan import Array
from vicino.survey._inputs import Tile
from vicino.survey._operations import KEEP, Operation, Thin, Values
from vicino.survey._outputs import Output
from vicino.survey._pieces import Piece, pieces_of
from vicino.survey._store import BLOCK_SHIFT, Store, Written, bytes_of, joined, places_of


@dataclass(frozen=True)
class Job:
    operation: Operation
    store: Store
    block_size: int  # points
    capacity: int  # rows of a piece

    def copy_of(self, output: Output, row: np.dtype[Any], extent: Array | None = None) -> Copy:
        new = {name: row[name] for name in (row.names or ())[1:] if name != KEEP}
        with naming(output.tile.path):
            widening = Widening(Columns(LasFile(output.tile.path)), new, extent)
            return Copy(widening, output.compressed, min(CHUNK, self.block_size))


def result_row(columns: dict[str, np.dtype[Any]]) -> np.dtype[Any]:
    """No column's name starts with a space."""
    return np.dtype([(" key", "<i8"), *columns.items()])


class Run(NamedTuple):
    """Consecutive results that belong to one block."""

    block: int
    first: int
    size: int
    extent: Array | None  # the least and greatest new x, y and z, if points move


class Results(NamedTuple):
    """Of a region."""

    number: int
    row: np.dtype[Any] | None  # unless it has no points
    runs: list[Run]


def read_blocks(job: Job, tile: Tile, block: int, first: int, end: int) -> list[Written]:
    operation, store, written = job.operation, job.store, []
    has_output = store.query_blocks is None or block < store.query_blocks
    with naming(tile.path):
        columns = Columns(LasFile(tile.path))
        for number, records in enumerate(columns.las.blocks(first, end, job.block_size), block):
            column: Callable[[str], Array] = partial(columns.values, records)
            xyz, saved = store.units.isotropic(columns.coordinates(records)), records
            if has_output and store.query_blocks is not None:
                # Queries are nobody's neighbours, so their features are never read.
                is_neighbour = np.zeros(len(records), bool)
                column = dict.fromkeys(operation.features, is_neighbour).__getitem__
            else:
                is_neighbour = operation.neighbours.passes(column, len(records))
            if isinstance(operation, Thin):
                kept, xyz = operation.firsts(xyz, is_neighbour)
                saved, is_neighbour = records.take(kept, 0), is_neighbour[kept]
            if has_output:
                store.save("records", number, saved)
            only_neighbours = operation.sees_only_neighbours or not has_output
            written.append(store.write_block(number, xyz, is_neighbour, column, only_neighbours))
    return written


def results_of(operation: Operation, piece: Piece) -> Array:
    kept, values = operation.run(piece)
    results = np.empty(
        kept.sum(), result_row({name: column.dtype for name, column in values.items()})
    )
    results[" key"] = piece.rows["key"][kept]
    for name, column in values.items():
        results[name] = column
    return results


def check_same_row(row: np.dtype[Any], other: np.dtype[Any] | None) -> None:
    if other is not None and other != row:
        raise ValueError(
            f"the function returned {other.descr[1:]} for one piece, and {row.descr[1:]} "
            "for another; it must always return the same columns and types"
        )


def extent_of(results: Array) -> Array | None:
    """Of the new coordinates of the points that stay, with NaN for an axis that has none."""
    names = results.dtype.names or ()
    if {"x", "y", "z"}.isdisjoint(names):
        return None
    kept = results[results[KEEP]] if KEEP in names else results
    axes = [kept[axis] if axis in names else np.empty(0) for axis in "xyz"]
    return np.array([[f.reduce(axis, initial=np.nan) for axis in axes] for f in (np.fmin, np.fmax)])


def process(
    job: Job, number: int, region: Array, size: int, report: Callable[[float], None] | None
) -> Results:
    """The region has about `size` points. `report` takes the share of them that is done."""
    runs: list[Run] = []
    row, written, done = None, 0, 0

    def advance(rows: int) -> None:
        nonlocal done
        done += rows
        if report:
            report(min(done / size, 1))

    pieces = pieces_of(job.store, region, job.operation.margin(), job.capacity, advance)
    with job.store.writing("results", number) as file:
        for results in map(partial(results_of, job.operation), pieces):
            check_same_row(results.dtype, row)
            row, blocks = results.dtype, results[" key"] >> BLOCK_SHIFT
            bounds = np.flatnonzero(np.diff(blocks, prepend=-1, append=-1)).tolist()
            runs += (
                Run(int(blocks[first]), written + first, end - first, extent_of(results[first:end]))
                for first, end in pairwise(bounds)
            )
            file.write(bytes_of(results))
            written += len(results)
    return Results(number, row, runs)


def find_row(job: Job, samples: Sequence[Results]) -> np.dtype[Any]:
    """Of the results, from any region's or else from a piece without points."""
    if rows := [results.row for results in samples if results.row is not None]:
        return rows[0]
    rows_of_none, core = np.empty(0, job.store.row), np.empty(0, bool)
    none = Piece(job.store, job.capacity, np.zeros((2, 3)), rows_of_none, core, lambda _: None)
    return results_of(job.operation, none).dtype


def find_extent(blocks: range, regions: Sequence[Results]) -> Array | None:
    """Of a tile's moved points. Its blocks are packed apart, but must share their offsets."""
    runs = (run for results in regions for run in results.runs if run.block in blocks)
    extents = np.array([run.extent for run in runs if run.extent is not None])
    if len(extents) == 0:
        return None
    return np.array([np.fmin.reduce(extents[:, 0]), np.fmax.reduce(extents[:, 1])])


def in_block_order(found: Array, records: Array, columns: Columns) -> Values:
    """A result for each record. One that has none stays as it is, with NaN or 0 in new columns."""
    places, values = places_of(found[" key"]), {}
    for name in (found.dtype.names or ())[1:]:
        column = np.empty(len(records), found.dtype[name])
        if len(found) < len(records):
            if name.lower() in {"x", "y", "z", *columns.standard}:
                old = columns.values(records, name.lower())
                column = old.astype(np.result_type(old, column))
            else:
                column[:] = np.nan if column.dtype.kind == "f" else name == KEEP
        column[places] = found[name]
        values[name] = column
    return values


def pack_block(
    job: Job,
    output: Output,
    row: np.dtype[Any],
    extent: Array | None,
    block: int,
    count: int,
    regions: Sequence[Results],
) -> Summary | None:
    """Puts a block's `count` results into its records, and compresses them.

    Where points are dropped, the rest fill no whole chunks. Then `assemble` compresses them.
    """
    store, tile = job.store, output.tile
    records = store.load("records", block, np.uint8).reshape(-1, tile.length)
    for results in regions:
        check_same_row(row, results.row)
    runs = [
        (results.number, run) for results in regions for run in results.runs if run.block == block
    ]
    found = joined([store.load("results", n, row, run.first, run.size) for n, run in runs], row)
    if isinstance(job.operation, Thin):
        store.save("packed", block, records.take(np.sort(places_of(found[" key"])), 0))
        return None
    if len(found) != count:
        raise RuntimeError(f"{count} points of {tile.path} got {len(found)} results")
    copy = job.copy_of(output, row, extent)
    values = in_block_order(found, records, copy.widening.columns)
    keep = values.pop(KEEP, None)
    with naming(tile.path):
        if keep is not None:
            values = {name: column[keep] for name, column in values.items()}
            store.save("packed", block, copy.widening.widen(records[keep], values))
            return None
        data, summary = copy.pack(copy.widening.widen(records, values))
    store.save("packed", block, data)
    return summary


@dataclass(frozen=True)
class Draft:
    files: list[Path]  # one for each of its output's
    count: int
    replaced: list[str]  # columns


def assemble(
    job: Job,
    output: Output,
    row: np.dtype[Any],
    extent: Array | None,
    number: int,
    blocks: range,
    summaries: Sequence[Summary | None],
) -> Draft:
    copy = job.copy_of(output, row, extent)
    length = copy.widening.length

    def parts() -> Iterator[tuple[memoryview, Summary]]:
        waiting = np.empty((0, length), np.uint8)
        for block, summary in zip(blocks, summaries, strict=True):
            data = job.store.load("packed", block, np.uint8)
            if summary is not None:
                yield data.data, summary
                continue
            waiting = np.concatenate([waiting, data.reshape(-1, length)])
            if len(waiting) >= job.block_size:
                yield copy.pack(waiting[: job.block_size])
                waiting = waiting[job.block_size :]
        if len(waiting):
            yield copy.pack(waiting)

    files = [job.store.path("draft", number)]
    with replacing(files[0]) as file:
        count = copy.write(file, parts())
    if output.waveforms and output.tile.waveforms:
        files.append(job.store.path("waveforms", number))
        copy_waveforms(output.tile.waveforms, files[1])
    return Draft(files, count, copy.widening.replaced)
