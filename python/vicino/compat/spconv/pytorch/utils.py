"""`spconv.pytorch.utils`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vicino._voxels import voxelize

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
        if len(vsize_xyz) != 3 or len(coors_range_xyz) != 6:
            raise NotImplementedError("Vicino's PointToVoxel takes 3 sizes and a range of 6")
        size, low, high = np.array([*vsize_xyz, *coors_range_xyz], np.float32).reshape(3, 3)
        self.vsize, self.origin = size[::-1].tolist(), low[::-1].tolist()
        self.grid_size = [math.floor(float(cells) + 0.5) for cells in ((high - low) / size)[::-1]]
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
        pc, width = pc.detach().float(), self.max_num_points_per_voxel
        zyx = pc[:, :3].flip(1)
        sites, ids = voxelize(zyx, self.vsize, origin=self.origin, shape=self.grid_size)
        sites, ids = sites[: self.max_num_voxels], ids.long()
        ids.masked_fill_(ids >= len(sites), -1)

        ordered, order = ids.sort(stable=True)
        starts = torch.searchsorted(ordered, torch.arange(len(sites) + 1, device=pc.device))
        counts = starts.diff().clamp(max=width)
        slots = torch.arange(width, device=pc.device)
        used = (slots < counts[:, None]).unsqueeze(-1)
        voxels = pc[order[(starts[:-1, None] + slots).clamp(max=len(pc) - 1)]].where(used, 0)
        if empty_mean:
            voxels = voxels.where(used, voxels.sum(1, keepdim=True) / counts[:, None, None])
        return voxels, sites[:, 1:].contiguous(), counts.int(), ids


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(invalid.device)]
