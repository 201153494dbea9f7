"""Convolution in torch: our forward, and torch's backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vicino._configs import ConvConfig
from vicino._core import ConvCall, fake_conv2d
from vicino._torch.operator import Operator, needs_gradient
from vicino._watch import is_autocast, is_traced

ACTIVATIONS: dict[str | None, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    None: lambda out: out,
}


def pair(value: Any) -> list[int]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return [int(values[0]), int(values[-1])]


def run(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    residual: Any,
    stride: list[int],
    padding: list[int] | None,
    dilation: list[int],
    groups: int,
    activation: str | None,
    tile: list[int] | None,
    loop: str,
) -> Any:
    geometry = stride, "same" if padding is None else padding, dilation, groups
    config = None if tile is None else ConvConfig(*tile, loop)  # type: ignore[call-arg, arg-type]
    return ConvCall(x, weight, bias, *geometry, activation, residual).run(config)


def fake(
    x: Tensor,
    weight: Tensor,
    _bias: Any,
    _residual: Any,
    stride: list[int],
    padding: Any,
    dilation: list[int],
    *_: Any,
) -> Any:
    return fake_conv2d(x, weight, stride, "same" if padding is None else padding, dilation)


convolution = Operator(
    "conv2d(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, int[] stride, int[]? padding,"
    " int[] dilation, int groups, str? activation, int[]? tile, str loop) -> Tensor",
    run,
    fake,
)


@convolution.gradient(lambda _out, x, weight, _bias, _residual, *options: (x, weight, *options[:5]))
def conv_gradient(
    needed: Sequence[bool], gradient: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> Any:
    stride, padding, dilation, groups, activation = options
    if activation is not None:
        raise NotImplementedError("vicino::conv2d has no gradient through a fused activation")
    images = x if x.dim() == 4 else x[None]
    if padding is None:
        # An even window has one more pixel of padding after the image than before it.
        totals = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
        padding = [total // 2 for total in totals]
        if totals[0] % 2 or totals[1] % 2:
            images = torch.nn.functional.pad(images, (0, totals[1] % 2, 0, totals[0] % 2))
    of_x, of_weight, of_bias = torch.ops.aten.convolution_backward(
        gradient if x.dim() == 4 else gradient[None],
        images,
        weight,
        [weight.shape[0]],
        stride,
        padding,
        dilation,
        False,
        [0, 0],
        groups,
        needed[:3],
    )
    return (
        of_x[..., : x.shape[-2], : x.shape[-1]].reshape(x.shape) if needed[0] else None,
        of_weight if needed[1] else None,
        of_bias if needed[2] else None,
        gradient if needed[3] else None,
    )


def lowered(tensor: Any, dtype: torch.dtype) -> Any:
    eligible = (
        isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    )
    return tensor.to(dtype) if eligible else tensor


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    residual: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    activation: str | None,
    config: ConvConfig | None,
) -> Any:
    if is_autocast(x):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight, bias, residual = (lowered(t, dtype) for t in (x, weight, bias, residual))
    learns = any(map(needs_gradient, (x, weight, bias, residual)))
    if not is_traced(x, weight, bias, residual):
        call = ConvCall(x, weight, bias, stride, padding, dilation, groups, activation, residual)
        if not learns:
            return call.run(config)
        call.check(config)  # in the caller's own terms

    sides = None if padding == "same" else pair(0 if padding == "valid" else padding)
    tile, loop = None, "auto"
    if config is not None:
        tile = [config.block_m, config.block_n, config.block_k, config.stages, config.threads]
        loop = config.loop
    # An activation's gradient needs its input, so then it runs on its own.
    fused, after = (None, activation) if learns else (activation, None)
    geometry = pair(stride), sides, pair(dilation), groups
    return ACTIVATIONS[after](convolution(x, weight, bias, residual, *geometry, fused, tile, loop))
