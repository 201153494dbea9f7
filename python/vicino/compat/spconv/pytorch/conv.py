"""`spconv.pytorch.conv`."""

import math
from typing import Any

import torch
from torch import nn

from vicino._rows import is_altered, is_plain
from vicino._sparse_block import Epilogue, conv_block
from vicino.compat.spconv.pytorch._window import Windowed, per_axis
from vicino.compat.spconv.pytorch.core import SparseConvTensor
from vicino.compat.spconv.pytorch.modules import normalized

__all__ = [
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


class SparseConvolution(Windowed):
    """Its weight is (F, *kernel, C). Sums are always in float32, whatever `fp32_accum` says."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        *,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        records = record_voxel_count and not subm and not inverse
        super().__init__(ndim, (kernel_size, stride, padding, dilation), indice_key, records, name)
        self.output_padding = per_axis(output_padding, ndim, "output_padding")
        if groups != 1 or any(self.output_padding):
            raise NotImplementedError("Vicino's spconv takes no groups and no output_padding")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.algo, self.fp32_accum = algo, fp32_accum
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        shape = out_channels, *self.kernel_size, in_channels
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(self.weight.new_empty(out_channels)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_channels * math.prod(self.kernel_size)) ** -0.5
        for values in self.parameters(recurse=False):
            nn.init.uniform_(values, -bound, bound)

    def forward(
        self, input: SparseConvTensor, add_input: SparseConvTensor | None = None
    ) -> SparseConvTensor:
        return self._convolve(input, add_input, Epilogue())

    def _with_epilogue(self, x: SparseConvTensor, epilogue: Epilogue) -> SparseConvTensor | None:
        if not is_plain(self, SparseConvolution) or is_altered(self):
            return None
        return self._convolve(x, None, epilogue)

    def _convolve(
        self, x: SparseConvTensor, addend: SparseConvTensor | None, epilogue: Epilogue
    ) -> SparseConvTensor:
        weight: torch.Tensor = self.weight
        if self.conv1x1:
            # spconv reads this weight's memory as (C, F), and checkpoints depend on that.
            weight = weight.reshape(self.in_channels, self.out_channels).T
            if self.subm or not any(self.padding):
                out = x.replace_feature(nn.functional.linear(x.features, weight, self.bias))
                out = out if addend is None else out + addend
                return out if epilogue.norm is None else normalized(out, epilogue)
        pairs, out = self.follow(x)
        out.features = conv_block(
            x.features,
            weight,
            self.bias,
            pairs.map,
            inverse=pairs.transposed != self.inverse,
            residual=None if addend is None else addend.features,
            epilogue=epilogue,
        )
        if self.subm and pairs.map.is_distinct:  # as this call may have just learned
            out.distinct_indices = pairs.out_indices
        return out

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return (
            f"{sizes}, stride={self.stride}, padding={self.padding}, bias={self.bias is not None}"
        )


class Forward(SparseConvolution):
    """Its subclasses set the axes and the kind."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        sizes = self.ndim, in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        kind = self.subm, 0, self.transposed, False
        super().__init__(*sizes, bias, *kind, indice_key, algo, fp32_accum, **options)


class Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        indice_key: Any,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        **options: Any,
    ) -> None:
        options |= {"bias": bias, "indice_key": indice_key, "algo": algo, "fp32_accum": fp32_accum}
        super().__init__(self.ndim, in_channels, out_channels, kernel_size, inverse=True, **options)


class SparseConv2d(Forward):
    ndim = 2


class SparseConv3d(Forward):
    ndim = 3


class SparseConv4d(Forward):
    ndim = 4


class SubMConv2d(Forward):
    ndim, subm = 2, True


class SubMConv3d(Forward):
    ndim, subm = 3, True


class SubMConv4d(Forward):
    ndim, subm = 4, True


class SparseConvTranspose2d(Forward):
    ndim, transposed = 2, True


class SparseConvTranspose3d(Forward):
    ndim, transposed = 3, True


class SparseInverseConv2d(Inverse):
    ndim = 2


class SparseInverseConv3d(Inverse):
    ndim = 3
