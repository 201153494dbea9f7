"""The box kernels of `mmcv._ext`."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

import vicino
from vicino.compat._boxes import (
    fill_overlaps,
    in_boxes,
    kept_of_sorted,
    pool_cells,
    pool_cells_backward,
    pool_points,
    without_yaw,
)

__all__ = [
    "box_iou_rotated",
    "diff_iou_rotated_sort_vertices_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "nms",
    "nms_rotated",
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
    "roiaware_pool3d_backward",
    "roiaware_pool3d_forward",
    "roipoint_pool3d_forward",
]

LEAST_AREA = 1e-14

iou3d_boxes_overlap_bev_forward = partial(fill_overlaps, shared=True)
roiaware_pool3d_backward = pool_cells_backward


def upright(rectangles: Tensor) -> Tensor:
    """(x, y, w, h, angle) as boxes. One of almost no area gets none."""
    x, y, w, h, angle = rectangles.detach()[:, :5].unbind(1)
    zero = torch.zeros_like(x)
    return torch.stack([x, y, zero, w.where(w * h >= LEAST_AREA, 0), h, zero, angle], 1)


def centred(boxes: Tensor) -> Tensor:
    """mmcv's point tests have z at the bottom, and leave out the four side faces."""
    boxes = boxes.detach().clone()
    boxes[..., 2] += boxes[..., 5] / 2
    boxes[..., 3:5] = boxes[..., 3:5].nextafter(boxes.new_full((), -math.inf))
    return boxes


def box_iou_rotated(a: Tensor, b: Tensor, out: Tensor, mode_flag: int, aligned: bool) -> None:
    """Mode 1 divides by the area of `a`, and not by the union."""
    a = upright(a)
    fill_overlaps(a, upright(b), out, paired=bool(aligned), shared=mode_flag == 1)
    if mode_flag == 1 and out.numel() > 0:
        out.view(len(a), -1).div_((a[:, 3:4] * a[:, 4:5]).nan_to_num().clamp(min=LEAST_AREA))


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Of (x1, y1, x2, y2). In float64, their centres and sides are exact."""
    low, high = boxes.detach()[:, :4].double().chunk(2, 1)
    rectangles = pad(torch.cat([(low + high) / 2, high - low + offset], 1), (0, 1))
    threshold = min(torch.tensor(iou_threshold, dtype=torch.float32).item(), 1)
    rows: Tensor = vicino.nms(upright(rectangles), scores, threshold)
    return rows.long()


def nms_rotated(
    _boxes: Tensor,
    _scores: Tensor,
    order: Tensor,
    ordered: Tensor,
    _labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """As in mmcv's CUDA kernel, labels change nothing."""
    return order[kept_of_sorted(upright(ordered), iou_threshold)[0]]


def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, number: Tensor, nms_overlap_thresh: float
) -> None:
    rows, needed = kept_of_sorted(boxes, nms_overlap_thresh, capacity=len(boxes))
    keep.copy_(keep.where(rows < 0, rows))
    number.copy_(needed)


def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, number: Tensor, nms_overlap_thresh: float
) -> None:
    iou3d_nms3d_forward(without_yaw(boxes), keep, number, nms_overlap_thresh)


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(in_boxes(points, centred(boxes))[0])


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(in_boxes(points, centred(boxes), with_flags=True)[1])


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    points_in_boxes_all_forward(boxes, points, out.T)


def roiaware_pool3d_forward(rois: Tensor, *tensors: Tensor, pool_method: int) -> None:
    pool_cells((centred(rois), *tensors), pool_method, 0)


def roipoint_pool3d_forward(xyz: Tensor, boxes: Tensor, *tensors: Tensor) -> None:
    pool_points((xyz, centred(boxes), *tensors), 0)


def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, count: Tensor) -> Tensor:
    """Order the masked ones of (B, N, 24) centred vertices anticlockwise, as 9 indices each.

    The first comes again after the last. The rest name an unused crossing of edges, which the
    caller has set to zero. mmcv computes the area from these in torch, and so has its gradient.
    """
    corners, most = 8, 8  # of both boxes, before the crossings; of the common polygon
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]) % (2 * math.pi)
    # Where boxes share a corner or an edge, a vertex comes several times.
    gaps = (vertices.unsqueeze(-2) - vertices.unsqueeze(-3)).abs().amax(-1)
    extent = vertices.abs().where(mask[..., None], 0).amax((-1, -2), keepdim=True)
    is_new = mask & ~((gaps <= 1e-5 * extent) & mask.unsqueeze(-2)).tril(-1).any(-1)
    order = angles.where(is_new, math.inf).argsort(dim=-1, stable=True)[..., : most + 1]
    count = is_new.sum(-1, keepdim=True).clamp(max=most)
    slots = torch.arange(most + 1, device=mask.device)
    unused = corners + (~mask[..., corners:]).int().argmax(-1, keepdim=True)
    closed = order.where(slots < count, order[..., :1])
    return closed.where((slots <= count) & (count >= 3), unused).int()
