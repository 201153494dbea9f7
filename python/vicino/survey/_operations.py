"""What is done to each piece. The same objects serve a scan that is whole in memory."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vicino import PointIndex, _core, ball_pool
from vicino._device import worker_device
from vicino._ops import eager
from vicino.io._las import LONGEST_NAME, NORMALS
from vicino.io._names import output_names
from vicino.io._scan import SLICE, Array
from vicino.survey._pieces import Margin, Piece, nearest_beyond

Values = dict[str, Array]
Search = Callable[[Array], tuple[Array, Array]]  # from queries to pooled values and counts

KEEP = "keep"  # a result that says which points stay
FIRST_STEP = 4096  # queries
STEP_TIME = 1.0  # seconds
EDGE_TOLERANCE = 1e-7  # cells; for the error that a large LAS offset leaves near the origin


@dataclass(frozen=True)
class PointFilter:
    """Which points count as neighbours."""

    only: tuple[int, ...] | None = None
    skipped: tuple[int, ...] = ()
    skips_withheld: bool = False

    def passes(self, column: Callable[[str], Array], size: int) -> Array:
        mask = np.ones(size, bool)
        if self.only is not None:
            mask &= np.isin(column("classification"), self.only)
        if self.skipped:
            mask &= ~np.isin(column("classification"), self.skipped)
        if self.skips_withheld:
            mask &= column("withheld") == 0
        return mask


class Operation:
    """A subclass is a dataclass, whose repr says all that its results depend on."""

    neighbours = PointFilter()
    flat = False
    sees_only_neighbours = False  # then the other points get no results
    features: Sequence[str] = ()

    def margin(self) -> Margin:
        return Margin(0)

    def columns(self) -> dict[str, np.dtype[Any]] | None:
        """The new ones, or None if only a run can tell."""
        return {}

    def row_bytes(self) -> int:
        """The memory that it takes for each point of a piece."""
        raise NotImplementedError

    def run(self, piece: Piece) -> tuple[Array, Values]:
        """A mask of the core's rows that stay, and their new columns."""
        raise NotImplementedError


def where(array: Array, mask: Array) -> Array:
    return array if mask.all() else array.compress(mask, 0)


def with_empty_balls(values: Array, counts: Array, reduce: str) -> Array:
    """No points have no maximum, minimum or mean. Their sum is 0."""
    if reduce != "sum":
        values[counts == 0] = np.nan
    return values


@dataclass(frozen=True)
class Pool(Operation):
    radius: float
    reduce: str
    features: Sequence[str] = field()  # with none, it counts
    dtype: np.dtype[Any] = field()
    flat: bool = field()
    neighbours: PointFilter = field()
    device: str = field(repr=False)

    def margin(self) -> Margin:
        return Margin(self.radius)

    def names(self) -> list[str]:
        return [f"{self.reduce}_{name}" for name in self.features] or ["neighbours"]

    def columns(self) -> dict[str, np.dtype[Any]]:
        return dict.fromkeys(output_names(self.names(), LONGEST_NAME), self.dtype)

    def row_bytes(self) -> int:
        return 200 + 4 * self.dtype.itemsize * len(self.names())

    @property
    def reduction(self) -> str:
        return self.reduce if self.features else "sum"

    def prepare(self, points: Array, features: Array) -> Search:
        device = worker_device(self.device)
        rows = device.put(features if self.features else np.ones((len(points), 1), self.dtype))
        index = PointIndex(device.put(points), self.radius)

        def search(queries: Array) -> tuple[Array, Array]:
            values, counts = ball_pool(
                index,
                device.put(queries),
                rows,
                self.radius,
                reduce=self.reduction,
                return_counts=True,
            )
            return device.get(values), device.get(counts)

        return search

    def in_steps(self, search: Search, queries: Array, advance: Callable[[int], None]) -> Array:
        """Each step takes about STEP_TIME, so that progress shows and Ctrl-C works."""
        parts = [np.empty((0, len(self.names())), self.dtype)]
        done, step = 0, FIRST_STEP
        while len(part := queries[done : done + step]):
            start = time.perf_counter()
            parts.append(with_empty_balls(*search(part), self.reduction))
            done += len(part)
            step = 1 + int(step * min(128, STEP_TIME / (time.perf_counter() - start)))
            advance(len(part))
        return np.concatenate(parts)

    def run(self, piece: Piece) -> tuple[Array, Values]:
        mask = piece.is_neighbour
        search = self.prepare(where(piece.points, mask), where(piece.features(self.dtype), mask))
        pooled = self.in_steps(search, where(piece.points, piece.core), piece.advance)
        return piece.core, dict(zip(self.columns(), pooled.T, strict=True))


