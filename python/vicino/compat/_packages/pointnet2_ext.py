"""`pointnet2._ext`, whose nine kernels all the PointNet++ extensions share, and GraspNet's tenth.

Callers wrap these in autograd functions, whose results must be no views.
"""

import torch
from torch import Tensor

from vicino import _private
from vicino.compat import _calls, pointnet2_utils
from vicino.compat._boxes import box_members
from vicino.compat._coordinates import check_clouds

__all__ = [
    "ball_query",
    "cylinder_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]

furthest_point_sampling = pointnet2_utils.furthest_point_sample
gather_points = pointnet2_utils.gather_operation


def sample_all(xyz: Tensor, count: int) -> Tensor:
    """As the later extensions do, which skip no point near the origin."""
    check_clouds(3, xyz=xyz)
    indices: Tensor = _calls.sample(xyz.detach(), count, ceiling=1e10)
    return indices.clamp(min=0)


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    return pointnet2_utils.ball_query(radius, nsample, xyz, new_xyz)


def cylinder_query(
    new_xyz: Tensor, xyz: Tensor, rot: Tensor, radius: float, hmin: float, hmax: float, nsample: int
) -> Tensor:
    """A cylinder's axis is the first column of its `rot`. Lists are padded as `ball_query`'s."""
    check_clouds(3, xyz=xyz, new_xyz=new_xyz)
    clouds, count, _ = new_xyz.shape
    rot = rot.detach().reshape(clouds * count, 9).to(new_xyz.dtype)
    cylinders = new_xyz.new_zeros(clouds, count, 7)
    cylinders[..., :3] = new_xyz.detach() + (hmin + hmax) / 2 * rot[:, ::3].view(new_xyz.shape)
    cylinders[..., 3], cylinders[..., 4:6] = hmax - hmin, 2 * radius
    rows = box_members(xyz, cylinders, max_points=nsample, round_axes=2, rotations=rot)[0][:, :, 0]
    firsts = torch.arange(clouds, device=xyz.device, dtype=torch.int32) * xyz.shape[1]
    return (rows.maximum(rows[..., :1]) - firsts[:, None, None]).clamp(min=0)


def group_points(features: Tensor, idx: Tensor) -> Tensor:
    rows = features.unsqueeze(2).expand(-1, -1, idx.shape[1], -1)
    return rows.gather(3, idx.long().unsqueeze(1).expand(-1, features.shape[1], -1, -1))


def gather_points_grad(grad: Tensor, idx: Tensor, n: int) -> Tensor:
    flat = grad.flatten(2)
    places = idx.flatten(1).long().unsqueeze(1).expand_as(flat)
    return grad.new_zeros(*grad.shape[:2], n).scatter_add_(2, places, flat)


group_points_grad = gather_points_grad


def three_nn(unknown: Tensor, known: Tensor) -> list[Tensor]:
    """Squared distances, and indices."""
    check_clouds(3, unknown=unknown, known=known)
    indices, squares = _calls.knn(known.detach(), unknown.detach(), 3)
    return [squares, indices.clamp(min=0)]


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    sums = pointnet2_utils.three_interpolate(features, idx, weight)
    return sums.clone(memory_format=torch.contiguous_format) if _private.may_be_view(sums) else sums


def three_interpolate_grad(grad: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return gather_points_grad(grad.unsqueeze(3) * weight.to(grad.dtype).unsqueeze(1), idx, m)
