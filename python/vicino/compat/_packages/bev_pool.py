"""BEVFusion's `bev_pool_ext`. Rows come in runs, and a run's first row names its cell."""

import math

import torch
from torch import Tensor

from vicino._points import group
from vicino._voxels import voxel_pool

__all__ = ["bev_pool_backward", "bev_pool_forward"]


def cell_of_rows(cells: Tensor, lengths: Tensor, starts: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`cells` has (h, w, d, batch). A row in no run gets -1."""
    _, depth, height, width = shape
    rows = torch.arange(len(cells), device=cells.device, dtype=starts.dtype)
    if len(starts) == 0:
        return torch.full_like(rows, -1)
    run = torch.searchsorted(starts.contiguous(), rows, right=True) - 1
    h, w, d, batch = cells[starts].long().unbind(1)
    of_runs = ((batch * depth + d) * height + h) * width + w
    return of_runs[run].where((run >= 0) & (rows < (starts + lengths)[run]), -1)


def bev_pool_forward(
    x: Tensor, cells: Tensor, lengths: Tensor, starts: Tensor, *shape: int
) -> Tensor:
    shape = tuple(map(int, shape))
    voxels = cell_of_rows(cells, lengths, starts, shape)
    sums: Tensor = voxel_pool(x, voxels, math.prod(shape), reduce="sum")
    return sums.view(*shape, x.shape[1])


def bev_pool_backward(
    grad: Tensor, cells: Tensor, lengths: Tensor, starts: Tensor, *shape: int
) -> Tensor:
    rows: Tensor = group(grad.flatten(0, 3), cell_of_rows(cells, lengths, starts, shape))
    return rows
