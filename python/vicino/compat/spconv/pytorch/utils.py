"""`spconv.pytorch.utils`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vicino._points import group
from vicino._voxels import voxel_members
from vicino.compat._voxel_grid import VoxelGrid

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]


class PointToVoxel:
    """Takes x, y, z and gives z, y, x. Voxels come in first-seen order, with their first points."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: Any = "cpu",
    ) -> None:
        self.vsize, self.origin, self.grid_size = VoxelGrid.of(vsize_xyz, coors_range_xyz)
        self.num_point_features, self.device = num_point_features, torch.device(device)
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel

    def __call__(self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False) -> Any:
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        if pc.shape[1:] != (self.num_point_features,):
            raise ValueError(
                f"pc has shape {tuple(pc.shape)}; it must be (N, {self.num_point_features})"
            )
        pc = pc.detach().float()
        sites, ids = VoxelGrid(self.vsize, self.origin, self.grid_size).voxelize(pc)
        sites = sites[: self.max_num_voxels]
        ids = ids.where(ids < self.max_num_voxels, -1)
        members, counts = voxel_members(ids, sites.shape[0], self.max_num_points_per_voxel)
        voxels = group(pc, members)
        if empty_mean:
            means = voxels.sum(1, keepdim=True) / counts[:, None, None]
            voxels = voxels.where(members[..., None] >= 0, means)
        return voxels, sites[:, 1:].contiguous(), counts, ids.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(invalid.device)]
