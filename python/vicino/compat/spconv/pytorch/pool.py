"""`spconv.pytorch.pool`."""

from typing import Any

from vicino._voxels import voxel_pool
from vicino._watch import operators
from vicino.compat.spconv.pytorch._window import Windowed
from vicino.compat.spconv.pytorch.core import SparseConvTensor
from vicino.compat.spconv.pytorch.modules import SparseModule

__all__ = [
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
]


class Pool(Windowed):
    """Of the sites that a window holds. Its subclasses set the axes and the reduction."""

    reduce: str

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        indice_key: Any = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(self.ndim, window, indice_key, record_voxel_count, name)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        pairs, out = self.follow(input)
        windows = pairs.map._windows(False)
        out.features = operators(input.features).member_pool(
            input.features, windows, reduce=self.reduce, has_gaps=True
        )[0]
        return out


class SparseMaxPool2d(Pool):
    ndim, reduce = 2, "max"


class SparseMaxPool3d(Pool):
    ndim, reduce = 3, "max"


class SparseAvgPool2d(Pool):
    ndim, reduce = 2, "mean"


class SparseAvgPool3d(Pool):
    ndim, reduce = 3, "mean"


class SparseGlobalMaxPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> Any:
        return voxel_pool(input.features, input.indices[:, 0], input.batch_size, reduce="max")


class SparseGlobalAvgPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> Any:
        return voxel_pool(input.features, input.indices[:, 0], input.batch_size)
