"""Convolution in torch: the gradients of weight and bias are torch's own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vicino._configs import ConvConfig
from vicino._core import ConvCall, fake_conv2d
from vicino._torch.operator import Operator, needs_gradient
from vicino._watch import is_autocast, is_traced

ACTIVATIONS: dict[str | None, Callable[..., Tensor]] = {
    "relu": torch.relu,
    "relu6": functional.relu6,
    "leaky_relu": functional.leaky_relu,
    "hardswish": functional.hardswish,
    "silu": functional.silu,
    "gelu": functional.gelu,
    None: lambda out: out,
}
MAX_TRANSPOSED_STRIDE = 64


class Window(NamedTuple):
    stride: list[int]
    padding: list[int] | None  # None is "same"
    dilation: list[int]
    groups: int
    output_padding: list[int] | None  # None unless it is transposed


def activate(values: Tensor, activation: str | None, slope: float) -> Tensor:
    return ACTIVATIONS[activation](values, *([slope] if activation == "leaky_relu" else []))


def pair(value: Any) -> list[int]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return [int(values[0]), int(values[-1])]


def run(x: Tensor, weight: Tensor, bias: Any, residual: Any, *options: Any) -> Any:
    stride, padding, dilation, groups, output_padding, tf32, activation, slope, tile, loop = options
    geometry = stride, "same" if padding is None else padding, dilation, groups
    config = None if tile is None else ConvConfig(*tile, loop)  # type: ignore[call-arg]
    call = ConvCall(x, weight, bias, *geometry, activation, residual, slope, tf32, output_padding)
    return call.run(config)


def fake(x: Tensor, weight: Tensor, _bias: Any, _residual: Any, *options: Any) -> Any:
    stride, padding, *rest = options[:5]
    return fake_conv2d(x, weight, stride, "same" if padding is None else padding, *rest)


convolution = Operator(
    "convolve(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, int[] stride,"
    " int[]? padding, int[] dilation, int groups, SymInt[]? output_padding, bool tf32,"
    " str? activation, float slope, int[]? tile, str loop) -> Tensor",
    run,
    fake,
)


def input_gradient(gradient: Tensor, x: Tensor, weight: Tensor, window: Any, tf32: bool) -> Any:
    """The convolution of the other kind. It may come out larger than `x`."""
    extra = None
    if window.output_padding is None:
        sides = zip(x.shape[2:], weight.shape[2:], *window[:3], strict=True)
        extra = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in sides]  # under no window
    options = *window[:4], extra, tf32, None, 0.0, None, "auto"
    return convolution(gradient, weight, None, None, *options)


@convolution.gradient(lambda _out, x, weight, _bias, _residual, *options: (x, weight, *options[:7]))
def conv_gradient(
    needed: Sequence[bool], gradient: Tensor, x: Tensor, weight: Tensor, *options: Any
) -> Any:
    window, (tf32, activation) = Window(*options[:5]), options[5:]
    if activation is not None:
        raise NotImplementedError("vicino::convolve has no gradient through a fused activation")
    images, of_out = (x, gradient) if x.dim() == 4 else (x[None], gradient[None])
    if window.padding is None:
        # An even window has one more pixel of padding after the image than before it.
        totals = [d * (k - 1) for d, k in zip(window.dilation, weight.shape[2:], strict=True)]
        window = window._replace(padding=[total // 2 for total in totals])
        if totals[0] % 2 or totals[1] % 2:
            images = functional.pad(images, (0, totals[1] % 2, 0, totals[0] % 2))
    is_ours = needed[0] and max(window.stride) <= MAX_TRANSPOSED_STRIDE
    from_torch = [needed[0] and not is_ours, *needed[1:3]]
    of_x = of_weight = of_bias = None
    if any(from_torch):
        of_x, of_weight, of_bias = torch.ops.aten.convolution_backward(
            of_out,
            images,
            weight,
            [of_out.shape[1]],
            *window[:3],
            window.output_padding is not None,
            window.output_padding or [0, 0],
            window.groups,
            from_torch,
        )
    of_images: Any = input_gradient(of_out, images, weight, window, tf32) if is_ours else of_x
    return (
        of_images[..., : x.shape[-2], : x.shape[-1]].reshape(x.shape) if needed[0] else None,
        of_weight if needed[1] else None,
        of_bias if needed[2] else None,
        gradient if needed[3] else None,
    )


def lowered(tensor: Any, dtype: torch.dtype) -> Any:
    eligible = (
        isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    )
    return tensor.to(dtype) if eligible else tensor


def convolve(x: Tensor, weight: Tensor, bias: Any, *options: Any) -> Any:
    """Takes ConvCall's arguments, and then a configuration."""
    stride, padding, dilation, groups, activation, residual, slope, tf32, extra, config = options
    if is_autocast(x):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, weight, bias, residual = (lowered(t, dtype) for t in (x, weight, bias, residual))
    learns = any(map(needs_gradient, (x, weight, bias, residual)))
    if not is_traced(x, weight, bias, residual):
        geometry = stride, padding, dilation, groups
        call = ConvCall(x, weight, bias, *geometry, activation, residual, slope, tf32, extra)
        if not learns:
            return call.run(config)
        call.check(config)  # in the caller's own terms

    sides = None if padding == "same" else pair(0 if padding == "valid" else padding)
    window = pair(stride), sides, pair(dilation), groups, None if extra is None else pair(extra)
    tile, loop = None, "auto"
    if config is not None:
        tile = [config.block_m, config.block_n, config.block_k, config.stages, config.threads]
        loop = config.loop
    # An activation's gradient needs its input, so then it runs on its own.
    fused, after = (None, activation) if learns else (activation, None)
    out = convolution(x, weight, bias, residual, *window, tf32, fused, slope, tile, loop)
    return activate(out, after, slope)
