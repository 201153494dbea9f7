"""A layer's kernel, and the same window in conv3d's terms."""

import math
from typing import Any

from vicino.compat.MinkowskiEngine._options import (
    Axes,
    RegionType,
    check_dimension,
    lacks,
    per_axis,
)
from vicino.compat.MinkowskiEngine._sites import over, times

__all__ = ["KernelGenerator"]


class KernelGenerator:
    """Odd sides are centred on a site, and even ones start at it."""

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int | None = -1,
    ) -> None:
        check_dimension(dimension)
        if region_type != RegionType.HYPER_CUBE:
            lacks(f"other kernel regions than HYPER_CUBE, and region_type is {region_type}")
        if axis_types is not None or (region_offsets is not None and len(region_offsets) > 0):
            lacks("custom kernel regions, so it takes no region_offsets and no axis_types")
        self.kernel_size = list(per_axis(kernel_size, "kernel_size"))
        self.kernel_stride = list(per_axis(stride, "stride"))
        self.kernel_dilation = list(per_axis(dilation, "dilation"))
        self.kernel_volume = math.prod(self.kernel_size)
        self.region_type, self.dimension = region_type, dimension
        self.expand_coordinates = expand_coordinates

    def window(self, stride: Axes, fine: Axes, coarse: Axes, flipped: bool = False) -> Any:
        """`SparseMap`'s arguments, from cells of the unit `fine` to cells of the unit `coarse`.

        Taps are `stride` coordinates apart, times the dilation. A flipped window has the opposite
        offsets.
        """
        dilation = over(times(tuple(self.kernel_dilation), stride), fine)
        before = [side // 2 if side % 2 else (side - 1) * flipped for side in self.kernel_size]
        return {
            "kernel": self.kernel_size[::-1],
            "stride": list(over(coarse, fine)[::-1]),
            "padding": list(times(tuple(before), dilation)[::-1]),
            "dilation": list(dilation[::-1]),
        }

    def __repr__(self) -> str:
        sides = f"kernel_size={self.kernel_size}, stride={self.kernel_stride}"
        return f"{sides}, dilation={self.kernel_dilation}"
