"""Convolution."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from vicino._configs import ConvConfig
from vicino._core import ConvCall
from vicino._tuning import refuse_capture, tune
from vicino._watch import is_autocast, is_watched

Pair = int | Sequence[int]


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    config: ConvConfig | None = None,
) -> Any:
    """Return activation(convolution + bias + residual), with torch's shapes and meanings.

    Takes NumPy arrays or torch tensors, with any strides. Channels-last memory is the fast path,
    and gives a channels-last result. float16 and bfloat16 are summed in float32; int8 gives int32.

    Args:
        x: (N, C, H, W) or (C, H, W), in float16, bfloat16, float32 or int8.
        weight: (F, C / groups, KH, KW), of the same type.
        bias: (F,), of the result's type.
        stride: For both axes, or (y, x).
        padding: Likewise, or "valid" or "same".
        dilation: Likewise.
        groups: Divides C and F.
        activation: "relu", "silu" or "gelu".
        residual: Of the result's shape and type.
        config: By default the tuned one, or else the planner's first. It is right or refused.
    """
    tensors = x, weight, bias, residual
    if is_watched(*tensors) or is_autocast(x):
        from vicino._torch import conv  # noqa: PLC0415 (it imports torch)

        return conv.conv2d(*tensors, stride, padding, dilation, groups, activation, config)
    call = ConvCall(x, weight, bias, stride, padding, dilation, groups, activation, residual)
    return call.run(config)


def arch_number(arch: str) -> int:
    if not (match := re.fullmatch(r"sm_(\d{2,3})a?", str(arch))):
        raise ValueError(f"arch is {arch!r}; it must be a name such as 'sm_75'")
    return int(match[1])


def conv_configs(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    arch: str | None = None,
) -> list[ConvConfig]:
    """List valid configurations for this call of `conv2d`, best guess first.

    They are for `arch`, such as "sm_75", which needs no GPU, or else for the inputs' card. For
    inputs on the CPU it defaults to VICINO_ARCH, or to sm_75, whose configurations run everywhere.
    """
    call = ConvCall(x, weight, bias, stride, padding, dilation, groups, activation, residual)
    return call.configs(None if arch is None else arch_number(arch))


def tune_conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    verbose: bool = True,
) -> ConvConfig:
    """Verify and time the best guesses for this call of `conv2d`, and return the fastest.

    Later calls, in this process and in others, use it. Only the inputs' sizes, strides and types
    are read. `verbose` shows progress and a ranked table on standard error. A wrong candidate
    always raises a RuntimeWarning, and is never chosen.
    """
    call = ConvCall(x, weight, bias, stride, padding, dilation, groups, activation, residual)
    refuse_capture("tune_conv2d", x)
    best: ConvConfig = tune(call.tune, sys.stderr if verbose else None, call.operations())
    return best
