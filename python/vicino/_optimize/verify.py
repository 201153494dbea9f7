"""Whether a rewritten graph gave the model's own result, but for rounding."""

from typing import Any

import torch
from torch import Tensor

from vicino._optimize.nesting import flatten


def difference(result: Any, expected: Any, rounding: float) -> str | None:
    """`rounding` is the relative step of the narrowest type on the way. None if they agree."""
    ours: list[Tensor] = []
    theirs: list[Tensor] = []
    if flatten(result, ours) != flatten(expected, theirs):
        return "it is nested in another way, or holds other constants"
    # Errors grow from layer to layer, and one near a tie changes a choice. So this bound is wide,
    # and is on whole tensors. A wrong rewriting is off by about the size of the result.
    allowed = max(3 * rounding**0.5, 1e-6)
    for number, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"tensor {number} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
        is_number = (
            got.isfinite() & wanted.isfinite() & (got.is_floating_point() or got.is_complex())
        )
        others = int(((got != wanted) & ~is_number & ~(got.isnan() & wanted.isnan())).sum())
        if others > allowed * got.numel() + (not got.is_floating_point()):
            return f"{others} of the {got.numel()} elements of tensor {number} differ"
        wide = torch.promote_types(got.dtype, torch.float64)
        values, exact = got[is_number].to(wide), wanted[is_number].to(wide)
        error, size = float((values - exact).norm()), float(exact.norm())
        if error > allowed * size:
            return f"tensor {number} has a norm of {size:.3g}, and is off by {error:.3g}"
    return None
