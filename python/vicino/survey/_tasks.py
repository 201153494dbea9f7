"""The four kinds of task. They pass points through scratch files, and may safely run twice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vicino._files import replacing
from vicino.io._las_columns import Columns, Widening
from vicino.io._las_copy import CHUNK, Copy, Summary
from vicino.io._las_file import LasFile
from vicino.io._scan import Array, naming
from vicino.survey._inputs import Tile
from vicino.survey._operations import Operation, Thin
from vicino.survey._pieces import Piece, pieces_of
from vicino.survey._store import BLOCK_SHIFT, Store, Written, bytes_of, joined, places_of


@dataclass(frozen=True)
class Job:
    operation: Operation
    store: Store
    block_size: int  # points
    capacity: int  # rows of a piece

    def copy_of(self, tile: Tile, compress: bool, result: np.dtype[Any]) -> Copy:
        new = {name: result[name] for name in (result.names or ())[1:]}
        with naming(tile.path):
            return Copy(
                Widening(Columns(LasFile(tile.path)), new), compress, min(CHUNK, self.block_size)
            )


def result_row(columns: dict[str, np.dtype[Any]]) -> np.dtype[Any]:
    """No column's name starts with a space."""
    return np.dtype([(" key", "<i8"), *columns.items()])


class Results(NamedTuple):
    """Of a region."""

    number: int
    row: np.dtype[Any] | None  # unless it has no points
    runs: list[tuple[int, int, int]]  # a block, and the first and the number of its rows


def read_blocks(job: Job, tile: Tile, block: int, first: int, end: int) -> list[Written]:
    operation, written = job.operation, []
    with naming(tile.path):
        columns = Columns(LasFile(tile.path))
        for number, points in enumerate(columns.las.blocks(first, end, job.block_size), block):
            records, column = points, partial(columns.values, points)
            xyz = columns.coordinates(points)
            counts = operation.classes.counts(column, len(points))
            if isinstance(operation, Thin):
                kept, xyz = operation.firsts(xyz, counts)
                records, counts = points.take(kept, 0), counts[kept]
            written.append(job.store.write_block(number, records, xyz, counts, column))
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


def process(job: Job, number: int, region: Array) -> Results:
    runs: list[tuple[int, int, int]] = []
    row, done = None, 0
    pieces = pieces_of(job.store, region, job.operation.reach(), job.capacity)
    with job.store.writing("results", number) as file:
        for results in map(partial(results_of, job.operation), pieces):
            check_same_row(results.dtype, row)
            row, blocks = results.dtype, results[" key"] >> BLOCK_SHIFT
            firsts = np.flatnonzero(np.diff(blocks, prepend=-1))
            sizes = np.diff(firsts, append=len(blocks))
            runs += zip(
                blocks[firsts].tolist(), (done + firsts).tolist(), sizes.tolist(), strict=True
            )
            file.write(bytes_of(results))
            done += len(results)
    return Results(number, row, runs)


def find_row(job: Job, samples: Sequence[Results]) -> np.dtype[Any]:
    """Of the results, from any region's or else from a piece without points."""
    if rows := [results.row for results in samples if results.row is not None]:
        return rows[0]
    none = Piece(
        job.store, job.capacity, np.zeros((2, 3)), np.empty(0, job.store.row), np.empty(0, bool)
    )
    return results_of(job.operation, none).dtype


def pack_block(
    job: Job, tile: Tile, compress: bool, block: int, row: np.dtype[Any], regions: Sequence[Results]
) -> Summary | None:
    """Puts a block's results into its records. Thinned ones wait, as they fill no whole chunks."""
    store = job.store
    records = store.load("records", block, np.uint8).reshape(-1, tile.length)
    for results in regions:
        check_same_row(row, results.row)
    runs = [
        (results.number, *run) for results in regions for run in results.runs if run[0] == block
    ]
    found = joined(
        [store.load("results", number, row, first, count) for number, _, first, count in runs], row
    )
    places = places_of(found[" key"])
    if isinstance(job.operation, Thin):
        store.save("packed", block, records.take(np.sort(places), 0))
        return None
    if len(found) != len(records):
        raise RuntimeError(f"{len(records)} points of {tile.path} got {len(found)} results")
    ordered = np.empty_like(found)
    ordered.view(f"V{row.itemsize}")[places] = found.view(f"V{row.itemsize}")
    copy = job.copy_of(tile, compress, row)
    data, summary = copy.pack(
        copy.widening.widen(records, {name: ordered[name] for name in (row.names or ())[1:]})
    )
    store.save("packed", block, data)
    return summary


@dataclass(frozen=True)
class Draft:
    path: Path
    count: int
    replaced: list[str]


def assemble(
    job: Job,
    tile: Tile,
    compress: bool,
    row: np.dtype[Any],
    draft: Path,
    blocks: range,
    summaries: Sequence[Summary | None],
) -> Draft:
    copy = job.copy_of(tile, compress, row)

    def parts() -> Iterator[tuple[memoryview, Summary]]:
        waiting = np.empty((0, tile.length), np.uint8)
        for block, summary in zip(blocks, summaries, strict=True):
            data = job.store.load("packed", block, np.uint8)
            if summary is not None:
                yield data.data, summary
                continue
            waiting = np.concatenate([waiting, data.reshape(-1, tile.length)])
            if len(waiting) >= job.block_size:
                yield copy.pack(waiting[: job.block_size])
                waiting = waiting[job.block_size :]
        if len(waiting):
            yield copy.pack(waiting)

    with replacing(draft) as file:
        count = copy.write(file, parts())
    return Draft(draft, count, copy.widening.replaced)
