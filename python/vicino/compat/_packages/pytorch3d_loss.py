"""`pytorch3d.loss`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino.compat._coordinates import check_clouds
from vicino.compat.pytorch3d import knn_gather, knn_points

__all__ = ["chamfer_distance"]


class Side(NamedTuple):
    points: Tensor
    lengths: Tensor
    normals: Tensor | None


def side_of(points: Any, lengths: Tensor | None, normals: Tensor | None) -> Side:
    if hasattr(points, "points_padded"):  # a Pointclouds
        return Side(points.points_padded(), points.num_points_per_cloud(), points.normals_padded())
    check_clouds(3, points=points)
    if lengths is None:
        lengths = torch.full(points.shape[:1], points.shape[1], device=points.device)
    return Side(points, lengths, normals)


def losses_of(side: Side, other: Side, norm: int, abs_cosine: bool) -> list[Tensor]:
    """Each point's squared distance and, with normals, its angle's loss. The padding has 0."""
    found = knn_points(side.points, other.points, side.lengths, other.lengths, norm)
    losses = [found.dists[..., 0]]
    if side.normals is not None and other.normals is not None:
        theirs = knn_gather(other.normals, found.idx, other.lengths)[:, :, 0]
        cosine = torch.cosine_similarity(side.normals, theirs, dim=2, eps=1e-6)
        exists = torch.arange(cosine.shape[1], device=cosine.device) < side.lengths[:, None]
        losses.append((1 - (cosine.abs() if abs_cosine else cosine)).where(exists, 0))
    return losses


def chamfer_distance(
    x: Any,
    y: Any,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    x_normals: Tensor | None = None,
    y_normals: Tensor | None = None,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str | None = "mean",
    norm: int = 2,
    single_directional: bool = False,
    abs_cosine: bool = True,
) -> tuple[Any, Any]:
    """The distances' loss, and the normals' or None. Unreduced, each is a pair of directions."""
    if point_reduction not in {"mean", "sum", "max", None}:
        raise ValueError(
            f"point_reduction is {point_reduction!r}; it must be mean, sum, max or None"
        )
    if batch_reduction not in ({"mean", "sum", None} if point_reduction else {None}):
        raise ValueError(
            f"batch_reduction is {batch_reduction!r}; it must be mean, sum or None, "
            "and None without a point_reduction"
        )
    if point_reduction == "max" and not (x_normals is None and y_normals is None):
        raise ValueError("point_reduction is 'max', which takes no normals")
    a, b = side_of(x, x_lengths, x_normals), side_of(y, y_lengths, y_normals)
    if weights is not None and (weights.shape != a.lengths.shape or (weights < 0).any()):
        raise ValueError("weights must have one entry for each cloud, and none below 0")
    directions = [(a, b)] if single_directional else [(a, b), (b, a)]

    def reduced(losses: tuple[Tensor, ...]) -> Any:
        if weights is not None:
            losses = tuple(loss * weights[:, None] for loss in losses)
        if point_reduction is None:
            return losses[0] if single_directional else losses
        if point_reduction == "max":
            clouds = torch.cat(losses, 1).max(1).values
        else:
            sums = torch.stack([loss.sum(1) for loss in losses])
            sizes = torch.stack([side.lengths for side, _ in directions]).clamp(min=1)
            clouds = (sums / sizes if point_reduction == "mean" else sums).sum(0)
        if batch_reduction != "mean":
            return clouds.sum() if batch_reduction else clouds
        total = (torch.ones_like(clouds) if weights is None else weights).sum()
        return clouds.sum() / total.where(total > 0, 1)

    kinds = zip(*(losses_of(*sides, norm, abs_cosine) for sides in directions), strict=True)
    distances, *normals = map(reduced, kinds)
    return distances, normals[0] if normals and point_reduction != "max" else None
