"""torch modules."""

from typing import Any

import torch

from vicino._conv import conv2d
from vicino._index import PointIndex
from vicino._mlp import grouped_mlp
from vicino._pointnet import FeaturePropagation, SetAbstraction
from vicino._points import ball_pool
from vicino._sparse_layers import SparseConv, SparseTensor
from vicino._transformer.model import PointTransformerV3

__all__ = [
    "BallPool",
    "Conv2d",
    "FeaturePropagation",
    "PointTransformerV3",
    "SetAbstraction",
    "SparseConv",
    "SparseTensor",
    "grouped_mlp",
]


class BallPool(torch.nn.Module):
    """`vicino.ball_pool` as a layer without parameters."""

    def __init__(
        self,
        in_channels: int,
        radius: float,
        *,
        reduce: str = "max",
        max_neighbors: int | None = None,
        closed: bool = True,
    ) -> None:
        super().__init__()
        if in_channels < 1:
            raise ValueError(f"in_channels is {in_channels}; it must be 1 or more")
        self.in_channels = in_channels
        self.radius = radius
        self.reduce = reduce
        self.max_neighbors = max_neighbors
        self.closed = closed
        # An empty call reports a wrong setting here, where it was made.
        nothing = torch.empty(0, 3, device="cpu")
        self.forward(nothing, nothing, nothing.new_empty(0, in_channels))

    def forward(
        self,
        points: torch.Tensor | PointIndex,
        queries: torch.Tensor,
        features: torch.Tensor,
        **batch: Any,
    ) -> Any:
        """Pool (B, P, C) features to (B, Q, C). `batch` takes the lengths or offsets."""
        if features.shape[-1:] != (self.in_channels,):
            raise ValueError(
                f"features has shape {tuple(features.shape)}; "
                f"its last axis must be in_channels, {self.in_channels}"
            )
        return ball_pool(
            points,
            queries,
            features,
            self.radius,
            reduce=self.reduce,
            max_neighbors=self.max_neighbors,
            closed=self.closed,
            **batch,
        )

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, radius={self.radius}, reduce={self.reduce!r}, "
            f"max_neighbors={self.max_neighbors}, closed={self.closed}"
        )


def margins_of(layer: torch.nn.Conv2d) -> list[int]:
    """The padding on the left, on the right, above and below."""
    if isinstance(layer.padding, str):
        sides = zip(layer.dilation, layer.kernel_size, strict=True)
        totals = [d * (k - 1) if layer.padding == "same" else 0 for d, k in sides]
    else:
        totals = [2 * side for side in layer.padding]
    return [side for total in totals[::-1] for side in (total // 2, total - total // 2)]


class Conv2d(torch.nn.Conv2d):
    """`torch.nn.Conv2d` on Vicino's kernels, with a fused activation and residual.

    It takes the same arguments and state dict. Its weight is kept channels-last, which the kernels
    read in place. Its weight's gradient comes from torch.
    """

    # For layers that were pickled without them.
    negative_slope = 0.01
    tf32 = False

    def __init__(
        self,
        *arguments: Any,
        activation: str | None = None,
        negative_slope: float = 0.01,
        tf32: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self.activation, self.negative_slope, self.tf32 = activation, negative_slope, tf32
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, input: torch.Tensor, residual: torch.Tensor | None = None) -> torch.Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input, padding = torch.nn.functional.pad(input, margins_of(self), self.padding_mode), 0
        out: torch.Tensor = conv2d(
            input,
            self.weight,
            self.bias,
            self.stride,
            padding,
            self.dilation,
            self.groups,
            activation=self.activation,
            residual=residual,
            negative_slope=self.negative_slope,
            tf32=self.tf32,
        )
        return out

    def extra_repr(self) -> str:
        settings: str = super().extra_repr()  # type: ignore[no-untyped-call]
        return f"{settings}, activation={self.activation!r}"
