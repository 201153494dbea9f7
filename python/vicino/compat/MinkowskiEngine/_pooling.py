"""Pooling over windows and over whole clouds, and broadcasting back from those."""

from typing import Any

import torch
from torch import Tensor

from vicino._points import group
from vicino._voxels import voxel_pool
from vicino._watch import operators
from vicino.compat.MinkowskiEngine._layers import MinkowskiModuleBase
from vicino.compat.MinkowskiEngine._options import PoolingMode, lacks
from vicino.compat.MinkowskiEngine._rows import Rows, check_kind
from vicino.compat.MinkowskiEngine._tensor import SparseTensor, on_sites
from vicino.compat.MinkowskiEngine._window import KernelGenerator
from vicino.compat.MinkowskiEngine._windowed import Windowed

__all__ = [
    "MinkowskiAvgPooling",
    "MinkowskiBroadcast",
    "MinkowskiBroadcastAddition",
    "MinkowskiBroadcastConcatenation",
    "MinkowskiBroadcastMultiplication",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalSumPooling",
    "MinkowskiMaxPooling",
    "MinkowskiPoolingTranspose",
    "MinkowskiSumPooling",
]


class Pooling(Windowed):
    """Of the sites that a window holds. A kernel that equals the stride is never centred."""

    reduce: str

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_generator, kernel_size, stride, dilation, dimension=dimension)

    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        sites = self.output_sites(input, coordinates, may_expand=False)
        features, manager = input._F, input._manager
        if self.kernel_generator.kernel_size != self.kernel_generator.kernel_stride:
            windows = self.map_to(input, sites)._windows(self.is_transpose)
            pool = operators(features, windows).member_pool
            pooled = pool(features, windows, reduce=self.reduce, has_gaps=True)[0]
        elif self.is_transpose:
            pooled = group(features, manager._rows_in(input._sites, sites))
        else:
            parents = manager._rows_in(sites, input._sites)
            pooled = voxel_pool(features, parents, sites.cells.shape[0], reduce=self.reduce)
        return input._with(pooled, sites)


class MinkowskiAvgPooling(Pooling):
    reduce = "mean"


class MinkowskiMaxPooling(Pooling):
    reduce = "max"


class MinkowskiSumPooling(Pooling):
    reduce = "sum"


class MinkowskiPoolingTranspose(Pooling):
    """It adds, as MinkowskiEngine's code does, although that package's manual says it averages."""

    is_transpose, reduce = True, "sum"

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        if kernel_generator is None:
            self.kernel_generator.expand_coordinates = expand_coordinates


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A row for each batch index that the manager was given, in rising order."""

    default = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = PoolingMode(mode or self.default)
        reduction = self.pooling_mode.name.split("_")[1]
        self.reduce = {"SUM": "sum", "AVG": "mean", "MAX": "max"}[reduction]

    def forward(self, input: Rows, coordinates: Any = None) -> SparseTensor:
        if coordinates is not None:
            lacks("global pooling to given coordinates")
        manager = check_kind(input, Rows)._manager
        clouds = manager._clouds()
        parents = manager._rows_in(clouds, input._sites)
        pooled = voxel_pool(input._F, parents, clouds.cells.shape[0], reduce=self.reduce)
        return on_sites(pooled, clouds, manager)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    default = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    default = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each site its cloud's row of a global pooling's result."""

    def combine(self, _features: Tensor, of_clouds: Tensor) -> Tensor:
        return of_clouds

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        clouds = check_kind(input_glob, SparseTensor, "input_glob")._sites
        check_kind(input, SparseTensor)._check_manager(input_glob)
        if any(clouds.key.stride):
            raise ValueError(
                f"input_glob has the tensor stride {input_glob.tensor_stride}; it must have the "
                "coordinates of a global pooling"
            )
        rows = input._manager._rows_in(clouds, input._sites)
        return input._with(self.combine(input._F, group(input_glob._F, rows)))


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    def combine(self, features: Tensor, of_clouds: Tensor) -> Tensor:
        return features + of_clouds


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    def combine(self, features: Tensor, of_clouds: Tensor) -> Tensor:
        return features * of_clouds


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def combine(self, features: Tensor, of_clouds: Tensor) -> Tensor:
        return torch.cat([features, of_clouds], 1)
