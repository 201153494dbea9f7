"""In place of the point operators of `pytorch3d.ops`. Queries come first, and indices are int64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _points
from vicino.compat import _calls
from vicino.compat._coordinates import as_float32, check_clouds

__all__ = ["ball_query", "knn_gather", "knn_points", "sample_farthest_points"]


class KNN(NamedTuple):
    dists: Tensor  # squared, unless the norm is 1
    idx: Tensor
    knn: Tensor | None


_KNN = KNN  # its name in pytorch3d.ops.knn


def ball_query(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    K: int = 500,
    radius: float = 0.2,
    return_nn: bool = True,
    skip_points_outside_cube: bool = False,
) -> KNN:
    """The first K points of p2 in the open ball round each of p1, padded with -1 and zeros."""
    check_clouds(3, p1=p1, p2=p2)
    indices, _ = _calls.ball_query(
        p2,
        p1,
        as_float32(radius),
        K,
        point_lengths=lengths2,
        query_lengths=lengths1,
    )
    neighbours = _points.group(p2, indices)
    steps = (neighbours - p1.unsqueeze(2)).masked_fill_((indices < 0).unsqueeze(-1), 0)
    return KNN(steps.square().sum(-1), indices.long(), neighbours if return_nn else None)


def knn_points(
    p1: Tensor,
    p2: Tensor,
    lengths1: Tensor | None = None,
    lengths2: Tensor | None = None,
    norm: int = 2,
    K: int = 1,
    version: int = -1,
    return_nn: bool = False,
    return_sorted: bool = True,
) -> KNN:
    """The K nearest points of p2 to each of p1, always sorted, and padded with zeros."""
    if norm not in {1, 2}:
        raise ValueError(f"norm is {norm}; it must be 1 or 2")
    check_clouds(3, p1=p1, p2=p2)
    indices, dists = _calls.knn(
        p2, p1, K, point_lengths=lengths2, query_lengths=lengths1, manhattan=norm == 1
    )
    idx = indices.clamp(min=0).long()
    return KNN(
        dists.where(indices >= 0, 0), idx, knn_gather(p2, idx, lengths2) if return_nn else None
    )


def knn_gather(x: Tensor, idx: Tensor, lengths: Tensor | None = None) -> Tensor:
    """(N, M, U) values and (N, L, K) indices give (N, L, K, U), zero from a cloud's length on."""
    if x.shape[0] != idx.shape[0]:
        raise ValueError(
            f"idx has a batch of {idx.shape[0]}, but x has a batch of {x.shape[0]}; "
            "they must be equal"
        )
    sizes = x.shape[1] if lengths is None else lengths.to(idx.device)[:, None, None]
    exists = torch.arange(idx.shape[2], device=idx.device) < sizes
    if x.is_floating_point():
        rows: Tensor = _points.group(x, idx.where(exists, -1))
        return rows
    clouds = torch.arange(x.shape[0], device=idx.device)[:, None, None]
    return x[clouds, idx].masked_fill(~exists.unsqueeze(-1), 0)


def sample_farthest_points(
    points: Tensor,
    lengths: Tensor | None = None,
    K: int | Sequence[int] | Tensor = 50,
    random_start_point: bool = False,
) -> tuple[Tensor, Tensor]:
    """K samples of each cloud, as float32 points and as indices, padded with zeros and with -1."""
    points = points.float()
    check_clouds(3, points=points)
    clouds, size = points.shape[:2]
    device = points.device
    sizes = (
        torch.full((clouds,), size, device=device) if lengths is None else lengths.to(device).long()
    )
    most: Any = K
    if isinstance(K, int) or getattr(K, "ndim", None) == 0:
        counts = sizes
    else:
        wanted = torch.as_tensor(K, device=device)
        if wanted.shape != (clouds,):
            raise ValueError(
                f"K has shape {tuple(wanted.shape)}; it needs one entry for each of {clouds} clouds"
            )
        most, counts = int(wanted.max()), sizes.minimum(wanted)

    starts = None
    if random_start_point and lengths is None:
        starts = torch.randint(size, (clouds,), device=device)
    elif random_start_point:
        starts = (sizes * torch.rand(clouds, device=device)).long()
    indices = _calls.sample(
        points,
        most,
        starts=starts,
        ceiling=1e10,
        point_lengths=None if lengths is None else lengths.long(),
    )
    idx = indices.long().clamp(min=0).where(torch.arange(most, device=device) < counts[:, None], -1)
    return _points.group(points, idx), idx
