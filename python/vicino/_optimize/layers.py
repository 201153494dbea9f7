"""The fused layers, as a rewritten graph calls them."""

import time
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional

from vicino import _core
from vicino._torch.conv import Window

IN_PLACE = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
    "silu": functional.silu,
}


class Weights(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    activation: str | None
    slope: float


def new_image(shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device, memory_format=torch.channels_last)


class Convolution(Module):
    """Its result is channels-last. With `out`, it is written there."""

    def __init__(self, weights: Weights, window: Window, tf32: bool, shape: Any) -> None:
        super().__init__()
        self.weights, self.window, self.tf32, self.shape = weights, window, tf32, tuple(shape)
        self.left_in_torch: str | None = None  # the reason

    def forward(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        return (self.in_torch if self.left_in_torch else self.in_vicino)(x, residual, out)

    def call(self, x: Tensor, residual: Tensor | None) -> _core.ConvCall:
        weight, bias, activation, slope = self.weights
        epilogue = activation, residual, slope, self.tf32
        return _core.ConvCall(
            x, weight, bias, *self.window[:4], *epilogue, self.window.output_padding
        )

    def in_vicino(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        out = new_image(self.shape, x.dtype, x.device) if out is None else out
        self.call(x, residual).run(None, out)
        return out

    def in_torch(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        weight, bias, activation, slope = self.weights
        stride, padding, dilation, groups, extra = self.window
        window: Any = stride, padding, dilation, extra is not None, extra or [0, 0], groups
        values = torch.convolution(x, weight, bias, *window)
        if residual is not None:
            values += residual
        if activation in IN_PLACE:
            IN_PLACE[activation](values, inplace=True)
        elif activation == "leaky_relu":
            functional.leaky_relu_(values, slope)
        elif activation == "gelu":
            values = functional.gelu(values)
        return values if out is None else out.copy_(values)

    def choose(self, x: Tensor, residual: Tensor | None, verdicts: dict[Any, bool]) -> None:
        """Set `left_in_torch` for inputs like these. `verdicts` remembers those of the CPU."""
        try:
            call = self.call(x, residual)
            call.check(None)
        except (TypeError, ValueError) as error:
            self.left_in_torch = str(error)
            return
        if x.is_cuda:
            chosen = None if self.window.output_padding else call.chosen()
            if chosen is not None and chosen.loop == "direct":
                self.left_in_torch = "Vicino has no fast kernel for it"
        elif not torch.are_deterministic_algorithms_enabled():
            weight, _, activation, _ = self.weights
            sizes = x.shape, x.stride(), x.dtype, weight.shape
            key = *sizes, repr(self.window), activation, residual is None
            if key not in verdicts:
                verdicts[key] = self.loses(x, residual)
            self.left_in_torch = "torch runs it faster" if verdicts[key] else None

    def loses(self, x: Tensor, residual: Tensor | None) -> bool:
        best = dict.fromkeys((self.in_vicino, self.in_torch), float("inf"))
        for _ in range(3):
            for run, least in best.items():
                start = time.perf_counter()
                run(x, residual)
                best[run] = min(least, time.perf_counter() - start)
        return best[self.in_torch] < best[self.in_vicino]


class SparseConvolution(Module):
    def __init__(self, weights: Weights, mirrored: bool) -> None:
        super().__init__()
        self.weights, self.mirrored = weights, mirrored

    def forward(self, x: Tensor, residual: Tensor | None, written: Tensor, read: Tensor) -> Any:
        weight, bias, *activation = self.weights
        return _core.sparse_conv(
            x, weight, bias, residual, written, read, self.mirrored, *activation
        )


class Linear(Module):
    """In torch, with a norm folded in."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights.weight, self.weights.bias)


class MaxPool(Module):
    def __init__(self, window: tuple[Any, Any, Any], shape: Any) -> None:
        super().__init__()
        self.window, self.shape = window, tuple(shape)

    def forward(self, x: Tensor) -> Tensor:
        out = new_image(self.shape, x.dtype, x.device)
        _core.max_pool2d(x, *self.window, out)
        return out
