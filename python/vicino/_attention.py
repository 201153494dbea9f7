"""Attention within runs of nearby points, and the curves that order them."""

import sys
from typing import Any

import numpy as np

from vicino._watch import is_tensor, layers_for, operators

CURVES = ("z", "z-trans", "hilbert", "hilbert-trans")


def curve_order(sites: Any, curve: str = "z") -> Any:
    """Sort sites along a space-filling curve, in the orders of Point Transformer V3.

    Args:
        sites: (V, 4) int32 rows (cloud, i, j, k), with cells from 0 to 65535. A cloud of -1 is
            padding, which comes last.
        curve: "z", "z-trans", "hilbert" or "hilbert-trans".

    Returns:
        The (V,) int32 rows, cloud by cloud and along the curve. Ties keep their rows' order.
    """
    if not isinstance(curve, str) or curve not in CURVES:
        raise ValueError(f"curve is {curve!r}; it must be one of {', '.join(map(repr, CURVES))}")
    return operators(sites).curve_order(
        sites, hilbert=curve.startswith("hilbert"), transposed=curve.endswith("-trans")
    )


def beside(qkv: Any, integers: Any) -> Any:
    """A Python sequence as an array of qkv's kind, on its device."""
    if not isinstance(integers, (list, tuple, range)):
        return integers
    if is_tensor(qkv):
        torch = sys.modules["torch"]
        return torch.tensor(integers, dtype=None if integers else torch.int64, device=qkv.device)
    return np.array(integers, None if integers else np.int64)


def attention(qkv: Any, offsets: Any, *, order: Any = None, scale: float | None = None) -> Any:
    """Softmax attention within each run of rows, without a mask. It stores no score matrix.

    Args:
        qkv: (N, 3, H, D) queries, keys and values in float16, bfloat16 or float32, with any
            strides. D is from 1 to 128. Sums are in float32.
        offsets: The R + 1 bounds of R runs, which do not decrease: int32, int64 or a list.
        order: Run i is the rows `order[offsets[i]:offsets[i + 1]]`. Without it, the offsets count
            the rows themselves.
        scale: Of the scores; by default `D ** -0.5`.

    Returns:
        (N, H, D) values. A row that comes twice keeps the result of its first place, and a row in
        no run gets zeros.
    """
    offsets, order = beside(qkv, offsets), beside(qkv, order)
    return layers_for(qkv, offsets, order).attention(qkv, offsets, order=order, scale=scale)[0]
