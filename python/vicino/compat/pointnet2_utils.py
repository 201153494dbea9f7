"""In place of `pointnet2_ops.pointnet2_utils`. Features are (B, C, N), and indices int32."""

import torch
from torch import Tensor

from vicino.compat import _calls
from vicino.compat._coordinates import as_float32, check_clouds

__all__ = [
    "GroupAll",
    "QueryAndGroup",
    "ball_query",
    "furthest_point_sample",
    "gather_operation",
    "grouping_operation",
    "three_interpolate",
    "three_nn",
]


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """(B, npoint) indices, from point 0 on. Others within sqrt(1e-3) of the origin are skipped."""
    check_clouds(3, xyz=xyz)
    xyz = xyz.detach()
    squares = xyz.to(torch.promote_types(xyz.dtype, torch.float32)).square().sum(-1, True)
    eligible = squares >= 1e-3  # as a float32, 1e-3 is just above the true number
    candidates = xyz.masked_fill(~eligible, torch.nan)
    candidates[:, :1] = xyz[:, :1]
    indices: Tensor = _calls.sample(candidates, npoint, ceiling=1e10)
    return indices.where(indices >= 0, eligible.byte().argmax(1).int())


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, N) features and (B, S) indices give (B, C, S)."""
    return features.gather(2, idx.long().unsqueeze(1).expand(-1, features.shape[1], -1))


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, N) features and (B, S, K) indices give (B, C, S, K)."""
    return gather_operation(features, idx.flatten(1)).unflatten(2, idx.shape[1:])  # type: ignore[no-any-return, no-untyped-call]


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """(B, S, nsample) indices in open balls, padded with the first. An empty ball gives zeros."""
    check_clouds(3, xyz=xyz, new_xyz=new_xyz)
    indices: Tensor = _calls.ball_query(xyz, new_xyz, as_float32(radius), nsample)[0]
    return indices.maximum(indices[..., :1].clamp(min=0))  # they ascend


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """The distances, not squared, and the indices of each unknown point's 3 nearest known ones."""
    check_clouds(3, unknown=unknown, known=known)
    indices, squares = _calls.knn(known.detach(), unknown.detach(), 3)
    return squares.sqrt(), indices.clamp(min=0)


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(B, C, M) features, and (B, N, 3) indices and weights, give (B, C, N)."""
    weight = weight.detach().to(torch.promote_types(weight.dtype, torch.float32))
    sums: Tensor = _calls.weighted_sums(features.mT.contiguous(), idx, weight)
    return sums.mT.contiguous()


def _with_positions(positions: Tensor, features: Tensor | None, use_xyz: bool) -> Tensor:
    if features is None:
        return positions
    return torch.cat([positions, features], 1) if use_xyz else features


class QueryAndGroup(torch.nn.Module):
    """Groups each ball's relative positions and features: (B, 3 + C, S, nsample)."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius = radius
        self.nsample = nsample
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        if features is None and not self.use_xyz:
            raise ValueError("features is None and use_xyz is False, so there is nothing to group")
        idx = ball_query(self.radius, self.nsample, xyz, new_xyz)
        steps = grouping_operation(xyz.mT, idx) - new_xyz.mT.unsqueeze(-1)
        grouped = None if features is None else grouping_operation(features, idx)
        return _with_positions(steps.contiguous(), grouped, self.use_xyz)


class GroupAll(torch.nn.Module):
    """Makes one group of the whole cloud: (B, 3 + C, 1, N). `new_xyz` is not used."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(
        self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None
    ) -> Tensor:
        grouped = None if features is None else features.unsqueeze(2)
        return _with_positions(xyz.mT.unsqueeze(2), grouped, self.use_xyz)
