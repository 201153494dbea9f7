"""Maximum ball pooling built on other libraries' GPU searches. Those not installed are left out."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

CAP = 32  # these libraries need one


class Peer(NamedTuple):
    pool: Callable[[Tensor, Tensor, Tensor, float], Tensor]
    cap: int | None


def pool_pairs(out: Tensor, features: Tensor, query_rows: Tensor, point_rows: Tensor) -> None:
    rows = features.flatten(0, 1)[point_rows]
    out.flatten(0, 1).scatter_reduce_(
        0, query_rows[:, None].expand_as(rows), rows, "amax", include_self=False
    )


def with_torch(points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Tensor:
    batch, size, channels = features.shape
    out = features.new_zeros(batch, queries.shape[1], channels)
    step = max(1, 2**30 // (batch * size))
    for first in range(0, queries.shape[1], step):
        near = torch.cdist(queries[:, first : first + step], points) <= radius
        cloud, query, point = near.nonzero(as_tuple=True)
        pool_pairs(out, features, cloud * queries.shape[1] + first + query, cloud * size + point)
    return out


def with_pointnet2(points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Tensor:
    utils = importlib.import_module("pointnet2_ops.pointnet2_utils")
    indices = utils.ball_query(radius, CAP, points, queries)
    grouped: Tensor = utils.grouping_operation(features.transpose(1, 2).contiguous(), indices)
    return grouped.amax(3).transpose(1, 2)


def with_pytorch3d(points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Tensor:
    ops = importlib.import_module("pytorch3d.ops")
    indices = ops.ball_query(queries, points, K=CAP, radius=radius, return_nn=False).idx
    clouds = torch.arange(len(points), device=points.device)[:, None, None]
    pooled = features[clouds, indices.where(indices >= 0, indices[..., :1])].amax(2)
    return pooled.where(indices[..., :1] >= 0, 0)


def with_torch_cluster(points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Tensor:
    clouds = torch.arange(len(points), device=points.device)
    pairs = importlib.import_module("torch_cluster").radius(
        points.flatten(0, 1),
        queries.flatten(0, 1),
        radius,
        clouds.repeat_interleave(points.shape[1]),
        clouds.repeat_interleave(queries.shape[1]),
        max_num_neighbors=CAP,
    )
    out = features.new_zeros(*queries.shape[:2], features.shape[2])
    pool_pairs(out, features, *pairs)
    return out


def installed() -> dict[str, Peer]:
    optional = {
        "pointnet2_ops": with_pointnet2,
        "pytorch3d": with_pytorch3d,
        "torch_cluster": with_torch_cluster,
    }
    found = {name: pool for name, pool in optional.items() if importlib.util.find_spec(name)}
    return {"torch": Peer(with_torch, None)} | {name: Peer(f, CAP) for name, f in found.items()}
