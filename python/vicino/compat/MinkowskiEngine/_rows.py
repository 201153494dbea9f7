"""What `SparseTensor` and `TensorField` share: a row of features for each coordinate of a set."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from vicino.compat.MinkowskiEngine._manager import CoordinateManager
from vicino.compat.MinkowskiEngine._options import SparseTensorQuantizationMode
from vicino.compat.MinkowskiEngine._sites import CoordinateMapKey, Sites, check_coordinates

Same = TypeVar("Same", bound="Rows")
Operation = Callable[[Any, Any], Any]


def check_kind(value: Any, kind: type[Same], name: str = "input") -> Same:
    if not isinstance(value, kind):
        needed = "SparseTensor or a TensorField" if kind is Rows else kind.__name__
        raise TypeError(f"{name} is of type {type(value).__name__}; it must be a {needed}")
    return value


def on_device(features: Any, coordinates: Any, key: Any, manager: Any, device: Any) -> Any:
    """Checks a constructor's arguments, and returns its features and coordinates."""
    if not isinstance(features, Tensor):
        raise TypeError(f"features is of type {type(features).__name__}; it must be a tensor")
    if features.dim() != 2:
        raise ValueError(f"features has shape {tuple(features.shape)}; it must be (N, C)")
    if (coordinates is None) == (key is None) or (key is not None and manager is None):
        raise ValueError("give either coordinates, or a key together with its coordinate_manager")
    if coordinates is None:
        return features.to(device), None
    check_coordinates(coordinates)
    if features.shape[0] != coordinates.shape[0]:
        raise ValueError(
            f"features has {features.shape[0]} rows, and coordinates {coordinates.shape[0]}; "
            "they must be equal"
        )
    if device is None and features.device != coordinates.device:
        raise ValueError(
            f"features is on {features.device}, and coordinates on {coordinates.device}; "
            "move them to one device, or pass device"
        )
    return features.to(device), coordinates.to(device)


class Rows:
    """As in MinkowskiEngine, `float`, `double`, `detach` and `+=` change it in place."""

    D = dimension = 3

    _F: Tensor
    _C: Tensor | None
    _sites: Sites
    _manager: CoordinateManager
    quantization_mode: SparseTensorQuantizationMode

    def _hold(self, features: Tensor, sites: Sites, manager: CoordinateManager, mode: Any) -> None:
        self._F, self._C, self._sites, self._manager = features, None, sites, manager
        self.quantization_mode = mode

    def _with(self: Same, features: Tensor, sites: Sites | None = None) -> Same:
        """Other features, at the same coordinates or at others of the same manager."""
        other = object.__new__(type(self))
        sites = self._sites if sites is None else sites
        other._hold(features, sites, self._manager, self.quantization_mode)
        return other

    @property
    def features(self) -> Tensor:
        return self._F

    @property
    def coordinates(self) -> Tensor:
        if self._C is None:
            self._C = self._sites.coordinates()
        return self._C

    F, C = features, coordinates

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self._sites.key

    @property
    def tensor_stride(self) -> list[int]:
        return list(self._sites.key.stride)

    # By cloud.

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        return self._manager._rows_of_clouds(self._sites)

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        return [self.coordinates[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_features(self) -> list[Tensor]:
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> Tensor:
        return self.coordinates[self.decomposition_permutations[batch_index], 1:]

    def features_at(self, batch_index: int) -> Tensor:
        return self._F[self.decomposition_permutations[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    # Those of its features.

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self._F.requires_grad_(requires_grad)

    def size(self) -> torch.Size:
        return self._F.shape

    def get_device(self) -> int:
        return self._F.get_device()

    def __len__(self) -> int:
        return self._F.shape[0]

    def _become(self: Same, features: Tensor) -> Same:
        self._F = features
        return self

    def float(self: Same) -> Same:
        return self._become(self._F.float())

    def double(self: Same) -> Same:
        return self._become(self._F.double())

    def detach(self: Same) -> Same:
        return self._become(self._F.detach())

    # Arithmetic.

    def _check_manager(self, other: "Rows") -> None:
        if other._manager is not self._manager:
            raise ValueError(
                "the tensors have different coordinate managers; "
                "pass the first one's as coordinate_manager when you make the second"
            )

    def _features_of(self, other: Any) -> Tensor:
        """Those of another that must have the same coordinates."""
        rows = check_kind(other, Rows, "an operand")
        self._check_manager(rows)
        if rows._sites is not self._sites:
            raise ValueError(
                f"the tensors have the keys {self._sites.key!r} and {rows._sites.key!r}; "
                "this operation needs the same coordinates in both"
            )
        return rows._F

    def _combine(self: Same, other: Any, operation: Operation) -> Same:
        second = self._features_of(other) if isinstance(other, Rows) else other
        return self._with(operation(self._F, second))

    def __add__(self: Same, other: Any) -> Same:
        return self._combine(other, operator.add)

    def __sub__(self: Same, other: Any) -> Same:
        return self._combine(other, operator.sub)

    def __mul__(self: Same, other: Any) -> Same:
        return self._combine(other, operator.mul)

    def __truediv__(self: Same, other: Any) -> Same:
        return self._combine(other, operator.truediv)

    def __iadd__(self: Same, other: Any) -> Same:
        return self._become(self._F.add_(self._features_of(other)))

    def __isub__(self: Same, other: Any) -> Same:
        return self._become(self._F.sub_(self._features_of(other)))

    def __imul__(self: Same, other: Any) -> Same:
        return self._become(self._F.mul_(self._features_of(other)))

    def __repr__(self) -> str:
        parts = f"coordinates={self.coordinates}", f"features={self._F}", repr(self._sites.key)
        return f"{type(self).__name__}(\n  " + "\n  ".join(parts) + ")"
