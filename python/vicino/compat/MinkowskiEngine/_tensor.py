"""`SparseTensor`, at distinct integer coordinates, and `TensorField`, at any points."""

import itertools
from typing import Any

import torch
from torch import Tensor

from vicino._points import group
from vicino._voxels import to_dense, voxel_pool
from vicino._watch import in_torch, is_traced
from vicino.compat._calls import weighted_sums
from vicino.compat.MinkowskiEngine._manager import (
    CoordinateManager,
    first_rows,
    manager_for_new_tensor,
)
from vicino.compat.MinkowskiEngine._options import SparseTensorQuantizationMode as Mode
from vicino.compat.MinkowskiEngine._options import lacks, per_axis
from vicino.compat.MinkowskiEngine._rows import Operation, Rows, check_kind, on_device
from vicino.compat.MinkowskiEngine._sites import ONES, CoordinateMapKey, Sites

__all__ = ["SparseTensor", "TensorField"]

REDUCTIONS = {"UNWEIGHTED_AVERAGE": "mean", "UNWEIGHTED_SUM": "sum", "MAX_POOL": "max"}


def reduced(features: Tensor, places: Tensor, count: int, mode: Mode, in_order: bool = True) -> Any:
    """The rows of each place, as one. Subsampling keeps the first.

    Places that are `in_order` are numbered as they first come, and so may be just the rows.
    """
    if not isinstance(mode, Mode) or mode is Mode.SPLAT_LINEAR_INTERPOLATION:
        raise ValueError(
            f"quantization_mode is {mode!r}; it must be a SparseTensorQuantizationMode that "
            "reduces a cell's rows. To splat, call TensorField.splat()"
        )
    if in_order and not is_traced(features, places) and count == features.shape[0]:
        return features
    if mode.name in REDUCTIONS:
        return voxel_pool(features, places, count, reduce=REDUCTIONS[mode.name])
    if not features.is_floating_point():
        return features[first_rows(places, count)]
    return voxel_pool(features, places, count, reduce="sum", max_points=1)


