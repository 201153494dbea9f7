"""Searches that give int64 edge lists, as torch_cluster and pyg-lib share them."""

import torch
from torch import Tensor

from vicino.compat import _calls
from vicino.compat._packed import Pair


def in_balls(pair: Pair, radius: float, most: int, ignore_same_index: bool) -> Tensor:
    width = min(most + ignore_same_index, len(pair.points))
    indices, _ = pair.search(_calls.ball_query, radius, width)
    return pair.edges(indices, None, most, ignore_same_index)


def unit(rows: Tensor) -> Tensor:
    wide = rows.detach().to(torch.promote_types(rows.dtype, torch.float32))
    scaled: Tensor = wide / torch.linalg.vector_norm(wide, dim=1, keepdim=True)
    return scaled


def to_nearest(pair: Pair, k: int, cosine: bool) -> Tensor:
    if cosine:  # between unit vectors, the squared distance is 2 - 2 cos
        pair = pair._replace(points=unit(pair.points), queries=unit(pair.queries))
    indices, squares = pair.search(_calls.knn, min(k, len(pair.points)))
    return pair.edges(indices, squares, k)


def nearest_rows(pair: Pair) -> Tensor:
    indices, _ = pair.search(_calls.knn, 1)
    if (indices < 0).any():
        raise ValueError("a row of x has no nearest: it is not finite, or its cloud of y is empty")
    return pair.in_batch(indices)[:, 0].long()
