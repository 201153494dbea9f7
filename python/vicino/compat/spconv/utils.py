"""`spconv.utils`. OpenPCDet probes it for older names, so it has no others."""

from collections.abc import Sequence
from typing import Any

import torch

from vicino.compat.spconv.pytorch.utils import PointToVoxel

__all__ = ["Point2VoxelCPU3d"]


class Point2VoxelCPU3d:
    """Callers wrap arrays with `cumm.tensorview.from_numpy`, and unwrap them with `numpy()`."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        limits = max_num_voxels, max_num_points_per_voxel
        self.generator = PointToVoxel(vsize_xyz, coors_range_xyz, num_point_features, *limits)
        self.grid_size = self.generator.grid_size

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> Any:
        return self.generator(torch.from_numpy(points.numpy()))

    def point_to_voxel_empty_mean(self, points: Any, clear_voxels: bool = True) -> Any:
        return self.generator(torch.from_numpy(points.numpy()), empty_mean=True)
