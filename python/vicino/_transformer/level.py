"""A scene at each resolution: its sites, their orders along the curves, and their patches.

All of it follows from the sites alone. So it is made first, and holds every wait for the GPU.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino._attention import curve_order

CELLS = 2**16  # along each axis of a curve


class Level(NamedTuple):
    """What the layers need of one resolution."""

    sites: Tensor  # (N, 4) int32
    offsets: Tensor  # of `attention`
    orders: tuple[Tensor, ...]  # likewise, for each curve
    parents: Tensor | None  # for each row of the level before, its row in this one


class Ordered(NamedTuple):
    """Rows that come cloud by cloud, and their orders, which do too."""

    sites: Tensor
    ends: list[int]  # of the clouds
    orders: Tensor  # (curves, N) int64
    parents: Tensor | None = None

    def shuffled(self) -> "Ordered":
        return self._replace(orders=self.orders[torch.randperm(len(self.orders)).tolist()])

    def in_patches(self, size: int, shrinks: bool) -> Level:
        """A cloud's last patch is its last `size` rows, and so overlaps the one before.

        A smaller cloud is one short patch, or with `shrinks`, sets the size for all.
        """
        sizes = np.diff(self.ends, prepend=0)
        size = min(size, sizes[sizes > 0].min()) if shrinks else size
        counts = -(-sizes // size)
        clouds = np.repeat(np.arange(len(counts)), counts)
        numbers = np.arange(len(clouds)) - (counts.cumsum() - counts)[clouds]
        lengths, ends = np.minimum(sizes, size)[clouds], np.array(self.ends)[clouds]
        starts = np.minimum(ends - sizes[clouds] + numbers * size, ends - lengths)
        offsets = np.append(0, lengths.cumsum())
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        both = torch.from_numpy(np.concatenate([places, offsets], dtype=np.int32))
        on_device = both.to(self.sites.device, non_blocking=True)
        orders = tuple(order.index_select(0, on_device[: len(places)]) for order in self.orders)
        return Level(self.sites, on_device[len(places) :].clone(), orders, self.parents)

    def coarsened(self, stride: int) -> Tensor:
        return torch.cat([self.sites[:, :1], self.sites[:, 1:] // stride], 1)

    def pooled_along_curves(self, stride: int) -> "Ordered":
        """The next level, with its rows in the first curve's order.

        A curve passes through all of a coarse cell before it leaves, so no sort is needed.
        """
        coarse = self.coarsened(stride)
        passed = packed(coarse)[self.orders]
        enters = pad(passed[:, 1:] != passed[:, :-1], (1, 0))
        # For each place, that of its coarse cell along the same curve. torch scans a flat tensor
        # much faster than a few long rows.
        steps = enters.flatten().cumsum(0).view_as(enters)
        steps = steps - steps[:, :1]
        parents = torch.empty_like(steps[0]).scatter_(0, self.orders[0], steps[0])
        ends = pad(steps[0] + 1, (1, 0))[self.ends].tolist()
        orders = steps.new_empty(len(steps), ends[-1]).scatter_(1, steps, parents[self.orders])
        sites = coarse.new_empty(ends[-1], 4).index_copy_(0, parents, coarse)
        return Ordered(sites, ends, orders, parents)

    def pooled_on_a_grid(self, stride: int, curves: Sequence[str]) -> "Ordered":
        """The same for any stride, with its sites in lexical order."""
        coarse = self.coarsened(stride)
        keys, parents = torch.unique(packed(coarse), return_inverse=True)
        sites = coarse.new_empty(len(keys), 4).index_copy_(0, parents, coarse)
        ends = torch.bincount(sites[:, 0], minlength=len(self.ends)).cumsum(0).tolist()
        return Ordered(sites, ends, orders_along(curves, sites), parents)


def packed(sites: Tensor) -> Tensor:
    """One int64 for each site, in the same order. Its four numbers have 16 bits each."""
    return sites.flip(1).to(torch.int16).view(torch.int64)[:, 0]


def orders_along(curves: Sequence[str], sites: Tensor) -> Tensor:
    return torch.stack([curve_order(sites, curve) for curve in curves]).long()
