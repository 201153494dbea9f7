"""Searches that give int64 edge lists, as torch_cluster and pyg-lib share them."""

import torch
from torch import Tensor

from vicino import _points
from vicino.compat._packed import Pair


def listed(rows: Tensor, kept: Tensor) -> Tensor:
    queries, slots = kept.nonzero().unbind(1)
    return torch.stack([queries, rows[queries, slots]])


def in_balls(pair: Pair, radius: float, most: int, ignore_same_index: bool) -> Tensor:
    width = min(most + ignore_same_index, len(pair.points))
    indices, _ = pair.search(_points.ball_query, radius, width, closed=False)
    rows, kept = pair.in_batch(indices), indices >= 0
    if ignore_same_index:
        kept &= rows != torch.arange(len(rows), device=rows.device)[:, None]
        kept &= kept.cumsum(1) <= most
    return listed(rows, kept)


def unit(rows: Tensor) -> Tensor:
    wide = rows.detach().to(torch.promote_types(rows.dtype, torch.float32))
    scaled: Tensor = wide / torch.linalg.vector_norm(wide, dim=1, keepdim=True)
    return scaled


def to_nearest(pair: Pair, k: int, cosine: bool) -> Tensor:
    if cosine:  # between unit vectors, the squared distance is 2 - 2 cos
        pair = pair._replace(points=unit(pair.points), queries=unit(pair.queries))
    indices, squares = pair.search(_points.knn, min(k, len(pair.points)))
    return listed(pair.in_batch(indices), squares < 1e10)


def nearest_rows(pair: Pair) -> Tensor:
    indices, _ = pair.search(_points.knn, 1)
    if (indices < 0).any():
        raise ValueError("a row of x has no nearest: it is not finite, or its cloud of y is empty")
    return pair.in_batch(indices)[:, 0]
