"""`SparseTensor` and `SparseConv`."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vicino._sparse_block import Epilogue, conv_block
from vicino._sparse_map import SparseMap, Three, three
from vicino._torch.conv import ACTIVATIONS
from vicino._voxels import to_dense


class Window(NamedTuple):
    """`SparseMap`'s arguments."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    submanifold: bool
    capacity: int | None


class Level(NamedTuple):
    """A set of sites, which all tensors on it share."""

    sites: Tensor
    shape: tuple[int, ...] | None
    # For each window, its map and the output level's `maps`. Holding that level itself would make a
    # reference cycle, which only Python's garbage collector could free.
    maps: dict[tuple[Any, ...], tuple[SparseMap, Any]]
    source: "tuple[Level, SparseMap] | None" = None  # that these sites were found from

    def through(self, window: Window) -> "tuple[SparseMap, Level]":
        """The map of that window, and its output."""
        if (key := tuple(window)) not in self.maps:
            self.maps[key] = SparseMap(self.sites, shape=self.shape, **window._asdict()), {}
        map, maps = self.maps[key]
        return map, self if window.submanifold else Level(map.sites, map.shape, maps, (self, map))


class SparseTensor:
    """Features at sites, with the kernel maps that layers have built on those sites.

    Args:
        features: (V, C).
        sites: (V, 4) int32 rows (cloud, i, j, k), with no row twice. A cloud of -1 is padding.
            They must not change afterwards: make a new tensor for each frame.
        shape: The cells on each axis. Without it the grid is unbounded.
    """

    def __init__(self, features: Tensor, sites: Tensor, shape: Three | None = None) -> None:
        for name, value in (("features", features), ("sites", sites)):
            if not isinstance(value, Tensor):
                raise TypeError(f"{name} is of type {type(value).__name__}; it must be a tensor")
        if features.dim() != 2 or sites.shape[1:] != (4,):
            raise ValueError(
                f"features has shape {tuple(features.shape)}, and sites {tuple(sites.shape)}; "
                "they must be (V, C) and (V, 4)"
            )
        self.features = features
        self._level = Level(sites, None if shape is None else tuple(three(shape, "shape")), {})

    @property
    def sites(self) -> Tensor:
        return self._level.sites

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self._level.shape

    @property
    def needed(self) -> Any:
        """The number of sites that the last strided layer found, whether or not they fit."""
        source = self._level.source
        return (
            (self.sites[:, 0] >= 0).sum(dtype=torch.int32) if source is None else source[1].needed
        )

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other features at the same sites. The two tensors share their kernel maps."""
        return on_level(features, self._level)

    def dense(self, batch: int) -> Any:
        """`(batch, C, *shape)` values, with zeros where there is no site."""
        if self.shape is None:
            raise ValueError("this tensor has no shape; give SparseTensor one to make it dense")
        return to_dense(self.features, self.sites, self.shape, batch)

    def __repr__(self) -> str:
        return f"<SparseTensor of {tuple(self.features.shape)} {self.features.dtype} features>"


def on_level(features: Tensor, level: Level) -> SparseTensor:
    tensor = object.__new__(SparseTensor)
    tensor.features, tensor._level = features, level
    return tensor


class SparseConv(nn.Module):
    """activation(norm(sparse convolution) + residual), as one operation, for training too.

    Layers with the same window on the same sites share one kernel map.

    Args:
        in_channels: Of the input.
        out_channels: Of the result.
        kernel: One side or three. The weight is `(out_channels, *kernel, in_channels)`.
        stride: As in `SparseMap`.
        padding: Likewise.
        dilation: Likewise.
        submanifold: Likewise.
        capacity: Likewise.
        inverse: Go back to the sites from which the last strided layer came, over its pairs. The
            kernel must be that layer's.
        norm: True for a `torch.nn.BatchNorm1d`, or such a module with settings of your own.
        activation: One of `conv2d`'s.
        negative_slope: Of "leaky_relu".
        bias: By default there is one unless there is a norm.
        device: Of the parameters.
        dtype: Likewise.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Three,
        *,
        stride: Three = 1,
        padding: Three = 0,
        dilation: Three = 1,
        submanifold: bool = False,
        capacity: int | None = None,
        inverse: bool = False,
        norm: bool | nn.Module | None = False,
        activation: str | None = None,
        negative_slope: float = 0.01,
        bias: bool | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; it must be in {list(ACTIVATIONS)}")
        if min(in_channels, out_channels) < 1:
            raise ValueError(f"the channels are {in_channels, out_channels}; each must be positive")
        sides = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        tuples = {name: tuple(three(value, name)) for name, value in sides.items()}
        window = Window(**tuples, submanifold=submanifold, capacity=capacity)
        if inverse and window[1:] != ((1, 1, 1), (0, 0, 0), (1, 1, 1), False, None):
            raise ValueError(
                "an inverse layer takes its strided layer's window; give only a kernel"
            )
        # An empty map reports a wrong window here, where it was made.
        SparseMap(np.empty((0, 4), np.int32), **window._asdict())

        self.in_channels, self.out_channels, self.inverse = in_channels, out_channels, inverse
        self.kernel, self.stride, self.padding, self.dilation = tuples.values()
        self.submanifold, self.capacity = submanifold, capacity
        self.activation, self.negative_slope = activation, negative_slope
        like = {"device": device, "dtype": dtype}
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel, in_channels, **like))
        has_bias = norm in (False, None) if bias is None else bias
        self.bias = nn.Parameter(torch.empty(out_channels, **like)) if has_bias else None
        if isinstance(norm, bool):
            self.norm: nn.Module | None = nn.BatchNorm1d(out_channels, **like) if norm else None
        else:
            self.norm = norm
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As torch's convolutions do."""
        bound = (self.in_channels * math.prod(self.kernel)) ** -0.5
        for values in self.parameters(recurse=False):
            nn.init.uniform_(values, -bound, bound)

    def follow(self, level: Level) -> tuple[SparseMap, Level]:
        if not self.inverse:
            sides = self.kernel, self.stride, self.padding, self.dilation
            return level.through(Window(*sides, self.submanifold, self.capacity))
        if level.source is None:
            raise ValueError("x has come through no strided layer, which an inverse layer undoes")
        finer, map = level.source
        if map._kernel != self.kernel:
            raise ValueError(
                f"kernel is {self.kernel}; it must be that of the strided layer, {map._kernel}"
            )
        return map, finer

    def forward(
        self, x: SparseTensor, residual: SparseTensor | Tensor | None = None
    ) -> SparseTensor:
        """`residual` is at the result's sites."""
        if not isinstance(x, SparseTensor):
            raise TypeError(f"x is of type {type(x).__name__}; it must be a SparseTensor")
        map, level = self.follow(x._level)
        if isinstance(residual, SparseTensor):
            if residual.sites is not level.sites:
                raise ValueError(
                    "residual is at other sites than the result; it must come from the same "
                    "tensor, through the same strided windows"
                )
            residual = residual.features
        features = conv_block(
            x.features,
            self.weight,
            self.bias,
            map,
            inverse=self.inverse,
            residual=residual,
            epilogue=Epilogue.of(self.norm, self.activation, self.negative_slope),
        )
        return on_level(features, level)

    def extra_repr(self) -> str:
        kind = "inverse=True" if self.inverse else "submanifold=True"
        if not self.inverse and not self.submanifold:
            kind = f"stride={self.stride}, padding={self.padding}"
        sizes = f"{self.in_channels}, {self.out_channels}, kernel={self.kernel}"
        return f"{sizes}, {kind}, activation={self.activation!r}"
