"""The coordinate manager, which keeps a network's sets of sites and the maps between them."""

from typing import Any

import torch
from torch import Tensor

from vicino._attention import curve_order
from vicino._points import group
from vicino._sites import merge_sites
from vicino._sparse_map import SparseMap
from vicino._voxels import voxel_members
from vicino._watch import operators
from vicino.compat.MinkowskiEngine._options import (
    Axes,
    RegionType,
    SparseTensorOperationMode,
    check_dimension,
    per_axis,
)
from vicino.compat.MinkowskiEngine._sites import (
    ONES,
    CoordinateMapKey,
    Field,
    Sites,
    cells_of,
    common,
    over,
    times,
)
from vicino.compat.MinkowskiEngine._window import KernelGenerator

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "clear_global_coordinate_manager",
    "global_coordinate_manager",
    "set_global_coordinate_manager",
    "set_sparse_tensor_operation_mode",
    "sparse_tensor_operation_mode",
]


def first_rows(places: Tensor, count: int) -> Tensor:
    members: Tensor = voxel_members(places, count, 1)[0]
    return members[:, 0].long()


def as_pairs(rows: Tensor) -> Tensor:
    """Each entry that names a row, above its own place."""
    (places,) = (rows >= 0).nonzero(as_tuple=True)
    return torch.stack([rows[places].long(), places])


