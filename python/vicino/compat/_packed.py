"""Packed batches, whose indices other libraries count through all clouds."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _points


def from_ends(ends: Tensor) -> Tensor:
    return torch.cat([ends.new_zeros(1), ends]).long()


def from_counts(counts: Tensor) -> Tensor:
    return from_ends(counts.cumsum(0))


def first_rows(point_offsets: Tensor, query_offsets: Tensor, queries: int) -> Tensor:
    """(Q, 1): where each query's cloud of points starts."""
    rows = torch.arange(queries, device=query_offsets.device)
    return point_offsets[torch.searchsorted(query_offsets, rows, right=True) - 1][:, None]


class Pair(NamedTuple):
    points: Tensor
    queries: Tensor
    point_offsets: Tensor
    query_offsets: Tensor

    def swapped(self) -> "Pair":
        return Pair(self.queries, self.points, self.query_offsets, self.point_offsets)

    def search(self, function: Any, *arguments: Any, **options: Any) -> tuple[Tensor, Tensor]:
        """Without gradients."""
        tables = {"point_offsets": self.point_offsets, "query_offsets": self.query_offsets}
        clouds = self.points.detach(), self.queries.detach()
        indices, more = function(*clouds, *arguments, **options, **tables)
        return indices, more

    def in_batch(self, indices: Tensor) -> Tensor:
        return indices + first_rows(self.point_offsets, self.query_offsets, len(self.queries))


def sample_each(points: Tensor, offsets: Tensor, counts: Tensor, **options: Any) -> Tensor:
    """Rows for each cloud in turn. Its first point repeats once only duplicates are left."""
    most = int(counts.max()) if len(counts) else 0
    indices: Tensor = _points.sample(
        points.detach(), most, ends_at_duplicates=True, offsets=offsets, **options
    )
    rows = indices.clamp(min=0).long() + offsets[:-1, None]
    return rows[torch.arange(most, device=points.device) < counts[:, None]]
