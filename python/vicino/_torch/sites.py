"""merge_sites and voxel_lookup, as torch sees them."""

from typing import Any

import torch
from torch import Tensor

from vicino._torch.operator import OPERATORS, needs_gradient
from vicino._torch.voxels import never_empty


def merge_sites(sites: Tensor, **options: Any) -> Any:
    merged, needed, places = OPERATORS["merge_sites"](sites, **options)
    return never_empty(merged, options), needed, places


def trilinear_weights(points: Tensor, rows: Tensor, size: list[float], origin: list[float]) -> Any:
    """Those of voxel_lookup, with its roundings, as a function of the points."""
    is_found = rows >= 0
    wide = points.to(torch.promote_types(points.dtype, torch.float32))
    wide = wide.where(is_found.any(-1, keepdim=True), 0)
    weights = torch.unflatten(is_found.to(wide.dtype), -1, (2, 2, 2))
    for axis, coordinate in enumerate(wide.unbind(-1)):
        # A GPU would divide by a Python number through its reciprocal.
        position = (coordinate - origin[axis]) / wide.new_full((), size[axis])
        within = position - position.floor()
        share = (within + 0.5).where(within < 0.5, within - 0.5)
        sides = [2 if other == axis else 1 for other in range(3)]
        weights = weights * torch.unflatten(torch.stack([1 - share, share], -1), -1, sides)
    return weights.flatten(-3)


def voxel_lookup(sites: Tensor, points: Tensor, **options: Any) -> Any:
    rows, weights = OPERATORS["voxel_lookup"](sites, points, **options)
    if options.get("trilinear", True) and needs_gradient(points):
        weights = trilinear_weights(points, rows, options["size"], options["origin"])
    return rows, weights
