"""Pointcept's `pointgroup_ops`. `vicino.cluster` does both steps at once, without the lists."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino._watch import operators
from vicino.compat import _calls
from vicino.compat._coordinates import as_float32
from vicino.compat._packed import MOST_LISTED, Pair, spans_of

__all__ = ["ballquery_batch_p", "bfs_cluster"]


def ballquery_batch_p(
    xyz: Tensor, _batch: Tensor, offsets: Tensor, radius: float, _guess: int
) -> tuple[Tensor, Tensor]:
    """All points' lists of rows, and where each starts, with its length."""
    pair = Pair(xyz, xyz, offsets, offsets)
    indices, counts = pair.search(_calls.ball_query, as_float32(radius), MOST_LISTED)
    return pair.in_batch(indices)[indices >= 0], spans_of(counts)


def bfs_cluster(labels: Tensor, rows: Tensor, spans: Tensor, least: int) -> tuple[Tensor, Tensor]:
    """(cluster, row) for each member, and the clusters' offsets among those."""
    members = operators(labels).flood_lists(labels, rows, spans, min_size=least)
    members = members[members[:, 0] >= 0]
    return members, pad(torch.bincount(members[:, 0]).cumsum(0), (1, 0)).int()
