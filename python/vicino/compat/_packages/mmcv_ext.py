"""The point kernels of `mmcv._ext`. Sizes are keywords, and outputs are filled in place."""

import torch
from torch import Tensor

from vicino import _points
from vicino.compat import _calls
from vicino.compat._coordinates import as_float32, check_clouds
from vicino.compat._packages import mmcv_boxes, mmcv_focal_loss, mmcv_voxels
from vicino.compat._packages import pointnet2_batch as batch
from vicino.compat._packages import pointnet2_stack as stack

__all__ = [
    "ball_query_forward",
    "furthest_point_sampling_forward",
    "furthest_point_sampling_with_dist_forward",
    "gather_points_backward",
    "gather_points_forward",
    "group_points_backward",
    "group_points_forward",
    "knn_forward",
    "stack_ball_query_forward",
    "stack_group_points_backward",
    "stack_group_points_forward",
    "three_interpolate_backward",
    "three_interpolate_forward",
    "three_nn_forward",
]
PARTS = mmcv_boxes, mmcv_focal_loss, mmcv_voxels

furthest_point_sampling_forward = batch.furthest_point_sampling_wrapper
gather_points_forward = batch.gather_points_wrapper
gather_points_backward = group_points_backward = batch.gather_points_grad_wrapper
group_points_forward = batch.group_points_wrapper
stack_group_points_forward = stack.group_points_wrapper
stack_group_points_backward = stack.group_points_grad_wrapper
three_interpolate_forward = batch.three_interpolate_wrapper
three_interpolate_backward = batch.three_interpolate_grad_wrapper
three_nn_forward = batch.three_nn_wrapper


def in_shells(xyz: Tensor, centres: Tensor, inner: float, outer: float, most: int) -> Tensor:
    """The lowest indices from `inner` on, or at the centre itself, padded with -1."""
    indices, offsets = _points.radius_search(xyz, centres, outer, closed=False)
    queries = torch.repeat_interleave(offsets.diff(), output_size=len(indices))
    steps = xyz[queries // centres.shape[1], indices].float() - centres.flatten(0, 1)[queries]
    squares = steps.square().sum(1)
    kept = (squares >= inner * inner) | (squares == 0)
    queries, indices = queries[kept], indices[kept]
    slots = torch.arange(len(queries), device=xyz.device) - torch.searchsorted(queries, queries)
    found: Tensor = indices.new_full((len(offsets) - 1, most + 1), -1)
    found[queries, slots.clamp(max=most)] = indices
    return found[:, :most].reshape(*centres.shape[:2], most)


def ball_query_forward(
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
    *,
    min_radius: float,
    max_radius: float,
    nsample: int,
    **_: int,
) -> None:
    if min_radius == 0:
        batch.ball_query_wrapper(0, 0, 0, max_radius, nsample, new_xyz, xyz, idx)
        return
    check_clouds(3, xyz=xyz, new_xyz=new_xyz)
    radii = as_float32(min_radius), as_float32(max_radius)
    batch.fill_balls(idx, in_shells(xyz.detach(), new_xyz.detach(), *radii, nsample))


def stack_ball_query_forward(*tensors: Tensor, max_radius: float, nsample: int) -> None:
    stack.ball_query_wrapper(0, 0, max_radius, nsample, *tensors)


@batch.wrapper
def knn_forward(xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor) -> None:
    indices, squares = _calls.knn(xyz, new_xyz, idx.shape[2])
    idx.copy_(indices.where(squares < 1e10, 0))
    dist2.copy_(squares.clamp(max=1e10))


@batch.wrapper
def furthest_point_sampling_with_dist_forward(distances: Tensor, left: Tensor, out: Tensor) -> None:
    """From a (B, N, N) matrix, which leaves nothing to search."""
    clouds = torch.arange(len(out), device=out.device)
    last = torch.zeros_like(clouds)
    for slot in range(out.shape[1]):
        out[:, slot] = last
        last = torch.minimum(left, distances[clouds, last], out=left).argmax(1)
