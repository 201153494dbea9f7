"""A scene at each resolution: its sites, their clouds, and their orders along the curves.

All of it follows from the sites alone. So it is made first, and holds every wait for the GPU.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino._attention import curve_order
from vicino._watch import may_wait, operators

CELLS = 2**16  # along each axis of a curve


class Level(NamedTuple):
    """Its rows come cloud by cloud, and so do their orders."""

    sites: Tensor  # (N, 4) int32
    offsets: Tensor  # the B + 1 bounds of the clouds
    orders: Tensor  # (N, curves) int32
    curves: list[int]  # the columns of `orders`, as the blocks take them in turn
    parents: Tensor | None = None  # for each row of the level before, its row in this one
    patch: int = 1  # rows
    shrinks: bool = False  # the patches, to the smallest cloud

    def shuffled(self) -> "Level":
        turns = torch.randperm(len(self.curves)).tolist()
        return self._replace(curves=[self.curves[turn] for turn in turns])

    def in_patches(self, size: int, shrinks: bool) -> "Level":
        """A GPU that must shrink them itself makes room for patches of one row, which is slow."""
        if shrinks and may_wait(self.offsets):
            size, shrinks = min([size, *filter(None, self.offsets.diff().tolist())]), False
        return self._replace(patch=size, shrinks=shrinks)

    def for_attention(self, turn: int, scale: float | None) -> dict[str, Any]:
        """The operator's arguments, but for qkv."""
        runs = {"offsets": self.offsets, "order": self.orders[:, self.curves[turn]]}
        return {**runs, "scale": scale, "patch": self.patch, "shrinks": self.shrinks}

    def pooled(self, sites: Tensor, order: Tensor, stride: int) -> tuple[Tensor, Tensor, Tensor]:
        clouds = self.offsets.shape[0] - 1
        coarse, _, parents, offsets = operators(sites).curve_pool(
            sites, order, clouds=clouds, stride=stride
        )
        return coarse, parents, offsets

    def pooled_along_curves(self, stride: int) -> "Level":
        """The next level, for a power of two, with its rows in the first curve's order."""
        sites, parents, offsets = self.pooled(self.sites, self.orders[:, self.curves[0]], stride)
        orders = operators(sites).pool_orders(self.orders, parents, count=sites.shape[0])
        return Level(sites, offsets, orders, self.curves, parents)

    def pooled_on_a_grid(self, stride: int, curves: Sequence[str]) -> "Level":
        """The same for any stride, with its sites in lexical order."""
        cells = torch.cat([self.sites[:, :1], self.sites[:, 1:] // stride], 1)
        order = operators(cells).curve_order(cells, lexical=True)
        sites, parents, offsets = self.pooled(cells, order, 1)
        return along(curves, sites, offsets, parents)


def along(
    curves: Sequence[str], sites: Tensor, offsets: Tensor, parents: Tensor | None = None
) -> Level:
    orders = torch.stack([curve_order(sites, curve) for curve in curves], 1)
    return Level(sites, offsets, orders, list(range(len(curves))), parents)