class SparseTensor(Rows):
    """Features (N, C) at coordinates (N, 4): batch, x, y and z, in the finest cells."""

    _places: Tensor | None = None  # of the rows that it was made from

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key, manager = coordinate_map_key, coordinate_manager
        features, coordinates = on_device(features, coordinates, key, manager, device)
        manager = manager_for_new_tensor() if manager is None else manager
        if coordinates is None:
            sites = manager._sites_of(key)
        else:
            sites, places = manager._insert(coordinates, per_axis(tensor_stride, "tensor_stride"))
            features = reduced(features, places, sites.cells.shape[0], quantization_mode)
            self._places = places
        self._hold(features, sites, manager, quantization_mode)
        if requires_grad is not None:
            features.requires_grad_(requires_grad)

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self._sites.key

    def _given_places(self) -> Tensor:
        if self._places is None:
            raise ValueError("this SparseTensor was not made from coordinates, so it maps to none")
        return self._places

    @property
    def inverse_mapping(self) -> Tensor:
        return self._given_places().long()

    @property
    def unique_index(self) -> Tensor:
        return first_rows(self._given_places(), self._F.shape[0])

    def _combine(self, other: Any, operation: Operation) -> "SparseTensor":
        """On the union of the sites. One that only the first has keeps its value, even in `*`."""
        if not isinstance(other, SparseTensor) or other._sites is self._sites:
            return super()._combine(other, operation)
        self._check_manager(other)
        sites, (first, second) = self._manager._union([self._sites, other._sites])
        rows, spread = second.long(), self._F.new_zeros(sites.cells.shape[0], self._F.shape[1])
        spread = spread.index_copy(0, first.long(), self._F)
        values = operation(spread.index_select(0, rows), other._F)
        return self._with(spread.to(values.dtype).index_copy(0, rows, values), sites)

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        return weighted_sums(self._F, *self._sites.corners(query_coordinates))

    def interpolate(self, X: "TensorField") -> "TensorField":
        return X._with(self.features_at_coordinates(check_kind(X, TensorField, "X").coordinates))

    def slice(self, X: Rows) -> "TensorField":
        """For each row that `X` was made from, the features of the cell that holds it."""
        self._check_manager(check_kind(X, Rows, "X"))
        if isinstance(X, TensorField):
            return X._with(group(self._F, self._manager._rows_in(self._sites, X._sites)))
        places = check_kind(X, SparseTensor, "X")._given_places()
        features, points = (group(one, places) for one in (X._features_of(self), X.coordinates))
        return TensorField(features, points, coordinate_manager=self._manager)

    def cat_slice(self, X: "TensorField") -> "TensorField":
        return X._with(torch.cat([self.slice(check_kind(X, TensorField, "X"))._F, X._F], 1))

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The grid (B, C, X, Y, Z), the least coordinates and the tensor stride.

        The grid starts at `min_coordinate`, or without it at 0.
        """
        stride = torch.tensor(self.tensor_stride, dtype=torch.int32, device="cpu")
        batch, cells = self.coordinates[:, :1], self.coordinates[:, 1:]
        if min_coordinate is None:
            least = cells.amin(0, keepdim=True) if len(self) else cells.new_zeros(3)
            if (least < 0).any():
                raise ValueError(f"the least coordinates are {least.tolist()}; give min_coordinate")
        else:
            least = torch.as_tensor(min_coordinate).to(cells).expand(1, 3)
            if (least.cpu() % stride).any():
                raise ValueError(
                    f"min_coordinate is {least[0].tolist()}; it must be a multiple of the tensor "
                    f"stride, {self.tensor_stride}"
                )
            cells = cells - least
        sites = torch.cat([batch, cells // stride.to(cells) if contract_stride else cells], 1)
        if shape is not None:
            clouds, sides = shape[0], list(shape[2:])
        elif len(self):
            clouds, *sides = (sites.amax(0) + 1).tolist()
        else:
            raise ValueError("this SparseTensor is empty, so dense() needs a shape")
        return to_dense(self._F, sites, sides, clouds), least, stride

    def sparse(self, *_: Any, **__: Any) -> None:
        lacks("SparseTensor.sparse(); give C and F to torch.sparse_coo_tensor")


class TensorField(Rows):
    """Features (N, C) at points (N, 4), of which several may share a cell."""

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key, manager = coordinate_field_map_key, coordinate_manager
        features, coordinates = on_device(features, coordinates, key, manager, device)
        manager = manager_for_new_tensor() if manager is None else manager
        if coordinates is None:
            field = manager._sites_of(key)
        else:
            field = manager._insert_field(coordinates, per_axis(tensor_stride, "tensor_stride"))
        self._hold(features, field, manager, quantization_mode)
        self._C = coordinates
        if requires_grad is not None:
            features.requires_grad_(requires_grad)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self._sites.key

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        manager = self._manager
        if coordinate_map_key is None:
            sites = manager._floored(self._sites, per_axis(tensor_stride, "tensor_stride"), "")
        else:
            sites = manager._sites_of(coordinate_map_key)
        features = reduced(
            self._F,
            manager._rows_in(sites, self._sites),
            sites.cells.shape[0],
            self.quantization_mode if quantization_mode is None else quantization_mode,
            in_order=coordinate_map_key is None,
        )
        return on_sites(features, sites, manager)

    def splat(self) -> SparseTensor:
        """Each point adds its features to the eight sites around it, with trilinear weights."""
        cells = self._sites.cells
        steps = cells.new_tensor([[0, *step] for step in itertools.product((0, 1), repeat=3)])
        corners = Sites(self._sites.key, (cells[:, None] + steps).flatten(0, 1), ONES)
        sites, _ = self._manager._insert(corners.coordinates(), ONES)
        rows, weights = sites.corners(self.coordinates)
        shape = [sites.cells.shape[0], self._F.shape[1]]
        sums = in_torch().group_backward(self._F, rows, weights=weights, shape=shape)
        return on_sites(sums, sites, self._manager)

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        sites = self._manager._sites_of(sparse_tensor_map_key)
        return self._manager._rows_in(sites, self._sites).long()


def on_sites(features: Tensor, sites: Sites, manager: CoordinateManager) -> SparseTensor:
    tensor = object.__new__(SparseTensor)
    tensor._hold(features, sites, manager, Mode.RANDOM_SUBSAMPLE)
    return tensor