@dataclass(frozen=True)
class Normals(Operation):
    radius: float | None
    k: int | None
    viewpoint: tuple[float, ...] | None
    neighbours: PointFilter = field()
    device: str = field(repr=False)

    def margin(self) -> Margin:
        """k nearest points are sought beyond the piece only where they may lie that far."""
        return Margin(self.radius or 0 if self.k is None else 0)

    def columns(self) -> dict[str, np.dtype[Any]]:
        return dict.fromkeys(NORMALS, np.dtype(np.float64))

    def row_bytes(self) -> int:
        return 400

    def fit(self, points: Array, queries: Array) -> tuple[Array, Array]:
        """(Q, 4) normals and curvature, and the squared distance of each farthest neighbour."""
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
        normals, curvature, squared_radii = map(device.get, results[:3])
        return np.column_stack([normals, curvature]), squared_radii

    def run(self, piece: Piece) -> tuple[Array, Values]:
        points = piece.points
        queries = where(points, piece.core)
        values, squared_radii = self.fit(where(points, piece.is_neighbour), queries)
        if self.k is not None:
            inside = np.full(len(queries), np.inf)
            for column, (low, high) in zip(queries.T, piece.region.T, strict=True):
                inside = np.minimum(inside, np.minimum(column - low, high - column))
            unproved = np.flatnonzero((squared_radii >= inside * inside) & (inside < np.inf))
            # Close queries go together, since they need the same leaves.
            unproved = unproved[_core.sort_into_leaves(queries[unproved], 32)[0]]
            step = max(1, piece.capacity // (3 * self.k))
            for some in (unproved[first : first + step] for first in range(0, len(unproved), step)):
                near = nearest_beyond(piece, queries[some], squared_radii[some], self.k)
                values[some] = self.fit(near, queries[some])[0]
        return piece.core, dict(zip(NORMALS, values.T, strict=True))


@dataclass(frozen=True)
class Thin(Operation):
    """Its store holds cells in place of points, and only each block's first of a cell."""

    size: float
    flat: bool = field()
    neighbours: PointFilter = field()

    def row_bytes(self) -> int:
        return 40

    def firsts(self, points: Array, candidates: Array) -> tuple[Array, Array]:
        """The places of the points that stay, and their cells."""
        places, points = np.flatnonzero(candidates), where(points, candidates)
        # A point on a cell's edge belongs to that cell, although in floats 0.3 / 0.1 is below 3.
        # So each point moves up by the rounding errors of its stored value and of the quotient.
        with np.errstate(all="ignore"):
            if points.dtype == np.float32:
                points = points + np.spacing(abs(points)).astype(np.float64) / 2
            cells = points / self.size
            for part in np.split(cells, range(SLICE, len(cells), SLICE)):
                np.floor(part + (abs(part) * 2.0**-50 + EDGE_TOLERANCE), out=part)
        if not np.isfinite(cells).all():
            raise ValueError(f"--size is {self.size:g}, too small for its coordinates")
        kept = np.flatnonzero(_core.find_firsts(cells[:, : 2 if self.flat else 3]))
        return places[kept], cells.take(kept, 0)

    def run(self, piece: Piece) -> tuple[Array, Values]:
        return piece.core & _core.find_firsts(piece.points).astype(bool), {}
