"""The survey in scratch files, decompressed once.

Each block of consecutive points has a file of their records, and one of rows: the columns in use,
sorted into leaves of close points. The leaves' boxes tell a piece which rows to read.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vicino import _core
from vicino._files import replacing
from vicino.io._scan import SLICE, Array
from vicino.io._units import Units
from vicino.survey._space import box_of

LEAF = np.dtype([("box", "<f8", (2, 3)), ("first", "<i8"), ("end", "<i8")])
BLOCK_SHIFT = 32  # a row's key is its block, then its place there, then a neighbour bit


@dataclass(frozen=True)
class Written:
    """What the planner learns of a block."""

    count: int  # of its rows
    box: Array


def places_of(keys: Array) -> Array:
    """In their blocks."""
    return keys.astype(np.int32) >> 1


def take(rows: Array, places: Array) -> Array:
    """NumPy is several times slower on fields than on plain bytes."""
    taken: Array = rows.view(f"V{rows.itemsize}").take(places).view(rows.dtype)
    return taken


def bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def joined(parts: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    plain = f"V{dtype.itemsize}"
    return np.concatenate([np.empty(0, plain), *(part.view(plain) for part in parts)]).view(dtype)


@dataclass(frozen=True)
class Store:
    folder: Path
    features: tuple[tuple[str, np.dtype[Any]], ...]  # by their columns' names
    axes: int  # that distances are measured in
    units: Units  # rows have z in the unit of x and y
    leaf_size: int
    sample_step: int
    query_blocks: int | None = None  # with two surveys, the first so many blocks are the queries

    @cached_property
    def row(self) -> np.dtype[Any]:
        features = [(f"f{i}", dtype) for i, (_, dtype) in enumerate(self.others)]
        return np.dtype([("xyz", "<f8", 3), ("key", "<i8"), *features], align=True)

    @cached_property
    def others(self) -> list[tuple[str, np.dtype[Any]]]:
        """The features that need fields of their own, since they are not among the coordinates."""
        coordinates = {"x", "y", "z"} if self.units.z_scale == 1 else {"x", "y"}
        return [feature for feature in self.features if feature[0] not in coordinates]

    def features_of(self, rows: Array) -> list[Array]:
        columns = dict(zip("xyz", rows["xyz"].T, strict=True))
        columns |= {name: rows[f"f{i}"] for i, (name, _) in enumerate(self.others)}
        return [columns[name] for name, _ in self.features]

    def path(self, kind: str, number: int) -> Path:
        return self.folder / f"{number}.{kind}"

    def writing(self, kind: str, number: int) -> AbstractContextManager[BinaryIO]:
        """A task may run twice, even at once, so a file appears only when it is whole."""
        return replacing(self.path(kind, number), durable=False)

    def save(self, kind: str, number: int, data: Array | memoryview) -> None:
        with self.writing(kind, number) as file:
            file.write(data if isinstance(data, memoryview) else bytes_of(data))

    def load(self, kind: str, number: int, dtype: Any, first: int = 0, count: int = -1) -> Array:
        return np.fromfile(
            self.path(kind, number), dtype, count, offset=first * np.dtype(dtype).itemsize
        )

    def write_block(
        self,
        block: int,
        xyz: Array,
        is_neighbour: Array,
        column: Callable[[str], Array],
        only_neighbours: bool,
    ) -> Written:
        chosen = (
            np.flatnonzero(is_neighbour) if only_neighbours and not is_neighbour.all() else None
        )
        points = xyz if chosen is None else xyz.take(chosen, 0)
        order, bounds, boxes = _core.sort_into_leaves(points[:, : self.axes], self.leaf_size)
        order = order if chosen is None else chosen[order]
        features = [column(name) for name, _ in self.others]
        with self.writing("rows", block) as file:
            for some in np.split(order, range(SLICE, len(order), SLICE)):
                rows = np.empty(len(some), self.row)
                rows["xyz"] = xyz.take(some, 0)
                rows["key"] = 2 * some + is_neighbour.take(some) + np.int64(block << BLOCK_SHIFT)
                for i, values in enumerate(features):
                    rows[f"f{i}"] = values[some]
                file.write(bytes_of(rows))
        leaves = np.empty(len(boxes), LEAF)
        leaves["box"], leaves["first"], leaves["end"] = boxes, bounds[:-1], bounds[1:]
        self.save("leaves", block, leaves)
        # Each block starts elsewhere, so that small ones are sampled as rarely as they should be.
        start = block * 7919 % self.sample_step
        self.save("sample", block, xyz.take(order[start :: self.sample_step], 0))
        return Written(len(order), box_of(boxes.reshape(-1, 3)))

    def sample(self, blocks: int) -> Array:
        parts = [self.load("sample", block, "<f8") for block in range(blocks)]
        return np.concatenate([np.empty(0), *parts]).reshape(-1, 3)[:, : self.axes]

    def boxes(self) -> Array:
        """Of all blocks."""
        return self.load("boxes", 0, "<f8").reshape(-1, 2, 3)

    def rows(self, block: int, choose: Callable[[Array], Array]) -> Array:
        """Of the leaves whose boxes `choose` marks."""
        leaves = self.load("leaves", block, LEAF)
        chosen = choose(np.ascontiguousarray(leaves["box"])).astype(bool)
        edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
        firsts, ends = leaves["first"][edges[:, 0]], leaves["end"][edges[:, 1] - 1]
        rows = np.empty((ends - firsts).sum(), self.row)
        rest = bytes_of(rows)
        with self.path("rows", block).open("rb") as file:
            for first, end in zip(firsts * rows.itemsize, ends * rows.itemsize, strict=True):
                file.seek(first)
                if file.readinto(rest[: end - first]) != end - first:
                    raise OSError(f"the scratch file {file.name} is cut short")
                rest = rest[end - first :]
        return rows