class CoordinateManager:
    """Sets get MinkowskiEngine's own keys, since those decide where a transposed layer leads."""

    def __init__(self, D: int = 0, *_algorithms: Any, **_options: Any) -> None:
        check_dimension(D, "D")
        self.D = D
        self._sets: dict[str, Sites] = {}
        self._given: list[Sites] = []  # those that no layer has made
        self._origin: Sites | None = None
        self._origin_is_current = False
        self._maps: dict[Any, SparseMap] = {}
        self._parents: dict[tuple[str, str], Tensor] = {}

    # What the layers use.

    def _sites_of(self, key: Any) -> Sites:
        """By its key, or the first of a tensor stride."""
        if isinstance(key, CoordinateMapKey):
            found = self._sets.get(key.name)
        else:
            stride = per_axis(key, "tensor_stride")
            sets = [one for one in self._sets.values() if not isinstance(one, Field)]
            found = next((one for one in sets if one.key.stride == stride), None)
        if found is None:
            raise ValueError(f"this coordinate manager has no coordinates for {key!r}")
        return found

    def _new_key(self, stride: Axes, string_id: str) -> CoordinateMapKey:
        key = CoordinateMapKey(stride, string_id)
        while key.name in self._sets:
            key = CoordinateMapKey(stride, f"{key.string_id}-{len(self._sets)}")
        return key

    def _add(self, cells: Tensor, unit: Axes, stride: Axes, string_id: str = "") -> Sites:
        sites = Sites(self._new_key(stride, string_id), cells, unit)
        self._sets[sites.key.name] = sites
        return sites

    def _note_given(self, sites: Sites) -> None:
        self._given.append(sites)
        self._origin_is_current = False

    def _insert(self, coordinates: Tensor, stride: Axes, string_id: str = "") -> Any:
        """The set of those that are distinct, and each one's row in it."""
        cells, places = merge_sites(cells_of(coordinates))
        sites = self._add(cells, ONES, stride, string_id)
        self._note_given(sites)
        return sites, places

    def _insert_field(self, points: Tensor, stride: Axes) -> Field:
        field = Field(self._new_key(stride, "field"), points)
        self._sets[field.key.name] = field
        self._note_given(field)
        return field

    def _floored(self, source: Sites, stride: Axes, string_id: str) -> Sites:
        """A new set, of its coordinates rounded down to multiples of the stride."""
        cells, places = merge_sites(source.cells, over(stride, source.unit)[::-1])
        sites = self._add(cells, stride, stride, string_id)
        self._parents[source.key.name, sites.key.name] = places
        return sites

    def _strided(self, source: Sites, step: Axes, string_id: str = "") -> Sites:
        key = CoordinateMapKey(times(source.key.stride, step), string_id or source.key.string_id)
        known = self._sets.get(key.name)
        return self._floored(source, key.stride, key.string_id) if known is None else known

    def _expanded(self, source: Sites, kernel: KernelGenerator) -> Sites:
        """A new set, of the multiples of the next stride that the kernel covers around a site."""
        stride = times(source.key.stride, tuple(kernel.kernel_stride))
        window = kernel.window(source.key.stride, source.unit, stride, flipped=True)
        cells, _ = operators(source.cells).window_sites(source.cells, **window)
        return self._add(cells, stride, stride)

    def _finer(self, source: Sites, kernel: KernelGenerator, stride: Axes) -> Sites:
        """The first set of that stride, or else a new one of all that the kernel covers."""
        known = self._sets.get(CoordinateMapKey(stride).name)
        if known is not None and not kernel.expand_coordinates:
            return known
        unit = common(source.unit, stride)
        window = kernel.window(stride, unit, source.unit)
        cells, _ = operators(source.cells).window_sites(source.cells, **window, backwards=True)
        return self._add(cells, unit, stride)

    def _union(self, terms: list[Sites]) -> tuple[Sites, list[Tensor]]:
        """A new set, and the rows that each term has in it."""
        unit, stride = terms[0].unit, terms[0].key.stride
        for term in terms[1:]:
            unit, stride = common(unit, term.unit), tuple(map(min, stride, term.key.stride))
        cells, places = merge_sites(torch.cat([term.in_unit(unit) for term in terms]))
        parts = places.split([term.cells.shape[0] for term in terms])
        # Strided sets inherit this name, so it must not come again at any stride.
        return self._add(cells, unit, stride, f"merge-{len(self._sets)}"), list(parts)

    def _map(self, fine: Sites, coarse: Sites, kernel: KernelGenerator) -> SparseMap:
        """A convolution follows it from `fine` to `coarse`, and a transposed one back."""
        name = fine.key.name, coarse.key.name, *kernel.kernel_size, *kernel.kernel_dilation
        if name not in self._maps:
            unit = common(fine.unit, coarse.unit)
            window = kernel.window(fine.key.stride, unit, coarse.unit)
            if fine is coarse and kernel.kernel_volume % 2 == 1:
                made = SparseMap(fine.cells, **window, submanifold=True)
            else:
                made = SparseMap(fine.in_unit(unit), **window, output_sites=coarse.cells)
            self._maps[name] = made
        return self._maps[name]

    def _rows_in(self, coarse: Sites, fine: Sites) -> Tensor:
        """For each row of `fine`, that of the cell of `coarse` that holds it, or -1."""
        name = fine.key.name, coarse.key.name
        if name not in self._parents:
            cells = fine.in_unit(ONES)
            self._parents[name] = coarse.look_up(cells[:, 1:].double(), cells[:, 0], False)[0]
        return self._parents[name]

    def _clouds(self) -> Sites:
        """The site (batch, 0, 0, 0) for each batch index that was given, in rising order."""
        if self._origin is None or not self._origin_is_current:
            parts = [one.clouds()[0] for one in self._given]
            clouds = parts[0] if len(parts) == 1 else merge_sites(torch.cat(parts))[0]
            if self._origin is None or len(clouds) != len(self._origin.cells):
                self._origin = self._add(group(clouds, curve_order(clouds)), ONES, (0, 0, 0))
            self._origin_is_current = True
        return self._origin

    def _rows_of_clouds(self, sites: Sites) -> list[Tensor]:
        """For each batch index up to the largest that was given, its rows in rising order."""
        if sites.rows_of_clouds is None:
            last = self._clouds().cells[-1:, 0].tolist()
            clouds = sites.cells[:, 0]
            counts = clouds.bincount(minlength=last[0] + 1 if last else 0).tolist()
            sites.rows_of_clouds = list(torch.split(clouds.argsort(stable=True), counts))
        return list(sites.rows_of_clouds)

    # MinkowskiEngine's methods.

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[CoordinateMapKey, tuple[Tensor, Tensor]]:
        sites, places = self._insert(
            coordinates, per_axis(tensor_stride, "tensor_stride"), string_id
        )
        return sites.key, (first_rows(places, sites.cells.shape[0]), places.long())

    def stride(
        self, coordinate_map_key: CoordinateMapKey, stride: Any, string_id: str = ""
    ) -> CoordinateMapKey:
        source = self._sites_of(coordinate_map_key)
        return self._strided(source, per_axis(stride, "stride"), string_id).key

    def size(self, coordinate_map_key: CoordinateMapKey) -> int:
        return self._sites_of(coordinate_map_key).cells.shape[0]

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self._sites_of(coords_key_or_tensor_strides).coordinates()

    def origin(self) -> CoordinateMapKey:
        return self._clouds().key

    def number_of_unique_batch_indices(self) -> int:
        return self._clouds().cells.shape[0]

    def origin_map(self, key: CoordinateMapKey) -> tuple[Tensor, list[Tensor]]:
        return self._clouds().cells[:, 0].long(), self._rows_of_clouds(self._sites_of(key))

    def stride_map(self, in_key: CoordinateMapKey, stride_key: CoordinateMapKey) -> Any:
        parents, rows = as_pairs(self._rows_in(self._sites_of(stride_key), self._sites_of(in_key)))
        return rows, parents

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Any = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap that has pairs, their input rows above their output rows."""
        kernel = KernelGenerator(
            kernel_size, stride, dilation, is_transpose, region_type, region_offset, dimension=3
        )
        fine, coarse = map(self._sites_of, (out_key, in_key) if is_transpose else (in_key, out_key))
        if is_pool and kernel.kernel_size == kernel.kernel_stride:
            taps = [as_pairs(self._rows_in(coarse, fine)).flip(0)]
        else:
            taps = [as_pairs(rows) for rows in self._map(fine, coarse, kernel)._windows(False).T]
        return {
            tap: (pairs.flip(0) if is_transpose else pairs).int()
            for tap, pairs in enumerate(taps)
            if pairs.shape[1] > 0
        }

    get_kernel_map = kernel_map

    def __repr__(self) -> str:
        sizes = (f"{one.key!r} has {one.cells.shape[0]}" for one in self._sets.values())
        return f"CoordinateManager({', '.join(sizes)})"


class Sharing:
    """The process's settings."""

    def __init__(self) -> None:
        self.mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
        self.manager: CoordinateManager | None = None


SHARING = Sharing()


def manager_for_new_tensor() -> CoordinateManager:
    if SHARING.mode is not SparseTensorOperationMode.SHARE_COORDINATE_MANAGER:
        return CoordinateManager(3)
    if SHARING.manager is None:
        SHARING.manager = CoordinateManager(3)
    return SHARING.manager


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    SHARING.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return SHARING.mode


def global_coordinate_manager() -> CoordinateManager | None:
    return SHARING.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    SHARING.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    SHARING.manager = None
