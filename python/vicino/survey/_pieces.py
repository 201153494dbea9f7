"""Loads a region of space with its margin, and finds neighbours that lie beyond that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from vicino import _core
from vicino._points import knn
from vicino.io._scan import Array, side_by_side
from vicino.survey._space import cut, touch
from vicino.survey._store import Store, joined, places_of, take


@dataclass(frozen=True)
class Margin:
    """How far a point's result depends on other points."""

    distance: float
    square: bool = False  # along each axis, rather than in a ball


@dataclass(frozen=True)
class Piece:
    store: Store
    capacity: int  # rows
    region: Array  # no point in it is missing
    rows: Array  # in the inputs' order
    core: Array  # marks the rows that get a result from this piece
    advance: Callable[[int], None]  # reports that so many more of those have one

    @property
    def points(self) -> Array:
        return self.rows["xyz"][:, : self.store.axes]

    @property
    def is_neighbour(self) -> Array:
        mask: Array = (self.rows["key"] & 1).astype(bool)
        return mask

    def features(self, dtype: np.dtype[Any]) -> Array:
        return side_by_side(self.store.features_of(self.rows), len(self.rows), dtype)


def rows_near(store: Store, region: Array, margin: Margin) -> Iterator[tuple[Array, Array]]:
    """Each block's rows in the region or its margin, in order, and which of them are its core."""
    # Past the margin by a rounding error, a difference may still round to it.
    wider = region + np.array([[-1], [1]]) * (margin.distance * (1 + 1e-9))
    around, limit = (wider, 0.0) if margin.square else (region, margin.distance * margin.distance)
    near = partial(touch, box=region, margin=margin.distance)
    for block in np.flatnonzero(near(store.boxes())).tolist():
        rows = store.rows(block, near)
        points, places = rows["xyz"][:, : store.axes], places_of(rows["key"])
        members, core = _core.find_members(points, places, region, around, limit)
        if store.query_blocks is not None:
            # Queries are nobody's neighbours, so the margin needs none. The inputs get no results.
            is_query = block < store.query_blocks
            members = members[core.view(bool)] if is_query else members
            core = np.full(len(members), is_query)
        yield take(rows, members), core.view(bool)


def pieces_of(
    store: Store, region: Array, margin: Margin, capacity: int, advance: Callable[[int], None]
) -> Iterator[Piece]:
    """The region as one piece or, if its margin makes it too large, as several."""
    regions = [region]
    while regions:
        region = regions.pop()
        parts, masks, samples, count = [], [], [np.empty((0, store.axes))], 0
        for rows, core in rows_near(store, region, margin):
            if (count := count + len(rows)) <= capacity:
                parts.append(rows)
                masks.append(core)
            points = rows["xyz"][:, : store.axes]
            if core.any():
                samples += [
                    corners_of(points, core),
                    points[np.flatnonzero(core)[:: 1 + len(rows) // 64]],
                ]
        sample = np.concatenate(samples)
        if len(sample) == 0:
            continue
        if count <= capacity:
            piece = Piece(
                store, capacity, region, joined(parts, store.row), np.concatenate(masks), advance
            )
            del parts, rows, points
            yield piece
            continue
        tight = region.copy()
        tight[:, : store.axes] = sample.min(0), np.nextafter(sample.max(0), np.inf)
        if (sample == sample[0]).all() and (tight == region).all():
            place = ", ".join(f"{value:.12g}" for value in sample[0])
            raise ValueError(
                f"the neighbourhood of ({place}) has {count:,} points, but the memory holds "
                f"{capacity:,}. Allow more memory, choose a smaller radius, or thin the survey"
            )
        regions += cut(tight, sample, 2)


def corners_of(points: Array, chosen: Array) -> Array:
    """The least and the greatest of each coordinate."""
    columns = [column[chosen] for column in points.T]
    return np.array([(column.min(), column.max()) for column in columns]).T


def nearest_beyond(piece: Piece, queries: Array, squared_radii: Array, k: int) -> Array:
    """Points, in order, that include each query's k nearest within its squared radius.

    The survey streams past, nearest blocks first. Whenever the candidates grow too many, only each
    query's k nearest stay, and its radius shrinks to theirs.
    """
    store, squared_radii = piece.store, squared_radii.copy()
    boxes, middle = store.boxes(), np.median(queries, 0)
    gaps = np.linalg.norm(np.clip(middle, boxes[:, 0], boxes[:, 1]) - middle, axis=1)
    reached = np.flatnonzero(_core.find_reached(boxes, queries, squared_radii))
    found = np.empty(0, store.row)
    for block in reached[np.argsort(gaps[reached], kind="stable")]:
        rows = store.rows(block, lambda leaves: _core.find_reached(leaves, queries, squared_radii))
        found = joined([found, take(rows, np.flatnonzero(rows["key"] & 1))], store.row)
        if len(found) > piece.capacity // 2:
            found = take(found, np.argsort(found["key"]))
            indices, squares = knn(found["xyz"], queries, k)
            np.minimum(squared_radii, squares[:, -1], out=squared_radii)
            found = take(found, np.unique(indices[indices >= 0]))
    points: Array = found["xyz"][np.argsort(found["key"])]
    return points
