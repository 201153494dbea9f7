"""The grid of spconv's and mmcv's voxel generators, which take x, y, z and give z, y, x."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from vicino._voxels import voxelize


class VoxelGrid(NamedTuple):
    size: list[float]
    origin: list[float]
    shape: list[int]

    @classmethod
    def of(cls, size_xyz: Sequence[float], extent_xyz: Sequence[float]) -> "VoxelGrid":
        """The number of cells is rounded, in float32."""
        if len(size_xyz) != 3 or len(extent_xyz) != 6:
            raise NotImplementedError("Vicino's voxel generators take 3 sizes and a range of 6")
        size, low, high = np.array([*size_xyz, *extent_xyz], np.float32).reshape(3, 3)[:, ::-1]
        shape = [math.floor(float(cells) + 0.5) for cells in (high - low) / size]
        return cls(size.tolist(), low.tolist(), shape)

    def voxelize(self, points: Tensor, **options: Any) -> Any:
        zyx = points.detach()[:, :3].flip(1)
        return voxelize(zyx, self.size, origin=self.origin, shape=self.shape, **options)
