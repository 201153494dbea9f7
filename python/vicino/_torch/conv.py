"""Convolution in torch: the gradients of weight and bias are torch's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vicino import _core
from vicino._torch.operator import OPERATORS, Named, Operator, needs_gradient, without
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


convolution, transposed = OPERATORS["conv2d"], OPERATORS["conv_transpose2d"]


def pair(value: Any) -> list[int]:
    height, width = (*value, *value)[:2] if isinstance(value, (tuple, list)) else (value, value)
    return [height, width]


def lowered(tensor: Any, dtype: torch.dtype) -> Any:
    eligible = (
        isinstance(tensor, Tensor)
        and tensor.dtype not in (dtype, torch.float64)
        and tensor.is_floating_point()
    )
    return tensor.to(dtype) if eligible else tensor


def activated(x: Tensor, activation: str | None, negative_slope: float) -> Tensor:
    return ACTIVATIONS[activation](x, *([negative_slope] if activation == "leaky_relu" else []))


def with_epilogue(operator: Operator, input_name: str, arguments: Named) -> Any:
    """Call a dense or sparse convolution under autocast, with a gradient for its activation."""
    tensors = {name: arguments.get(name) for name in (input_name, "weight", "bias", "residual")}
    if is_autocast(arguments[input_name]):
        dtype = torch.get_autocast_dtype(arguments[input_name].device.type)
        tensors = {name: lowered(tensor, dtype) for name, tensor in tensors.items()}
    arguments = {**arguments, **tensors}
    learns = any(map(needs_gradient, tensors.values()))
    if not learns and not is_traced(*tensors.values()):
        return operator.core.run(**arguments)
    activation = arguments.get("activation")
    if not learns or activation is None or activation not in ACTIVATIONS:
        return operator.on(arguments)
    # An activation's gradient needs its input, so then it runs on its own.
    sums = operator.on(arguments, activation=None)
    return activated(sums, activation, arguments["negative_slope"])


def for_schema(arguments: Named) -> Named:
    """A torch operator takes a window's sides and a configuration as lists of integers."""
    if not is_traced(*arguments.values()):
        return arguments
    lists = {
        name: list(map(int, pair(arguments[name]))) for name in ("stride", "padding", "dilation")
    }
    if "output_padding" in arguments:
        lists["output_padding"] = pair(arguments["output_padding"])
    if (config := arguments.get("config")) is not None:
        tile = [config.block_m, config.block_n, config.block_k, config.stages, config.threads]
        lists["config"] = [*tile, _core.conv_loops.index(config.loop)]
    return {**arguments, **lists}


def conv2d(**arguments: Any) -> Any:
    return with_epilogue(convolution, "x", for_schema(arguments))


def conv_transpose2d(**arguments: Any) -> Any:
    return with_epilogue(transposed, "x", for_schema(arguments))


def input_gradient(gradient: Tensor, x: Tensor, window: Named, is_transposed: bool) -> Any:
    """The convolution of the other kind. It may come out larger than `x`."""
    if is_transposed:
        return convolution.on(window, x=gradient)
    axes = [window[name] for name in ("stride", "padding", "dilation")]
    sides = zip(x.shape[2:], window["weight"].shape[2:], *axes, strict=True)
    under_no_window = [(n + 2 * p - d * (k - 1) - 1) % s for n, k, s, p, d in sides]
    return transposed.on(window, x=gradient, output_padding=under_no_window)


def conv_gradient(kept: Named, gradients: Named, needed: set[str], is_transposed: bool) -> Named:
    if kept["activation"] is not None:
        raise NotImplementedError("vicino::conv2d has no gradient through a fused activation")
    x, weight, gradient = kept["x"], kept["weight"], gradients["values"]
    stride, padding, dilation = (pair(kept[name]) for name in ("stride", "padding", "dilation"))
    images, of_out = (x, gradient) if x.dim() == 4 else (x[None], gradient[None])
    if kept.get("same_padding"):
        # An even window has one more pixel of padding after the image than before it.
        totals = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
        padding = [total // 2 for total in totals]
        below, right = (total % 2 for total in totals)
        if below or right:
            images = functional.pad(images, (0, right, 0, below))
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": kept["groups"]}
    is_ours = "x" in needed and max(stride) <= MAX_TRANSPOSED_STRIDE
    from_torch = ["x" in needed and not is_ours, "weight" in needed, "bias" in needed]
    of_x = of_weight = of_bias = None
    if any(from_torch):
        of_x, of_weight, of_bias = torch.ops.aten.convolution_backward(
            of_out,
            images,
            weight,
            bias_sizes=[of_out.shape[1]],
            transposed=is_transposed,
            output_padding=pair(kept.get("output_padding", 0)),
            output_mask=from_torch,
            **window,
        )
    if is_ours:
        window |= {"weight": weight, "tf32": kept["tf32"]}
        of_x = input_gradient(of_out, images, window, is_transposed)
    if of_x is not None:
        of_x = of_x[..., : x.shape[-2], : x.shape[-1]].reshape(x.shape)
    return {"x": of_x, "weight": of_weight, "bias": of_bias, "residual": gradient}


for kind in (convolution, transposed):
    register = kind.gradient(lambda arguments, _results: without(arguments, "bias", "residual"))
    register(partial(conv_gradient, is_transposed=kind is transposed))
