"""Convolution."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from vicino._configs import ConvConfig
from vicino._core import ConvCall
from vicino._tuning import refuse_capture, tune
from vicino._watch import layers_for

Pair = int | Sequence[int]


def named(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
    activation: str | None,
    residual: Any,
    negative_slope: float,
    tf32: bool,
) -> dict[str, Any]:
    """The arguments that this module's functions share, as the operators take them."""
    arguments = {"x": x, "weight": weight, "bias": bias, "residual": residual, "tf32": tf32}
    arguments.update({"stride": stride, "padding": padding, "dilation": dilation, "groups": groups})
    arguments.update({"activation": activation, "negative_slope": negative_slope})
    if isinstance(padding, str):
        if padding not in {"valid", "same"}:
            raise ValueError(f"padding is {padding!r}; it must be 'valid' or 'same'")
        arguments.update(
            {"padding": 0, "same_padding": True} if padding == "same" else {"padding": 0}
        )
    return arguments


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
    negative_slope: float = 0.01,
    tf32: bool = False,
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
        activation: "relu", "relu6", "leaky_relu", "hardswish", "silu" or "gelu".
        residual: Of the result's shape and type.
        negative_slope: Of "leaky_relu".
        tf32: Let a GPU round float32 operands to TF32, for its tensor cores.
        config: By default the tuned one, or else the planner's first. It is right or refused.
    """
    options = stride, padding, dilation, groups, activation, residual, negative_slope, tf32
    return layers_for(x, weight, bias, residual).conv2d(
        **named(x, weight, bias, *options), config=config
    )


def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
    *,
    activation: str | None = None,
    residual: Any = None,
    negative_slope: float = 0.01,
    tf32: bool = False,
) -> Any:
    """`conv2d` for torch's transposed convolution, whose weight is (C, F / groups, KH, KW).

    No work is spent on inserted zeros. Strides go up to 64.
    """
    if padding == "same":  # type: ignore[comparison-overlap]
        raise ValueError("padding is 'same'; conv_transpose2d needs one integer or two")
    options = stride, padding, dilation, groups, activation, residual, negative_slope, tf32
    return layers_for(x, weight, bias, residual).conv_transpose2d(
        **named(x, weight, bias, *options), output_padding=output_padding
    )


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
    negative_slope: float = 0.01,
    tf32: bool = False,
    arch: str | None = None,
) -> list[ConvConfig]:
    """List valid configurations for this call of `conv2d`, best guess first.

    They are for `arch`, such as "sm_75", which needs no GPU, or else for the inputs' GPU. For
    inputs on the CPU it defaults to VICINO_ARCH, or to sm_75, whose configurations run everywhere.
    """
    options = stride, padding, dilation, groups, activation, residual, negative_slope, tf32
    call = ConvCall(**named(x, weight, bias, *options))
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
    negative_slope: float = 0.01,
    tf32: bool = False,
    verbose: bool = True,
) -> ConvConfig:
    """Verify and time the best guesses for this call of `conv2d`, and return the fastest.

    Later calls, in this process and in others, use it. Only the inputs' sizes, strides and types
    are read. `verbose` shows progress and a ranked table on standard error. A wrong candidate
    always raises a RuntimeWarning, and is never chosen.
    """
    options = stride, padding, dilation, groups, activation, residual, negative_slope, tf32
    call = ConvCall(**named(x, weight, bias, *options))
    refuse_capture("tune_conv2d", x)
    best: ConvConfig = tune(call.tune, sys.stderr if verbose else None, call.operations())
    return best
