"""`pytorch3d.ops.utils`."""

import torch
from torch import Tensor

from vicino import _points

__all__ = ["masked_gather"]


def masked_gather(points: Tensor, idx: Tensor) -> Tensor:
    """Rows of (N, P, D) for indices (N, K) or (N, Q, K). Index -1 gives zeros."""
    if points.is_floating_point():
        rows: Tensor = _points.group(points, idx)
        return rows
    clouds = torch.arange(len(points), device=idx.device).view(-1, *[1] * (idx.dim() - 1))
    return points[clouds, idx].masked_fill((idx < 0)[..., None], 0)
