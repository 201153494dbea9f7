"""The fused layers, as a rewritten graph calls them."""

import math
import time
import weakref
from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, functional

from vicino import _core
from vicino._ops import eager
from vicino._optimize.state import version_of

NO_KERNEL = "Vicino has no kernel for it here"
SMALL_LAYER = 2e7  # operations; under this, any kernel takes little more than its launch
LONGEST_AXIS = 2**24  # of a convolution
IN_PLACE = {
    "relu": functional.relu,
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
    "silu": functional.silu,
}

# Weights as the CPU's loops read them, which the programs for all sizes share.
_kept: weakref.WeakValueDictionary[Any, _core.KeptWeights] = weakref.WeakValueDictionary()


class Weights(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    activation: str | None
    negative_slope: float


def new_image(shape: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device, memory_format=torch.channels_last)


class Dense(Module):
    """A layer that either library can run. With `out`, its result is written there."""

    def __init__(self, weights: Weights, window: Any = None) -> None:
        super().__init__()
        self.weights, self.window = weights, window
        self.left_in_torch: str | None = None  # the reason
        weight = weights.weight
        key = weight.data_ptr(), weight.shape, weight.stride(), version_of(weight), repr(window)
        self.kept: _core.KeptWeights | None = _kept.setdefault(key, _core.KeptWeights())

    def forward(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        if self.left_in_torch is None:
            return self.in_vicino(x, residual, out)
        return self.in_torch(x, residual)

    @abstractmethod
    def in_vicino(
        self, x: Tensor, residual: Tensor | None, out: Tensor | None = None
    ) -> Tensor: ...

    @abstractmethod
    def sums_in_torch(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def refusal(self, x: Tensor, residual: Tensor | None) -> str | None: ...

    def in_torch(self, x: Tensor, residual: Tensor | None) -> Tensor:
        values, (*_, activation, slope) = self.sums_in_torch(x), self.weights
        if residual is not None:
            values += residual
        if activation in IN_PLACE:
            return IN_PLACE[activation](values, inplace=True)
        if activation == "leaky_relu":
            return functional.leaky_relu_(values, slope)
        return functional.gelu(values) if activation == "gelu" else values

    def choose(self, x: Tensor, residual: Tensor | None, verdicts: dict[Any, bool]) -> None:
        """Set `left_in_torch` for inputs like these. The CPU's timings are kept in `verdicts`."""
        self.left_in_torch = self.refusal(x, residual)
        if self.left_in_torch or x.is_cuda or torch.are_deterministic_algorithms_enabled():
            return
        weight, _, activation, _ = self.weights
        sizes = x.shape, x.stride(), x.dtype, weight.shape
        key = *sizes, repr(self.window), activation, residual is None
        if key not in verdicts:
            verdicts[key] = self.loses(x, residual)
        self.left_in_torch = "torch runs it faster" if verdicts[key] else None
        if self.left_in_torch:
            self.kept = None

    def loses(self, x: Tensor, residual: Tensor | None) -> bool:
        runs: list[Any] = [self.in_vicino, self.in_torch]
        best = [math.inf] * 2
        for turn in range(6):
            start = time.perf_counter()
            runs[turn % 2](x, residual)
            best[turn % 2] = min(best[turn % 2], time.perf_counter() - start)
        return best[1] < best[0]


class Convolution(Dense):
    """Its result is channels-last."""

    def __init__(self, weights: Weights, window: dict[str, Any], tf32: bool, shape: Any) -> None:
        """`window` has an output padding only if the convolution is transposed."""
        super().__init__(weights, window)
        self.transposed, self.shape = "output_padding" in window, tuple(shape)
        self.operator = _core.operators["conv_transpose2d" if self.transposed else "conv2d"]
        self.arguments = weights._asdict() | window | {"tf32": tf32}

    def in_vicino(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        out = new_image(self.shape, x.dtype, x.device) if out is None else out
        self.operator.run(x, residual=residual, out=out, kept=self.kept, **self.arguments)
        return out

    def sums_in_torch(self, x: Tensor) -> Tensor:
        window = {"output_padding": [0, 0], "transposed": self.transposed} | self.window
        return torch.convolution(x, self.weights.weight, self.weights.bias, **window)

    def refusal(self, x: Tensor, residual: Tensor | None) -> str | None:
        try:
            self.operator.check(x, residual=residual, **self.arguments)
        except (TypeError, ValueError) as error:
            return str(error)
        if not x.is_cuda or self.transposed:
            return None
        call = _core.ConvCall(x, residual=residual, **self.arguments)
        chosen = None if call.operations() < SMALL_LAYER else call.chosen()
        return "Vicino has no fast kernel for it" if chosen and chosen.loop == "direct" else None


class Linear(Dense):
    """To Vicino, its rows are a line of pixels."""

    def in_vicino(self, x: Tensor, residual: Tensor | None, out: Tensor | None = None) -> Tensor:
        weight = self.weights.weight
        if not 0 < len(x) <= LONGEST_AXIS:
            return self.in_torch(x, residual)
        out = x.new_empty(len(x), len(weight))
        line, added, result = (None if t is None else t.T[:, None] for t in (x, residual, out))
        layer: Any = self.weights._asdict() | {"weight": weight[..., None, None]}
        eager.conv2d(line, residual=added, out=result, kept=self.kept, **layer)
        return out

    def sums_in_torch(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights.weight, self.weights.bias)

    def refusal(self, x: Tensor, _residual: Tensor | None) -> str | None:
        if x.is_cuda or x.dtype == torch.float64 or max(self.weights.weight.shape) > LONGEST_AXIS:
            return NO_KERNEL
        return None


class SparseConvolution(Module):
    def __init__(self, weights: Weights, mirrored: bool) -> None:
        super().__init__()
        self.weights, self.mirrored = weights, mirrored

    def forward(self, x: Tensor, residual: Tensor | None, written: Tensor, read: Tensor) -> Any:
        pairs: Any = {"written": written, "read": read, "mirrored": self.mirrored}
        return eager.sparse_conv(x, residual=residual, **pairs, **self.weights._asdict())


class MaxPool(Module):
    def __init__(self, window: tuple[Any, Any, Any], shape: Any) -> None:
        super().__init__()
        self.window, self.shape = window, tuple(shape)

    def forward(self, x: Tensor) -> Tensor:
        out = new_image(self.shape, x.dtype, x.device)
        size, stride, padding = self.window
        eager.max_pool2d(x, size=size, stride=stride, padding=padding, out=out)
        return out
