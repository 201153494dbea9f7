"""Packed batches, whose indices other libraries count through all clouds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino._watch import operators
from vicino.compat import _calls

MOST_LISTED = 1000  # the neighbours that PointGroup's and PV-RCNN++'s kernels have room for


def spans_of(lengths: Tensor) -> Tensor:
    """int32 rows of start and length, for lists that follow each other."""
    return torch.stack([lengths.cumsum(0) - lengths, lengths], 1).int()


def from_ends(one: Tensor, other: Tensor) -> Sequence[Tensor]:
    """The offsets of two batches with as many clouds."""
    both: Tensor = operators(one, other).size_offsets(one, other, are_ends=True)
    return both.unbind(1)


def from_counts(one: Tensor, other: Tensor) -> Sequence[Tensor]:
    both: Tensor = operators(one, other).size_offsets(one, other)
    return both.unbind(1)


def first_rows(point_offsets: Tensor, query_offsets: Tensor, queries: int) -> Tensor:
    """(Q, 1): where each query's cloud of points starts."""
    rows = torch.arange(queries, device=query_offsets.device)
    clouds = torch.searchsorted(query_offsets.contiguous(), rows, right=True) - 1
    return point_offsets[clouds][:, None]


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

    def batch(self) -> dict[str, Any]:
        tables = {"point_offsets": self.point_offsets, "query_offsets": self.query_offsets}
        return {"point_count": self.points.shape[0], **tables}

    def in_batch(self, indices: Tensor, squares: Tensor | None = None) -> Tensor:
        """int32 rows of the batch. They are -1 for none, and from a squared distance of 1e10 on."""
        rows: Tensor = operators(indices).batch_rows(indices, squares=squares, **self.batch())
        return rows

    def edges(
        self, indices: Tensor, squares: Tensor | None, most: int, drops_own_row: bool = False
    ) -> Tensor:
        """Each query and the first `most` of those rows that exist, as int64 (2, E)."""
        both: Tensor = operators(indices).batch_edges(
            indices, squares=squares, most=most, drops_own_row=drops_own_row, **self.batch()
        )
        return both


def sample_each(points: Tensor, offsets: Tensor, counts: Tensor, **options: Any) -> Tensor:
    """Rows for each cloud in turn. Its first point repeats once only duplicates are left."""
    wanted = counts.tolist()
    if min(wanted, default=0) < 0:
        raise ValueError(f"a cloud is to have {min(wanted)} samples; it needs 0 or more")
    indices: Tensor = _calls.sample(
        points.detach(), max(wanted, default=0), point_offsets=offsets, **options
    )
    # None of this waits for the GPU, which is still sampling.
    rows = indices.clamp(min=0) + offsets[:-1, None].long()
    if len(set(wanted)) <= 1:
        return rows.flatten()
    counts, total = counts.to(points.device, non_blocking=True), sum(wanted)
    clouds = torch.repeat_interleave(counts, output_size=total)
    return rows[
        clouds, torch.arange(total, device=points.device) - (counts.cumsum(0) - counts)[clouds]
    ]
