"""OpenPCDet's `roipoint_pool3d_cuda`."""

from torch import Tensor

from vicino.compat._boxes import pool_points
from vicino.compat._packages.roiaware_pool3d import MARGIN

__all__ = ["forward"]


def forward(*tensors: Tensor) -> None:
    pool_points(tensors, MARGIN)
