"""The box kernels that OpenPCDet and mmcv share. Outputs are filled in place."""

from typing import Any

import torch
from torch import Tensor

from vicino._ops import eager
from vicino._points import group
from vicino._torch.voxels import share_among_members, to_winners
from vicino._watch import is_watched, operators


def fill_overlaps(a: Tensor, b: Tensor, out: Tensor, **options: Any) -> None:
    """Of the footprints. `out` may be flat. The options are those of C++'s BoxIouArgs."""
    a, b = a.detach(), b.detach()
    shape = (len(a),) if options.get("paired") else (len(a), len(b))
    is_plain = out.is_contiguous() and a.dtype == b.dtype == out.dtype == torch.float32
    if is_plain and not is_watched(a, b, out):
        eager.box_iou(a, b, bev=True, out=out.view(shape), **options)
    else:
        out.copy_(operators(a, b).box_iou(a, b, bev=True, **options).view(out.shape))


def kept_of_sorted(boxes: Tensor, threshold: float, **options: Any) -> tuple[Tensor, Tensor]:
    """The boxes come best first. Returns the kept rows, and their number."""
    ties = boxes.new_zeros(len(boxes))
    return operators(boxes).nms(boxes, ties, threshold=min(threshold, 1), **options)


def without_yaw(boxes: Tensor) -> Tensor:
    return torch.nn.functional.pad(boxes[:, :6], (0, 1))


def in_boxes(points: Tensor, boxes: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """Each point's lowest box, and `with_flags`, whether it is in each."""
    return operators(points, boxes).points_in_boxes(
        points, boxes, may_have_three_points=True, **options
    )


def box_members(points: Tensor, boxes: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    """For each box and cell, the lowest rows of the batch, and the count before that cap."""
    return operators(points, boxes).box_members(
        points, boxes, may_have_three_points=True, **options
    )


def pool_members(features: Tensor, members: Tensor, **options: Any) -> Any:
    """`members` has a list along its last axis. Returns flat values, counts and winners."""
    return operators(features).member_pool(features, members.flatten(0, -2), **options)


@torch.no_grad()
def pool_cells(tensors: tuple[Tensor, ...], method: int, margin: float) -> None:
    """Part-A2's RoI-aware pooling. Each of `lists` gets a count, and then that many rows."""
    rois, points, features, argmax, lists, out = tensors
    most = lists.shape[-1] - 1
    members, counts = box_members(
        points, rois, max_points=most, grid=list(out.shape[1:4]), margin=margin
    )
    lists[..., 0] = counts.clamp(max=most).view(lists.shape[:-1])
    lists[..., 1:] = members.clamp(min=0).view(*lists.shape[:-1], most)
    is_max = method == 0
    values, _, winners = pool_members(
        features, members, reduce="max" if is_max else "mean", with_winners=is_max
    )
    out.copy_(values.view(out.shape))
    if is_max:
        argmax.copy_(winners.view(out.shape))


@torch.no_grad()
def pool_cells_backward(
    lists: Tensor, argmax: Tensor, grad: Tensor, grad_in: Tensor, pool_method: int
) -> None:
    grad = grad.flatten(0, -2)
    if pool_method == 0:
        grad_in += to_winners(grad, argmax.flatten(0, -2), len(grad_in))
        return
    counts, members = lists.flatten(0, -2).tensor_split([1], 1)
    slots = torch.arange(members.shape[1], device=lists.device)
    members = members.where(slots < counts, -1)
    grad_in += share_among_members(grad / counts.clamp(min=1), members, len(grad_in))


@torch.no_grad()
def pool_points(tensors: tuple[Tensor, ...], margin: float) -> None:
    """PointRCNN's RoI point pooling. A box's points repeat in turn until its rows are full."""
    xyz, boxes, features, out, empty = tensors
    most = out.shape[2]
    members, counts = box_members(xyz, boxes, max_points=most, margin=margin)
    slots = torch.arange(most, device=xyz.device) % counts.clamp(min=1)
    rows = members[:, :, 0].gather(2, slots).flatten(0, 1)
    out.copy_(group(torch.cat([xyz, features], 2).flatten(0, 1), rows).view(out.shape))
    empty.masked_fill_(counts[..., 0] == 0, 1)
