"""OpenPCDet's `iou3d_nms_cuda`."""

from functools import partial

from torch import Tensor

from vicino.compat._boxes import fill_overlaps, kept_of_sorted, without_yaw

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]

boxes_iou_bev_cpu = boxes_iou_bev_gpu = fill_overlaps
boxes_overlap_bev_gpu = partial(fill_overlaps, shared=True)
boxes_aligned_iou_bev_cpu = partial(fill_overlaps, paired=True)
boxes_aligned_overlap_bev_gpu = partial(fill_overlaps, paired=True, shared=True)
paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """`keep` is on the host, and the copy to it is the only wait."""
    rows = kept_of_sorted(boxes, threshold, capacity=len(boxes))[0].cpu()
    count = int((rows >= 0).sum())
    keep[:count] = rows[:count]
    return count


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return nms_gpu(without_yaw(boxes), keep, threshold)
