"""A set of MinkowskiEngine's coordinates, as Vicino's sites.

Its coordinates (batch, x, y, z) count the finest cells at every stride, and its taps go x fastest.
Our sites are (batch, z, y, x), in cells of the set's own stride. So its taps are in conv3d's order,
and its maps are the same windows, and the same GPU kernels, as any other sparse network's.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from vicino._sites import merge_sites
from vicino._watch import operators
from vicino.compat.MinkowskiEngine._options import Axes, check_dimension

ONES: Axes = (1, 1, 1)
PAST_THE_LIMIT = 2**30  # of cells, so that a coordinate which no integer holds is refused


def fixed(axes: Axes) -> Axes:
    """Dynamo may make the integers of an input symbolic, but a window needs their values."""
    return tuple(map(operator.index, axes))


def times(a: Axes, b: Axes) -> Axes:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def over(a: Axes, b: Axes) -> Axes:
    return a[0] // b[0], a[1] // b[1], a[2] // b[2]


def common(a: Axes, b: Axes) -> Axes:
    return math.gcd(a[0], b[0]), math.gcd(a[1], b[1]), math.gcd(a[2], b[2])


def scaled(cells: Tensor, factors: Axes) -> list[Tensor]:
    """The columns: batch, z, y and x."""
    columns = [cells[:, axis] for axis in range(4)]
    steps = 1, *factors[::-1]
    return [one if step == 1 else one * step for one, step in zip(columns, steps, strict=True)]


def check_coordinates(coordinates: Any, name: str = "coordinates") -> None:
    if not isinstance(coordinates, Tensor):
        raise TypeError(f"{name} is of type {type(coordinates).__name__}; it must be a tensor")
    if coordinates.dim() != 2:
        raise ValueError(
            f"{name} has shape {tuple(coordinates.shape)}; it must be (N, 4): batch, x, y and z"
        )
    check_dimension(coordinates.shape[1] - 1, f"the number of spatial columns of {name}")


def cells_of(coordinates: Tensor) -> Tensor:
    """The finest cells that hold them."""
    check_coordinates(coordinates)
    columns = torch.stack([coordinates.detach()[:, axis] for axis in (0, 3, 2, 1)], 1)
    if columns.is_floating_point():
        columns = columns.to(torch.promote_types(columns.dtype, torch.float32)).floor()
    if columns.is_floating_point() or columns.dtype == torch.int64:
        fits = (columns >= -PAST_THE_LIMIT) & (columns < PAST_THE_LIMIT)
        columns = torch.where(fits, columns, PAST_THE_LIMIT)
    return columns.int()


class CoordinateMapKey:
    """Names a set of coordinates within its manager."""

    def __init__(self, tensor_stride: Any, string_id: str = "") -> None:
        self._stride, self.string_id = fixed(tensor_stride), string_id
        self.name = f"{self._stride}{string_id}"

    @property
    def stride(self) -> Axes:
        return fixed(self._stride)

    def get_tensor_stride(self) -> list[int]:
        return list(self.stride)

    def get_key(self) -> tuple[list[int], str]:
        return list(self.stride), self.string_id

    def get_coordinate_size(self) -> int:
        return 4

    def is_key_set(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"coordinate map key:{list(self.stride)}{':' * bool(self.string_id)}{self.string_id}"


class Sites:
    """`cells` times `unit` are the coordinates.

    The unit is the key's stride wherever the coordinates are known to be multiples of that. Those
    that a user gives may not be, so their unit is 1.
    """

    def __init__(self, key: CoordinateMapKey, cells: Tensor, unit: Axes) -> None:
        self.key, self.cells, self._unit = key, cells, unit
        self.rows_of_clouds: list[Tensor] | None = None  # kept by the manager
        self._clouds: tuple[Tensor, Tensor] | None = None

    @property
    def unit(self) -> Axes:
        return fixed(self._unit)

    def coordinates(self) -> Tensor:
        batch, z, y, x = scaled(self.cells, self.unit)
        return torch.stack([batch, x, y, z], 1)

    def in_unit(self, unit: Axes) -> Tensor:
        """It must divide the set's own."""
        if unit == self.unit:
            return self.cells
        return torch.stack(scaled(self.cells, over(self.unit, unit)), 1)

    def clouds(self) -> tuple[Tensor, Tensor]:
        """A site for each cloud that has any, in no certain order, and each row's among those."""
        if self._clouds is None:
            self._clouds = merge_sites(torch.stack(scaled(self.cells, (0, 0, 0)), 1))
        return self._clouds

    def look_up(self, points: Tensor, clouds: Tensor, trilinear: bool) -> tuple[Tensor, Tensor]:
        """The rows at points (z, y, x), and their weights.

        A site stands for the cell that starts at its coordinates, but for interpolation its value
        lies at the coordinates themselves. Only multiples of the stride are ever found.
        """
        cells, stride = self.cells, self.key.stride
        if stride == (0, 0, 0):  # a global pooling's, which holds all of its cloud
            points, stride = points * 0, ONES
        if stride != self.unit:
            steps = cells.new_tensor([1, *over(stride, self.unit)[::-1]])
            cells = torch.where((cells % steps == 0).all(1, keepdim=True), cells // steps, -1)
        size = [float(side) for side in stride[::-1]]
        origin = [-side / 2 if trilinear else 0.0 for side in size]
        return operators(cells, points).voxel_lookup(
            cells, points, size=size, origin=origin, trilinear=trilinear, clouds=clouds
        )

    def corners(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """For trilinear interpolation. As in MinkowskiEngine, coordinates get no gradient."""
        check_coordinates(coordinates, "query_coordinates")
        points = coordinates.detach()
        points = points if points.is_floating_point() else points.double()
        return self.look_up(points[:, 1:].flip(1), points[:, 0].round().int(), trilinear=True)


class Field(Sites):
    """The points of a `TensorField`. Its cells may repeat."""

    def __init__(self, key: CoordinateMapKey, points: Tensor) -> None:
        super().__init__(key, cells_of(points), ONES)
        self.points = points.detach()

    def coordinates(self) -> Tensor:
        return self.points.float()
