"""What convolution and pooling layers share: a window, and the maps kept under `indice_key`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino._voxels import SparseMap
from vicino._watch import operators
from vicino.compat.spconv.pytorch.core import SparseConvTensor
from vicino.compat.spconv.pytorch.modules import SparseModule

MOST_SITES = "max_num_voxels_during_training"  # a buffer in checkpoints


class Pairs(NamedTuple):
    """An entry of `indice_dict`, with spconv's names."""

    map: Any  # a SparseMap, or None in the result of an optimized model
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

    def relinked(self) -> "Pairs":
        """With its map."""
        lacking = 3 - len(self.ksize)
        ones = [1] * lacking
        window = [
            self.ksize + ones,
            self.stride + ones,
            self.padding + [0] * lacking,
            self.dilation + ones,
        ]
        sides = [(self.indices, self.spatial_shape), (self.out_indices, self.out_spatial_shape)]
        (inputs, shape), (outputs, _) = sides[:: -1 if self.transposed else 1]
        inputs, outputs = (pad(sites, (0, lacking)) for sites in (inputs, outputs))
        made = SparseMap.__new__(SparseMap)
        made._link(inputs, None if self.is_subm else outputs, **named(window), shape=shape + ones)
        return self._replace(map=made)


class TransposedMap(SparseMap):
    """From all the sites that the given ones would read, which are its `sites`, to those."""

    def __init__(self, sites: Tensor, window: list[list[int]], shape: list[int]) -> None:
        self.sites, self._needed = operators(sites).window_sites(
            sites, **named(window), shape=shape, backwards=True
        )
        sides = zip(shape, *window, strict=True)
        self.shape = tuple((n - 1) * s - 2 * p + d * (k - 1) + 1 for n, k, s, p, d in sides)
        self._link(self.sites, sites, **named(window), shape=list(self.shape))


def named(window: list[list[int]]) -> Any:
    return dict(zip(("kernel", "stride", "padding", "dilation"), window, strict=True))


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
        lacking = 3 - self.ndim
        ones = [1] * lacking
        sites = pad(x.indices, (0, lacking)) if lacking else x.indices
        kernel, dilation, shape = (
            self.kernel_size + ones,
            self.dilation + ones,
            x.spatial_shape + ones,
        )
        stride, padding = self.stride + ones, self.padding + [0] * lacking
        options: dict[str, Any] = {"stride": stride, "padding": padding}
        if self.transposed:
            made: SparseMap = TransposedMap(sites, [kernel, stride, padding, dilation], shape)
        else:
            options = {"submanifold": True} if self.subm else options
            made = SparseMap(sites, kernel, dilation=dilation, shape=shape, **options)
        found = x.indices if self.subm else made.sites[:, : 1 + self.ndim].contiguous()
        if self.record_voxel_count:
            getattr(self, MOST_SITES).clamp_(min=len(found))
        shapes = x.spatial_shape, list(made.shape or ())[: self.ndim]
        window = self.kernel_size, self.dilation
        steps = ([1] * self.ndim, [0] * self.ndim) if self.subm else (self.stride, self.padding)
        return Pairs(made, x.indices, found, *shapes, *window, self.subm, self.transposed, *steps)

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
            if pairs.map is None:
                pairs = out.indice_dict[self.indice_key] = pairs.relinked()
        elif self.inverse:
            raise ValueError(f"indice_key is {self.indice_key!r}, which no earlier layer has used")
        else:
            pairs = self.new_pairs(x)
            if self.indice_key is not None:
                out.indice_dict[self.indice_key] = pairs
        if self.inverse:
            out.indices, out.spatial_shape = pairs.indices, pairs.spatial_shape
        else:
            out.indices, out.spatial_shape = pairs.out_indices, pairs.out_spatial_shape
        return pairs, out
