"""Draws of the box operators."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import vicino
from detection import proposals
from draws.dice import Dice, Draw, Peer, street
from scenes import Array


def some_boxes(dice: Dice, low: int, high: int) -> Array:
    boxes: Array = proposals(dice.size(low, high), int(dice.rng.integers(2**31)))[0]
    return boxes.astype(dice.one_of("float32", "float32", "float64"))


def footprints(shapely: Any, boxes: Array) -> Any:
    x, y, _, length, width, _, yaw = boxes.T[..., None]
    corners = (length * [1, -1, -1, 1] + 1j * width * [1, 1, -1, -1]) / 2
    corners = x + 1j * y + corners * np.exp(1j * yaw)
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def overlaps(shapely: Any, a: Any, b: Any) -> Any:
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def box_iou(dice: Dice) -> Draw:
    a, b = some_boxes(dice, 100, 5000), some_boxes(dice, 10, 300)

    def peers() -> Iterator[Peer]:
        if shapely := dice.library("shapely"):
            rows, columns = footprints(shapely, a), footprints(shapely, b)

            def with_shapely() -> Array:
                i, j = shapely.STRtree(columns).query(rows)
                out = np.zeros((len(a), len(b)), a.dtype)
                out[i, j] = overlaps(shapely, rows[i], columns[j])
                return out

            yield Peer("Shapely", with_shapely)

    text = f"{len(a):,} {a.dtype} x {len(b):,} {b.dtype}"
    return Draw(text, len(a), [a, b], partial(vicino.box_iou, mode="bev"), peers())


def nms(dice: Dice) -> Draw:
    boxes, threshold = some_boxes(dice, 100, 2000), dice.one_of(0.01, 0.2, 0.5)
    scores = dice.rng.permutation(len(boxes)).astype(np.float32)

    def peers() -> Iterator[Peer]:
        if shapely := dice.library("shapely"):
            shapes = footprints(shapely, boxes)

            def with_shapely() -> list[int]:
                tree, undecided, kept = shapely.STRtree(shapes), np.ones(len(boxes), bool), []
                for row in np.argsort(-scores):
                    if undecided[row]:
                        kept.append(row)
                        undecided[row] = False
                        near = (near := tree.query(shapes[row]))[undecided[near]]
                        undecided[near] = overlaps(shapely, shapes[row], shapes[near]) <= threshold
                return kept

            yield Peer("Shapely", with_shapely)

    text = f"{len(boxes):,} {boxes.dtype} at {threshold}"
    call = partial(vicino.nms, threshold=threshold)
    return Draw(text, len(boxes), [boxes, scores], call, peers(), [threshold])


def points_in_boxes(dice: Dice) -> Draw:
    boxes = some_boxes(dice, 1, 100)
    points = street()[:: len(street()) // dice.size(1000, 100_000), :3].astype(boxes.dtype)
    x, y, z = dice.tensor(points.T.copy())

    def with_torch() -> torch.Tensor:
        """Only the points in a box's square of x and y are turned into its frame."""
        owners = torch.full_like(x, -1, dtype=torch.int32)
        for number, (bx, by, bz, length, width, height, yaw) in list(enumerate(boxes.tolist()))[
            ::-1
        ]:
            reach = np.hypot(length, width) / 2
            rows = (((x - bx).abs_() <= reach) & ((y - by).abs_() <= reach)).nonzero()[:, 0]
            dx, dy, cos, sin = x[rows] - bx, y[rows] - by, np.cos(yaw), np.sin(yaw)
            inside = ((dx * cos + dy * sin).abs_() <= length / 2) & (
                (z[rows] - bz).abs_() <= height / 2
            )
            owners[rows[inside & ((dy * cos - dx * sin).abs_() <= width / 2)]] = number
        return owners

    text = f"{len(points):,} {points.dtype} in {len(boxes)}"
    peers = [Peer("torch", with_torch)]
    return Draw(text, len(points), [points, boxes], vicino.points_in_boxes, peers)


OPERATORS = {draw.__name__: draw for draw in [box_iou, nms, points_in_boxes]}
