"""The enumerations, and the checks of arguments that all parts share."""

from enum import Enum
from typing import Any, NoReturn

import torch

from vicino._sparse_map import three

__all__ = [
    "ConvolutionMode",
    "CoordinateMapType",
    "GPUMemoryAllocatorType",
    "MinkowskiAlgorithm",
    "PoolingMode",
    "RegionType",
    "SparseTensorOperationMode",
    "SparseTensorQuantizationMode",
    "is_cuda_available",
]

Axes = tuple[int, ...]  # a number for each of x, y and z


class RegionType(Enum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorOperationMode(Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(Enum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class PoolingMode(Enum):
    """The second word is the reduction. The last one names an algorithm, and changes nothing."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


# These four choose among MinkowskiEngine's own algorithms, and change nothing.


class ConvolutionMode(Enum):
    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class CoordinateMapType(Enum):
    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(Enum):
    PYTORCH = 0
    CUDA = 1


class MinkowskiAlgorithm(Enum):
    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


def is_cuda_available() -> bool:
    return torch.cuda.is_available()


def lacks(what: str) -> NoReturn:
    raise NotImplementedError(f"Vicino's MinkowskiEngine lacks {what}")


def check_dimension(dimension: Any, name: str = "dimension") -> None:
    if dimension is None or dimension < 1:
        raise ValueError(f"{name} is {dimension}; it must be 3, the number of spatial axes")
    if dimension != 3:
        lacks(f"other dimensions than 3, and {name} is {dimension}")


def per_axis(value: Any, name: str) -> Axes:
    sides = tuple(three(value, name))
    if min(sides) < 1:
        raise ValueError(f"{name} is {value!r}; it must be 1 or more on each axis")
    return sides
