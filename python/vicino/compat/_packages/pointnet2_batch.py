"""`pointnet2_batch_cuda`. Sizes come first, and outputs are filled in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vicino._ops import eager
from vicino._watch import is_traced
from vicino.compat import _calls
from vicino.compat._coordinates import as_float32, check_clouds
from vicino.compat._packages import pointnet2_ext as ext

__all__ = [
    "ball_query_wrapper",
    "farthest_point_sampling_wrapper",
    "furthest_point_sampling_wrapper",
    "gather_points_grad_wrapper",
    "gather_points_wrapper",
    "group_points_grad_wrapper",
    "group_points_wrapper",
    "three_interpolate_grad_wrapper",
    "three_interpolate_wrapper",
    "three_nn_wrapper",
]


def wrapper(function: Callable[..., object]) -> Callable[..., None]:
    """Drops the whole numbers, since the tensors know their sizes."""

    def call(*arguments: Any, **_: Any) -> None:
        with torch.no_grad():
            function(*(argument for argument in arguments if isinstance(argument, Tensor)))

    return call


def filling(function: Callable[..., Tensor]) -> Callable[..., None]:
    return wrapper(lambda *tensors: tensors[-1].copy_(function(*tensors[:-1])))


def adding(gradient: Callable[..., Tensor]) -> Callable[..., None]:
    return wrapper(lambda *ts: ts[-1].add_(gradient(*ts[:-1], ts[-1].shape[2])))


def fill_balls(idx: Tensor, found: Tensor, marks_empty: bool = False) -> None:
    """A short ball repeats its first index. An empty one keeps its row, or starts with -1."""
    if not is_traced(idx, found) and idx.dtype == torch.int32 and idx.is_contiguous():
        eager.fill_balls(found, out=idx, marks_empty=marks_empty)
        return
    filled = found.maximum(found[..., :1])  # indices ascend, so the first is the least
    idx.copy_(filled.where(filled >= 0, idx))
    if marks_empty:
        idx[..., 0] = found[..., 0]


def ball_query_wrapper(
    b: int, n: int, m: int, radius: float, nsample: int, new_xyz: Tensor, xyz: Tensor, idx: Tensor
) -> None:
    check_clouds(3, xyz=xyz, new_xyz=new_xyz)
    fill_balls(idx, _calls.ball_query(xyz, new_xyz, as_float32(radius), nsample)[0])


@wrapper
def furthest_point_sampling_wrapper(xyz: Tensor, _: Tensor, out: Tensor) -> None:
    out.copy_(ext.sample_all(xyz, out.shape[1]))


@wrapper
def three_nn_wrapper(unknown: Tensor, known: Tensor, *outputs: Tensor) -> None:
    for out, result in zip(outputs, ext.three_nn(unknown, known), strict=True):
        out.copy_(result)


farthest_point_sampling_wrapper = furthest_point_sampling_wrapper
gather_points_wrapper = filling(ext.gather_points)
group_points_wrapper = filling(ext.group_points)
three_interpolate_wrapper = filling(ext.three_interpolate)
gather_points_grad_wrapper = group_points_grad_wrapper = adding(ext.gather_points_grad)
three_interpolate_grad_wrapper = adding(ext.three_interpolate_grad)
