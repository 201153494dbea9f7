"""`pointnet2_stack_cuda`: packed batches, with a count for each cloud."""

from typing import Any

from torch import Tensor

from vicino._watch import operators
from vicino.compat import _calls
from vicino.compat._coordinates import as_float32
from vicino.compat._packages.pointnet2_batch import (
    farthest_point_sampling_wrapper,
    fill_balls,
    wrapper,
)
from vicino.compat._packages.vector_pool import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
)
from vicino.compat._packed import Pair, first_rows, from_counts, sample_each

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "stack_farthest_point_sampling_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


def pair_of(queries: Tensor, query_counts: Tensor, points: Tensor, counts: Tensor) -> Pair:
    return Pair(points, queries, *from_counts(counts, query_counts))


def ball_query_wrapper(b: int, m: int, radius: float, nsample: int, *tensors: Tensor) -> None:
    """Indices count within a cloud. An empty ball starts with -1."""
    *clouds, idx = tensors
    found, _ = pair_of(*clouds).search(_calls.ball_query, as_float32(radius), nsample)
    fill_balls(idx, found, marks_empty=True)


def voxel_query_wrapper(*arguments: Any) -> None:
    """Rows count through the batch, in the order of the cells. An empty ball starts with -1."""
    _m, _z, _y, _x, nsample, radius, *reach, queries, xyz, cells, table, idx = arguments
    found = operators(xyz, queries).window_query(
        xyz.float(),
        queries.float(),
        cells,
        table,
        reach=reach,
        radius=as_float32(radius),
        max_neighbors=nsample,
    )
    filled = found.where(found >= 0, found[:, :1])
    idx.copy_(filled.where(filled >= 0, idx))
    idx[:, 0] = found[:, 0]


def rows_of(idx: Tensor, counts: Tensor, idx_counts: Tensor) -> Tensor:
    offsets, query_offsets = from_counts(counts, idx_counts)
    return idx + first_rows(offsets, query_offsets, len(idx))


def grouped(features: Tensor, counts: Tensor, idx: Tensor, idx_counts: Tensor) -> Tensor:
    """(M, C, K)."""
    return features[rows_of(idx, counts, idx_counts)].mT


@wrapper
def group_points_wrapper(*tensors: Tensor) -> None:
    tensors[-1].copy_(grouped(*tensors[:-1]))


@wrapper
def group_points_grad_wrapper(
    grad: Tensor, idx: Tensor, idx_counts: Tensor, counts: Tensor, out: Tensor
) -> None:
    out.index_add_(0, rows_of(idx, counts, idx_counts).flatten(), grad.mT.flatten(0, 1))


@wrapper
def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, _: Tensor, counts: Tensor, out: Tensor, wanted: Tensor
) -> None:
    out.copy_(sample_each(xyz, from_counts(counts, wanted)[0], wanted, ceiling=1e10))


@wrapper
def three_nn_wrapper(*tensors: Tensor) -> None:
    """Indices count through the batch."""
    *clouds, dist2, idx = tensors
    pair = pair_of(*clouds)
    indices, squares = pair.search(_calls.knn, 3)
    dist2.copy_(squares)
    idx.copy_(pair.in_batch(indices.clamp(min=0)))


@wrapper
def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    out.copy_(_calls.weighted_sums(features, idx, weight))


@wrapper
def three_interpolate_grad_wrapper(grad: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    out.index_add_(0, idx.flatten(), (grad.unsqueeze(1) * weight.unsqueeze(2)).flatten(0, 1))
