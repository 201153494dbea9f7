"""Exact, fast neighbourhood kernels for 3D perception, on NumPy arrays and torch tensors."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from vicino import _core
from vicino._attention import attention, curve_order
from vicino._boxes import box_iou, cluster, nms, points_in_boxes
from vicino._configs import ConvConfig, TileConfig
from vicino._conv import conv2d, conv_configs, conv_transpose2d, tune_conv2d
from vicino._export import export
from vicino._export.network import Network, load
from vicino._index import PointIndex
from vicino._kernel import Kernel
from vicino._lift import lift
from vicino._optimize import optimize
from vicino._points import (
    ball_pool,
    ball_query,
    chamfer,
    farthest_points,
    group,
    interpolate,
    knn,
    normals,
    radius_search,
)
from vicino._sites import interpolate_voxels, merge_sites
from vicino._sparse_map import SparseMap
from vicino._synchronize import synchronize
from vicino._voxels import (
    sparse_conv,
    to_dense,
    tune_sparse_conv,
    voxel_members,
    voxel_pool,
    voxelize,
)
from vicino._with_torch import register_with_torch

__all__ = [
    "ConvConfig",
    "Kernel",
    "Network",
    "PointIndex",
    "SparseMap",
    "TileConfig",
    "attention",
    "ball_pool",
    "ball_query",
    "box_iou",
    "chamfer",
    "cluster",
    "conv2d",
    "conv_configs",
    "conv_transpose2d",
    "curve_order",
    "export",
    "farthest_points",
    "group",
    "interpolate",
    "interpolate_voxels",
    "knn",
    "lift",
    "load",
    "merge_sites",
    "nms",
    "normals",
    "optimize",
    "points_in_boxes",
    "radius_search",
    "sparse_conv",
    "synchronize",
    "to_dense",
    "tune_conv2d",
    "tune_sparse_conv",
    "voxel_members",
    "voxel_pool",
    "voxelize",
]
__version__ = _core.version

# NVRTC may come from a wheel. The current folder is no place to load a library from.
_core.set_package_folders([Path(folder) for folder in sys.path if Path(folder).is_absolute()])
register_with_torch()


def __getattr__(name: str) -> ModuleType:
    """Import a submodule, and what it depends on, only when it is used."""
    if name in {"compat", "io", "nn", "survey"}:
        return importlib.import_module(f"vicino.{name}")
    raise AttributeError(f"module 'vicino' has no attribute {name!r}")
