"""The voxel kernels of `mmcv._ext`. Cells are z, y, x."""

from typing import Any

import torch
from torch import Tensor

from vicino._points import group
from vicino._torch.voxels import pool_gradient
from vicino._voxels import voxel_members
from vicino._watch import operators
from vicino.compat._voxel_grid import VoxelGrid

__all__ = [
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "hard_voxelize_forward",
]


@torch.no_grad()
def hard_voxelize_forward(
    points: Tensor, size: Tensor, extent: Tensor, *outputs: Tensor, **_: Any
) -> None:
    voxels, cells, counts, number = outputs
    grid = VoxelGrid.of(size.tolist(), extent.tolist())
    sites, voxel_of_point, needed = grid.voxelize(points, capacity=len(voxels), return_needed=True)
    members, sizes = voxel_members(voxel_of_point, len(voxels), voxels.shape[1])
    voxels.copy_(group(points, members))
    cells.copy_(sites[:, 1:].clamp(min=0))
    counts.copy_(sizes)
    number.copy_(needed.clamp(max=len(voxels)))


def dynamic_voxelize_forward(
    points: Tensor, size: Tensor, extent: Tensor, cells: Tensor, **_: Any
) -> None:
    """A point outside gets the last site, which is padding."""
    grid = VoxelGrid.of(size.tolist(), extent.tolist())
    sites, voxel_of_point = grid.voxelize(points, capacity=len(points) + 1)
    cells.copy_(sites[voxel_of_point, 1:])


@torch.no_grad()
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    """Values, cells, each point's voxel and the counts. Voxels are sorted by cell."""
    order = torch.arange(len(coors), device=coors.device)
    for column in reversed(coors.unbind(1)):
        order = order[column[order].argsort(stable=True)]
    ordered = coors[order]
    is_valid = (ordered >= 0).all(1)
    is_first = is_valid.clone()
    is_first[1:] &= (ordered[1:] != ordered[:-1]).any(1)
    voxels = torch.empty_like(order, dtype=torch.int32)
    voxels[order] = (is_first.cumsum(0) - 1).where(is_valid, -1).int()
    cells = ordered[is_first]
    values, counts, _ = operators(feats).voxel_pool(
        feats, voxels, count=len(cells), reduce=reduce_type
    )
    return [values, cells, voxels, counts]


@torch.no_grad()
def dynamic_point_to_voxel_backward(
    grad_in: Tensor,
    grad: Tensor,
    feats: Tensor,
    _values: Tensor,
    voxels: Tensor,
    counts: Tensor,
    reduce_type: str,
) -> None:
    kept = {"voxel_of_point": voxels, "reduce": reduce_type, "counts": counts, "max_points": None}
    if reduce_type == "max":
        kept["winners"] = operators(feats).voxel_pool(
            feats, voxels, count=len(grad), reduce="max", with_winners=True
        )[2]
    grad_in.copy_(pool_gradient(kept, {"values": grad}, {"features"})["features"])
