"""Joining tensors, pruning them, reading them at points, and converting them."""

import builtins
from typing import Any

import torch
from torch import Tensor, nn

from vicino._sites import merge_sites
from vicino._voxels import voxel_pool
from vicino.compat._calls import weighted_sums
from vicino.compat.MinkowskiEngine._layers import MinkowskiModuleBase
from vicino.compat.MinkowskiEngine._manager import as_pairs
from vicino.compat.MinkowskiEngine._options import SparseTensorQuantizationMode, check_dimension
from vicino.compat.MinkowskiEngine._rows import Rows, check_kind
from vicino.compat.MinkowskiEngine._tensor import SparseTensor, TensorField, reduced

__all__ = [
    "MinkowskiInterpolation",
    "MinkowskiPruning",
    "MinkowskiStackCat",
    "MinkowskiStackMean",
    "MinkowskiStackSum",
    "MinkowskiStackVar",
    "MinkowskiToDenseTensor",
    "MinkowskiToSparseTensor",
    "MinkowskiUnion",
    "cat",
    "dense_coordinates",
    "mean",
    "sum",
    "to_sparse",
    "to_sparse_all",
    "var",
]


def operands(tensors: Any) -> tuple[Rows, list[Tensor]]:
    """The first, and the features of all. They come as arguments, or as one list."""
    if len(tensors) == 1 and isinstance(tensors[0], (tuple, list)):
        tensors = tensors[0]
    if not tensors:
        raise ValueError("there are no tensors; it needs at least one")
    first = check_kind(tensors[0], Rows, "an operand")
    return first, [first._features_of(one) for one in tensors]


def cat(*sparse_tensors: Any) -> Rows:
    first, features = operands(sparse_tensors)
    return first._with(torch.cat(features, 1))


def sum(*sparse_tensors: Any) -> Rows:
    first, features = operands(sparse_tensors)
    return first._with(builtins.sum(features[1:], features[0]))


def mean(*sparse_tensors: Any) -> Rows:
    first, features = operands(sparse_tensors)
    return first._with(torch.stack(features, 2).mean(2))


def var(*sparse_tensors: Any) -> Rows:
    first, features = operands(sparse_tensors)
    return first._with(torch.stack(features, 2).var(2, correction=0))


class MinkowskiStackCat(nn.Sequential):
    def forward(self, x: Rows) -> Rows:
        return cat([branch(x) for branch in self])


class MinkowskiStackSum(nn.Sequential):
    def forward(self, x: Rows) -> Rows:
        return sum([branch(x) for branch in self])


class MinkowskiStackMean(nn.Sequential):
    def forward(self, x: Rows) -> Rows:
        return mean([branch(x) for branch in self])


class MinkowskiStackVar(nn.Sequential):
    def forward(self, x: Rows) -> Rows:
        return var([branch(x) for branch in self])


class MinkowskiUnion(nn.Module):
    """Adds tensors of one manager, on the union of their sites."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if not inputs:
            raise ValueError("there are no inputs; it needs at least one")
        for one in inputs:
            inputs[0]._check_manager(check_kind(one, SparseTensor, "an input"))
        sites, places = inputs[0]._manager._union([one._sites for one in inputs])
        features = torch.cat([one._F for one in inputs])
        sums = voxel_pool(features, torch.cat(places), sites.cells.shape[0], reduce="sum")
        return inputs[0]._with(sums, sites)


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows where the mask is true, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        source = check_kind(input, SparseTensor)._sites
        if mask.dtype not in {torch.bool, torch.uint8}:
            raise TypeError(f"mask is {mask.dtype}; it must be torch.bool")
        if mask.dim() != 1 or mask.shape[0] != input.shape[0]:
            raise ValueError(f"mask has shape {tuple(mask.shape)}; it must be ({len(input)},)")
        is_kept = mask.to(input.device, torch.bool)[:, None]
        cells, places = merge_sites(torch.where(is_kept, source.cells, -1))  # -1 is padding
        sites = input._manager._add(cells, source.unit, source.key.stride, "pruned")
        first = SparseTensorQuantizationMode.RANDOM_SUBSAMPLE
        return input._with(reduced(input._F, places, cells.shape[0], first, in_order=False), sites)


class MinkowskiInterpolation(MinkowskiModuleBase):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        rows, weights = check_kind(input, SparseTensor)._sites.corners(tfield)
        results: list[Any] = [weighted_sums(input._F, rows, weights)]
        if not self.return_kernel_map and not self.return_weights:
            return results[0]
        sites, corners = as_pairs(rows.flatten())
        if self.return_kernel_map:
            results.append((sites.int(), (corners // 8).int()))
        if self.return_weights:
            results.append(weights.flatten()[corners])
        return tuple(results)


def dense_coordinates(shape: Any) -> Tensor:
    """Those of every cell of a grid (B, C, X, Y, Z)."""
    sides = shape[0], *shape[2:]
    return torch.cartesian_prod(*(torch.arange(side, dtype=torch.int32) for side in sides))


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """The cells that are not all zero. In `format`, such as "BXXXC", C marks the channels' axis."""
    check_dimension(x.dim() - 2, "the number of spatial axes of x")
    format = format or "BCXXX"
    if len(format) != 5 or format.rfind("B") != 0 or format.count("C") != 1:
        raise ValueError(f"format is {format!r}; it must have five letters, B first, and one C")
    rows = x.movedim(format.index("C"), -1)
    is_used = (rows != 0).any(-1)
    return SparseTensor(rows[is_used], is_used.nonzero().int(), device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    if coordinates is None:
        coordinates = dense_coordinates(dense_tensor.shape)
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, coordinates, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """As in MinkowskiEngine, zeros are removed only if `coordinates` is given too."""

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if not isinstance(input, Tensor):
            return check_kind(input, TensorField).sparse()
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Any = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return check_kind(input, SparseTensor).dense(self.shape)[0]
