"""What convolution and pooling layers share: a kernel, and the sites that it leads to."""

from typing import Any

from vicino._sparse_map import SparseMap
from vicino.compat.MinkowskiEngine._layers import MinkowskiModuleBase
from vicino.compat.MinkowskiEngine._rows import check_kind
from vicino.compat.MinkowskiEngine._sites import ONES, CoordinateMapKey, Sites, over, times
from vicino.compat.MinkowskiEngine._tensor import SparseTensor
from vicino.compat.MinkowskiEngine._window import KernelGenerator


class Windowed(MinkowskiModuleBase):
    is_transpose = False

    def __init__(self, generator: KernelGenerator | None, *sides: Any, **options: Any) -> None:
        """Without a generator, the other arguments make one."""
        super().__init__()
        self.kernel_generator = generator or KernelGenerator(*sides, **options)
        self.dimension = self.kernel_generator.dimension

    def output_sites(self, input: SparseTensor, coordinates: Any, may_expand: bool = True) -> Sites:
        manager, source = check_kind(input, SparseTensor)._manager, input._sites
        if isinstance(coordinates, SparseTensor):
            input._check_manager(coordinates)
            return coordinates._sites
        if isinstance(coordinates, CoordinateMapKey):
            return manager._sites_of(coordinates)
        kernel = self.kernel_generator
        step, expands = tuple(kernel.kernel_stride), may_expand and kernel.expand_coordinates
        if coordinates is None and step == ONES and not (self.is_transpose or expands):
            return source
        stride = (over if self.is_transpose else times)(source.key.stride, step)
        if self.is_transpose and times(stride, step) != source.key.stride:
            raise ValueError(
                f"the input's tensor stride is {input.tensor_stride}; a transposed layer of "
                f"stride {list(step)} needs a multiple of that"
            )
        if coordinates is not None:
            given: Sites = manager._insert(coordinates.to(input.device), stride)[0]
            return given
        if self.is_transpose:
            return manager._finer(source, kernel, stride)
        return manager._expanded(source, kernel) if expands else manager._strided(source, step)

    def map_to(self, input: SparseTensor, sites: Sites) -> SparseMap:
        """A transposed layer follows it backwards."""
        fine, coarse = (sites, input._sites) if self.is_transpose else (input._sites, sites)
        return input._manager._map(fine, coarse, self.kernel_generator)

    def extra_repr(self) -> str:
        return repr(self.kernel_generator)
