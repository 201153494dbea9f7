"""Pointcept's `pointops`. Offsets are the clouds' ends, and indices count through the batch."""

import torch
from torch import Tensor

from vicino import _points
from vicino.compat import _calls
from vicino.compat._coordinates import check_clouds
from vicino.compat._packed import Pair, from_ends, sample_each

__all__ = [
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
]


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """int32 indices and distances, not squared. The padding is -1, at 1e5."""
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    check_clouds(2, xyz=xyz, new_xyz=new_xyz)
    pair = Pair(xyz, new_xyz, *from_ends(offset, new_offset))
    indices, squares = pair.search(_calls.knn, nsample)
    return pair.in_batch(indices, squares), squares.clamp(max=1e10).sqrt()


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    check_clouds(2, xyz=xyz)
    offsets, sampled = from_ends(offset, new_offset)
    return sample_each(xyz, offsets, sampled.cpu().diff(), ceiling=1e10).int()


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """16-bit features come back as float32."""
    rows: Tensor = _points.group(input.to(torch.promote_types(input.dtype, torch.float32)), idx)
    return rows


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """(M, K, C), after 3 relative coordinates if asked for. The padding gives zeros."""
    if not with_xyz:
        return grouping2(feat, idx)
    steps = grouping2(xyz, idx) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([steps * (idx >= 0)[..., None], grouping2(feat, idx)], 2)


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("idx is None, so nsample and offset are needed")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """The padding reads the batch's last row, with a tiny weight."""
    idx, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    wide = feat.to(torch.promote_types(feat.dtype, torch.float32))
    weights = (distances + 1e-8).reciprocal().to(wide.dtype)
    rows = idx.where(idx >= 0, len(feat) - 1)
    sums: Tensor = _calls.weighted_sums(wide, rows, weights / weights.sum(1, True))
    return sums


interpolation2 = interpolation


def offset2batch(offset: Tensor) -> Tensor:
    return torch.repeat_interleave(offset.diff(prepend=offset.new_zeros(1)).long())


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0).int()
