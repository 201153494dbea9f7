"""The point operators of `pyg_lib.ops`, which PyG calls as `torch.ops.pyg`."""

import warnings
from typing import Any

import torch
from torch import Tensor

from vicino.compat import _edges, torch_cluster
from vicino.compat._coordinates import check_clouds
from vicino.compat._packed import Pair
from vicino.compat.torch_cluster import grid_cluster

__all__ = ["fps", "grid_cluster", "knn", "nearest", "radius"]


def pair_of(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Pair:
    """PyG counts each side's clouds alone, so one may lack empty ones at the end."""
    x, y = (rows[:, None] if rows.dim() == 1 else rows for rows in (x, y))
    check_clouds(2, x=x, y=y)
    of_x, of_y = (
        torch.tensor([0, len(rows)], device=rows.device) if ptr is None else ptr.long()
        for rows, ptr in ((x, ptr_x), (y, ptr_y))
    )
    size = max(len(of_x), len(of_y))
    if size > 2 and (ptr_x is None or ptr_y is None):
        raise ValueError(f"a batch of {size - 1} clouds needs both ptr_x and ptr_y")
    if len(of_x) != len(of_y):
        of_x, of_y = (torch.cat([ptr, ptr[-1:].expand(size - len(ptr))]) for ptr in (of_x, of_y))
    return Pair(x, y, of_x, of_y)


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    return torch_cluster.fps(src, None, ratio, random_start, ptr=ptr)


def knn(
    x: Tensor,
    y: Tensor,
    k: int = 1,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    if x.numel() == 0 or y.numel() == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    return _edges.to_nearest(pair_of(x, y, ptr_x, ptr_y), k, cosine)


def radius(
    x: Tensor,
    y: Tensor,
    r: float = 1.0,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    if x.numel() == 0 or y.numel() == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    return _edges.in_balls(pair_of(x, y, ptr_x, ptr_y), r, max_num_neighbors, ignore_same_index)


def nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    return _edges.nearest_rows(pair_of(x, y, ptr_x, ptr_y).swapped())


def pointers_first(function: Any, default: float) -> Any:
    """The operators take the pointers before k or r. torch leaves trailing defaults out."""

    def call(
        x: Tensor, y: Tensor, ptr_x: Any = None, ptr_y: Any = None, size: Any = default, *rest: Any
    ) -> Any:
        return function(x, y, size, ptr_x, ptr_y, *rest)

    return call


SEARCH = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"
OPERATORS = {
    "fps": (fps, "Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True"),
    "knn": (pointers_first(knn, 1), f"{SEARCH}, int k=1, bool cosine=False, int num_workers=1"),
    "radius": (
        pointers_first(radius, 1.0),
        f"{SEARCH}, float r=1.0, int max_num_neighbors=32, int num_workers=1, "
        "bool ignore_same_index=False",
    ),
    "nearest": (nearest, SEARCH),
    "grid_cluster": (grid_cluster, "Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None"),
}


def register() -> Any:
    """Over the real library's kernels, if it is loaded. They last as long as the result."""
    library: Any = torch.library.Library("pyg", "FRAGMENT")  # type: ignore[no-untyped-call]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, (function, arguments) in OPERATORS.items():
            if not hasattr(torch.ops.pyg, name):
                library.define(f"{name}({arguments}) -> Tensor")
            for device in ("CPU", "CUDA"):
                library.impl(name, function, device)
    return library


LIBRARY = register()
