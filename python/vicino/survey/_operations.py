"""What is done to each piece. The same objects serve a scan that is whole in memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vicino import _core
from vicino._device import worker_device
from vicino._index import PointIndex
from vicino._ops import eager
from vicino._points import ball_pool
from vicino.io._scan import Array, output_names
from vicino.survey._pieces import Piece, Reach, nearest_beyond

Values = dict[str, Array]
NORMALS = ["NormalX", "NormalY", "NormalZ", "Curvature"]


@dataclass(frozen=True)
class Classes:
    """Which points count as neighbours."""

    only: tuple[int, ...] | None = None
    skipped: tuple[int, ...] = ()
    skips_withheld: bool = False

    def __bool__(self) -> bool:
        return self != Classes()

    def counts(self, column: Callable[[str], Array], size: int) -> Array:
        counts = np.ones(size, bool)
        if self.only is not None:
            counts &= np.isin(column("classification"), self.only)
        if self.skipped:
            counts &= ~np.isin(column("classification"), self.skipped)
        if self.skips_withheld:
            counts &= column("withheld") == 0
        return counts


class Operation:
    """A subclass is a dataclass, whose repr says all that its results depend on."""

    classes = Classes()
    flat = False
    features: Sequence[str] = ()

    def reach(self) -> Reach:
        return Reach(0)

    def columns(self) -> dict[str, np.dtype[Any]] | None:
        """The new ones, or None if only a run can tell."""
        return {}

    def row_bytes(self) -> int:
        """The memory that it takes for each point of a piece."""
        raise NotImplementedError

    def run(self, piece: Piece) -> tuple[Array, Values]:
        """A mask of the own rows that stay, and their new columns."""
        raise NotImplementedError


def where(array: Array, mask: Array) -> Array:
    return array if mask.all() else array.compress(mask, 0)


@dataclass(frozen=True)
class Pool(Operation):
    radius: float
    reduce: str
    features: Sequence[str] = field()  # with none, it counts
    dtype: np.dtype[Any] = field()
    flat: bool = field()
    classes: Classes = field()
    device: str = field(repr=False)

    def reach(self) -> Reach:
        return Reach(self.radius)

    def names(self) -> list[str]:
        return [f"{self.reduce}_{name}" for name in self.features] or ["neighbours"]

    def columns(self) -> dict[str, np.dtype[Any]]:
        return dict.fromkeys(output_names(self.names(), 32), self.dtype)

    def row_bytes(self) -> int:
        return 200 + 4 * self.dtype.itemsize * len(self.names())

    def prepare(self, points: Array, features: Array) -> Callable[[Array], Array]:
        """Returns a function of the queries."""
        device = worker_device(self.device)
        reduce = self.reduce if self.features else "sum"
        rows = device.put(features if self.features else np.ones((len(points), 1), self.dtype))
        index = PointIndex(device.put(points), self.radius)

        def pool(queries: Array) -> Array:
            results = ball_pool(
                index, device.put(queries), rows, self.radius, reduce=reduce, return_counts=True
            )
            values, counts = map(device.get, results)
            if self.classes and reduce != "sum":
                values[counts == 0] = np.nan
            return values

        return pool

    def run(self, piece: Piece) -> tuple[Array, Values]:
        counts = piece.counts
        pool = self.prepare(where(piece.points, counts), where(piece.features(self.dtype), counts))
        return piece.own, dict(
            zip(self.columns(), pool(where(piece.points, piece.own)).T, strict=True)
        )


@dataclass(frozen=True)
class Normals(Operation):
    radius: float | None
    k: int | None
    viewpoint: tuple[float, ...] | None
    classes: Classes = field()
    device: str = field(repr=False)

    def reach(self) -> Reach:
        """k nearest points are sought beyond the piece only where they prove to reach that far."""
        return Reach(self.radius or 0 if self.k is None else 0)

    def columns(self) -> dict[str, np.dtype[Any]]:
        return dict.fromkeys(NORMALS, np.dtype(np.float64))

    def row_bytes(self) -> int:
        return 400

    def fit(self, points: Array, queries: Array) -> tuple[Array, Array]:
        """(Q, 4) normals and curvature, and how far each query's neighbours reach, squared."""
        device = worker_device(self.device)
        source = device.put(points)
        centres = source if queries is points else device.put(queries)
        results = eager.normals(
            source,
            centres,
            radius=self.radius,
            k=self.k,
            viewpoint=self.viewpoint,
            with_reaches=True,
        )
        normals, curvature, reaches = map(device.get, results)
        return np.column_stack([normals, curvature]), reaches

    def run(self, piece: Piece) -> tuple[Array, Values]:
        points = piece.points
        queries = where(points, piece.own)
        values, reaches = self.fit(where(points, piece.counts), queries)
        if self.k is not None:
            inside = np.full(len(queries), np.inf)
            for column, (low, high) in zip(queries.T, piece.region.T, strict=True):
                inside = np.minimum(inside, np.minimum(column - low, high - column))
            unproved = np.flatnonzero((reaches >= inside * inside) & (inside < np.inf))
            # Close queries go together, since they need the same leaves.
            unproved = unproved[_core.sort_into_leaves(queries[unproved], 32)[0]]
            step = max(1, piece.capacity // (3 * self.k))
            for some in (unproved[first : first + step] for first in range(0, len(unproved), step)):
                near = nearest_beyond(piece, queries[some], reaches[some], self.k)
                values[some] = self.fit(near, queries[some])[0]
        return piece.own, dict(zip(NORMALS, values.T, strict=True))


@dataclass(frozen=True)
class Thin(Operation):
    """Its store holds cells in place of points, and only each block's first of a cell."""

    size: float
    flat: bool = field()
    classes: Classes = field()

    def row_bytes(self) -> int:
        return 40

    def firsts(self, points: Array, counts: Array) -> tuple[Array, Array]:
        """The places of the points that stay, and their cells."""
        places = np.flatnonzero(counts)
        with np.errstate(over="ignore"):
            cells = np.floor(where(points, counts) / np.array([self.size]))
        if not np.isfinite(cells).all():
            raise ValueError(f"--size is {self.size:g}, too small for its coordinates")
        kept = np.flatnonzero(_core.find_firsts(cells[:, : 2 if self.flat else 3]))
        return places[kept], cells.take(kept, 0)

    def run(self, piece: Piece) -> tuple[Array, Values]:
        return piece.own & _core.find_firsts(piece.points).astype(bool), {}


@dataclass(frozen=True)
class Function(Operation):
    """A user's own. Pieces are whole columns of space, so it may search in two dimensions too."""

    function: Callable[[Array, Array, Array], Mapping[str, Any]]
    margin: float
    features: Sequence[str] = field()
    dtype: np.dtype[Any] = field()
    flat = True

    def reach(self) -> Reach:
        return Reach(self.margin, square=True)

    def columns(self) -> None:
        return None

    def row_bytes(self) -> int:
        return 240 + 2 * self.dtype.itemsize * len(self.features)

    def run(self, piece: Piece) -> tuple[Array, Values]:
        given = self.function(
            piece.rows["xyz"].copy(), piece.features(self.dtype), piece.own.copy()
        )
        if not isinstance(given, Mapping):
            raise TypeError(
                f"the function returned {type(given).__name__}; it must return a dict of columns"
            )
        values = {
            name: checked(name, np.asarray(column), piece.own.sum())
            for name, column in given.items()
        }
        if len({name.lower() for name in values}) < len(values):
            raise ValueError(
                f"the function returned {', '.join(values)}; names must differ in more than case"
            )
        return piece.own, values


def checked(name: Any, column: Array, rows: int) -> Array:
    if not isinstance(name, str) or not re.fullmatch(r"(?i)(?![xyz]$)[!-~][ -~]{0,31}", name):
        raise ValueError(
            f"the function returned a column {name!r}; "
            "a name must have from 1 to 32 ASCII characters, and not be x, y or z"
        )
    if column.shape != (rows,) or column.dtype.kind not in "fiub" or column.itemsize > 8:
        raise ValueError(
            f"the function returned {name} as {column.dtype} of shape {column.shape}; "
            f"it must have one number for each of the {rows} own rows"
        )
    stored = {"b1": "u1", "f2": "f4"}.get(code := column.dtype.str[1:], code)
    return column.astype("<" + stored, copy=False)
