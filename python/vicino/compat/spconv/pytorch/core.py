"""`spconv.pytorch.core`."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from vicino._watch import operators
from vicino.compat.spconv.pytorch._map import in_three_axes

__all__ = ["SparseConvTensor"]

FIELDS = (
    *("features", "indices", "spatial_shape", "batch_size", "grid", "voxel_num"),
    *("indice_dict", "benchmark", "distinct_indices"),
)


class SparseConvTensor:
    """Features (V, C) at int32 indices (V, 1 + axes), with the maps that layers have left on it."""

    distinct_indices: Tensor | None = None  # `indices`, if a layer knows that none repeats

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[int],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        self.features, self.indices = features, indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        if features.dim() != 2 or indices.shape[1:] != (1 + len(self.spatial_shape),):
            raise ValueError(
                f"features has shape {tuple(features.shape)}, and indices {tuple(indices.shape)}; "
                f"they must be (V, C) and (V, {1 + len(self.spatial_shape)})"
            )
        if indices.dtype != torch.int32:
            raise TypeError(f"indices is {indices.dtype}; it must be torch.int32")
        self.batch_size, self.grid, self.voxel_num = batch_size, grid, voxel_num
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.benchmark = benchmark

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """`x` has its channels last."""
        used = (x != 0).any(-1)
        return cls(x[used], used.nonzero().int(), x.shape[1:-1], x.shape[0])

    def shadow_copy(self) -> "SparseConvTensor":
        other = object.__new__(type(self))
        for name in FIELDS:  # Dynamo can trace neither `copy.copy` nor `__dict__`
            setattr(other, name, getattr(self, name))
        return other

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        other = self.shadow_copy()
        other.features = feature
        return other

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        parts = self.features[valid_indices], self.indices[valid_indices]
        return SparseConvTensor(*parts, self.spatial_shape, self.batch_size)

    def find_indice_pair(self, key: Any) -> Any:
        return None if key is None else self.indice_dict.get(key)

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def dense(self, channels_first: bool = True) -> Tensor:
        """A cell gets its first row. A site outside the shape raises `ValueError`."""
        features, cells = self.features, self.spatial_shape
        if len(cells) > 3:
            raise NotImplementedError(f"Vicino's spconv has 1 to 3 axes, and not {len(cells)}")
        grid, _ = operators(features).to_dense(
            features if features.is_floating_point() else features.long(),
            in_three_axes(self.indices.to(features.device, torch.int32)),
            shape=[*cells, *[1] * (3 - len(cells))],
            batch_size=self.batch_size,
            channels_first=bool(channels_first),
        )
        dense: Tensor = grid.unflatten(2 if channels_first else 1, cells).to(features.dtype)
        return dense

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        addend = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + addend)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"
