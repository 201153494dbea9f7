"""What convolution and pooling layers share: a window, and the maps kept under `indice_key`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _private
from vicino.compat.spconv.pytorch._map import LayerMap, Window
from vicino.compat.spconv.pytorch.core import SparseConvTensor
from vicino.compat.spconv.pytorch.modules import SparseModule

MOST_SITES = "max_num_voxels_during_training"  # a buffer in checkpoints


class Pairs(NamedTuple):
    """An entry of `indice_dict`, with spconv's names."""

    map: LayerMap
    indices: Tensor
    out_indices: Tensor
    spatial_shape: list[int]
    out_spatial_shape: list[int]
    ksize: list[int]
    dilation: list[int]
    is_subm: bool
    transposed: bool
    stride: list[int]
    padding: list[int]


def per_axis(value: Any, ndim: int, name: str) -> list[int]:
    values = [int(one) for one in torch.as_tensor(value, device="cpu").flatten()]
    if len(values) not in {1, ndim}:
        raise ValueError(f"{name} is {value!r}; it must be one integer or {ndim}")
    return values if len(values) == ndim else values * ndim


class Windowed(SparseModule):
    subm = transposed = inverse = False

    def __init__(self, ndim: int, window: Any, indice_key: Any, records: bool, name: Any) -> None:
        super().__init__(name)
        if not 1 <= ndim <= 3:
            raise NotImplementedError(f"Vicino's spconv has 1 to 3 axes, and not {ndim}")
        self.ndim, self.indice_key, self.record_voxel_count = ndim, indice_key, records
        names = "kernel_size", "stride", "padding", "dilation"
        self.kernel_size, self.stride, self.padding, self.dilation = (
            per_axis(value, ndim, name) for value, name in zip(window, names, strict=True)
        )
        if records:
            self.register_buffer(MOST_SITES, torch.zeros(1, dtype=torch.int32))

    def new_pairs(self, x: SparseConvTensor) -> Pairs:
        if len(x.spatial_shape) != self.ndim:
            raise ValueError(f"spatial_shape is {x.spatial_shape}; this layer has {self.ndim} axes")
        stride, padding = (
            ([1] * self.ndim, [0] * self.ndim) if self.subm else (self.stride, self.padding)
        )
        window = Window(
            self.kernel_size, stride, padding, self.dilation, self.subm, self.transposed
        )
        found, shape = window.output_of(x.indices, x.spatial_shape)
        # torch's norm refuses to train on one row, and a trace must know that it has more.
        if self.training and torch.compiler.is_dynamo_compiling():
            _private.assume_if_unknown(found.shape[0] > 1)
        if self.record_voxel_count:
            getattr(self, MOST_SITES).clamp_(min=found.shape[0])
        # Only a gradient gains from distinct sites. A map that assumes them still checks them.
        distinct = x.distinct_indices is x.indices and torch.is_grad_enabled()
        made = LayerMap(window, x.indices, found, distinct)
        return Pairs(made, x.indices, found, x.spatial_shape, shape, **window._asdict())

    def check_reuse(self, pairs: Pairs, x: SparseConvTensor) -> None:
        start = f"indice_key {self.indice_key!r} is that of a layer with"
        if not (self.subm or self.inverse) or pairs.is_subm != self.subm:
            raise ValueError(
                f"{start} other sites. Submanifold layers may share a key, and an inverse layer "
                "takes that of a strided one"
            )
        comparisons = [
            ("kernel", pairs.ksize, self.kernel_size),
            ("dilation", pairs.dilation, self.dilation if self.subm else pairs.dilation),
            ("an output of shape", pairs.out_spatial_shape, x.spatial_shape),
            ("an output of length", pairs.out_indices.shape[0], x.indices.shape[0]),
        ]
        for name, theirs, ours in comparisons:
            if theirs != ours:
                raise ValueError(f"{start} {name} {theirs}; this one needs {ours}")

    def follow(self, x: SparseConvTensor) -> tuple[Pairs, SparseConvTensor]:
        """This layer's map, and its result but for the features."""
        out = x.shadow_copy()
        out.indice_dict = dict(x.indice_dict)
        if (pairs := x.find_indice_pair(self.indice_key)) is not None:
            self.check_reuse(pairs, x)
        elif self.inverse:
            raise ValueError(f"indice_key is {self.indice_key!r}, which no earlier layer has used")
        else:
            pairs = self.new_pairs(x)
            if self.indice_key is not None:
                out.indice_dict[self.indice_key] = pairs
        if self.inverse:
            out.indices, out.spatial_shape = pairs.indices, pairs.spatial_shape
            out.distinct_indices = pairs.indices if pairs.map.is_distinct else None
        else:
            out.indices, out.spatial_shape = pairs.out_indices, pairs.out_spatial_shape
            if not self.subm or pairs.map.is_distinct:
                out.distinct_indices = pairs.out_indices
        return pairs, out
