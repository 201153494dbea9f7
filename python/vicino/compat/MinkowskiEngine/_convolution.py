"""The convolution layers. A `kernel` is (taps, C, F), with x fastest, and a `bias` (1, F)."""

from typing import Any

import torch
from torch import Tensor, nn

from vicino._points import group
from vicino._sparse_block import Epilogue, conv_block, norm_block
from vicino.compat.MinkowskiEngine._options import ConvolutionMode
from vicino.compat.MinkowskiEngine._rows import check_kind
from vicino.compat.MinkowskiEngine._tensor import SparseTensor
from vicino.compat.MinkowskiEngine._window import KernelGenerator
from vicino.compat.MinkowskiEngine._windowed import Windowed

__all__ = [
    "MinkowskiChannelwiseConvolution",
    "MinkowskiConvolution",
    "MinkowskiConvolutionBase",
    "MinkowskiConvolutionTranspose",
    "MinkowskiGenerativeConvolutionTranspose",
]


class Weighted(Windowed):
    in_channels: int
    out_channels: int

    def add_parameters(self, shape: tuple[int, ...], bias: bool) -> None:
        self.kernel = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(1, self.out_channels)) if bias else None
        self.reset_parameters(self.is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        bound = (channels * self.kernel_generator.kernel_volume) ** -0.5
        for values in self.parameters(recurse=False):
            nn.init.uniform_(values, -bound, bound)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class MinkowskiConvolutionBase(Weighted):
    """With a kernel of 1 and a stride of 1, `kernel` is (C, F), and the sites stay as they are."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_generator, kernel_size, stride, dilation, dimension=dimension)
        kernel = self.kernel_generator
        kernel.expand_coordinates = expand_coordinates
        self.in_channels, self.out_channels = in_channels, out_channels
        self.convolution_mode = convolution_mode
        self.use_mm = kernel.kernel_volume == 1 and max(kernel.kernel_stride) == 1
        taps = () if self.use_mm else (kernel.kernel_volume,)
        self.add_parameters((*taps, in_channels, out_channels), bias)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        return self._convolve(input, coordinates, Epilogue(), None)

    def _convolve(
        self, input: SparseTensor, coordinates: Any, epilogue: Epilogue, residual: Any
    ) -> SparseTensor:
        """A residual comes only with a norm."""
        features = check_kind(input, SparseTensor)._F
        if features.shape[1] != self.in_channels:
            raise ValueError(
                f"input has {features.shape[1]} channels; this layer takes {self.in_channels}"
            )
        bias = None if self.bias is None else self.bias.flatten()
        sites = input._sites if self.use_mm else self.output_sites(input, coordinates)
        out = input._with(features, sites)
        addend = None if residual is None else out._features_of(residual)
        if self.use_mm:
            sums = nn.functional.linear(features, self.kernel.T, bias)
            return out._become(
                sums if epilogue.norm is None else norm_block(sums, None, addend, epilogue)
            )
        weight, pairs = self.kernel.permute(2, 0, 1), self.map_to(input, sites)
        rest: Any = {"inverse": self.is_transpose, "residual": addend, "epilogue": epilogue}
        return out._become(conv_block(features, weight, bias, pairs, **rest))


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """Its outputs are its inputs, rounded down to multiples of the new stride."""


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """Its outputs are the manager's sites of the finer stride, or else all that it reaches."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """Its outputs are all the sites that it reaches."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, dilation
        super().__init__(*sizes, bias, kernel_generator, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(Weighted):
    """Its `kernel` is (taps, C)."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__(kernel_generator, kernel_size, stride, dilation, dimension=dimension)
        self.in_channels = self.out_channels = in_channels
        self.add_parameters((self.kernel_generator.kernel_volume, in_channels), bias)

    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        sites = self.output_sites(input, coords, may_expand=False)
        taps = zip(self.map_to(input, sites)._windows(False).T, self.kernel, strict=True)
        sums: Any = 0 if self.bias is None else self.bias
        for rows, weight in taps:
            neighbours: Tensor = group(input._F, rows)
            sums = sums + neighbours * weight
        return input._with(sums, sites)
