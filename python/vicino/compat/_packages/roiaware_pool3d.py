"""OpenPCDet's `roiaware_pool3d_cuda`."""

from torch import Tensor

from vicino.compat._boxes import in_boxes, pool_cells, pool_cells_backward

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

MARGIN, HOST_MARGIN = 1e-5, 1e-2  # around a footprint

backward = pool_cells_backward


def forward(
    rois: Tensor,
    points: Tensor,
    features: Tensor,
    argmax: Tensor,
    lists: Tensor,
    out: Tensor,
    method: int,
) -> None:
    pool_cells((rois, points, features, argmax, lists, out), method, MARGIN)


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(in_boxes(points, boxes, margin=MARGIN)[0])


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(in_boxes(points, boxes, margin=HOST_MARGIN, with_flags=True)[1].T)
