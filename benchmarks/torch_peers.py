"""Searches and maximum ball pooling on plain torch, and on the installed libraries."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

CAP = 32  # for pooling with the libraries that need one


def pool_pairs(out: Tensor, features: Tensor, query_rows: Tensor, point_rows: Tensor) -> None:
    rows = features.flatten(0, 1)[point_rows]
    out.flatten(0, 1).scatter_reduce_(
        0, query_rows[:, None].expand_as(rows), rows, "amax", include_self=False
    )


class Plain:
    """As repositories without a compiled extension do it."""

    cap: int | None = None

    def pool(self, points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Any:
        batch, size, channels = features.shape
        out = features.new_zeros(batch, queries.shape[1], channels)
        step = max(1, 2**30 // (batch * size))
        for first in range(0, queries.shape[1], step):
            near = torch.cdist(queries[:, first : first + step], points) <= radius
            cloud, query, point = near.nonzero(as_tuple=True)
            pool_pairs(
                out, features, cloud * queries.shape[1] + first + query, cloud * size + point
            )
        return out

    def sample(self, points: Tensor, count: int) -> Tensor:
        left = torch.full_like(points[..., 0], torch.inf)
        taken = [left.new_zeros(len(points), 1, dtype=torch.int64)]
        for _ in range(count - 1):
            last = points.take_along_dim(taken[-1].unsqueeze(-1), 1)
            left = left.minimum((points - last).square().sum(-1))
            taken.append(left.argmax(1, keepdim=True))
        return torch.cat(taken, 1)

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Tensor:
        """Padded with -1, or with the first index."""
        size = points.shape[1]
        numbers = torch.arange(size, device=points.device, dtype=torch.int32)
        inside = numbers.where(torch.cdist(queries, points) <= radius, size)
        lowest = inside.topk(k, largest=False).values
        return lowest.where(lowest < size, -1)

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> Tensor | None:
        return torch.cdist(queries, points).topk(k, largest=False).indices


class Pointnet2(Plain):
    cap = CAP

    def __init__(self) -> None:
        self.utils: Any = importlib.import_module("pointnet2_ops.pointnet2_utils")

    def pool(self, points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Any:
        indices = self.ball(points, queries, radius, CAP)
        grouped = self.utils.grouping_operation(features.transpose(1, 2).contiguous(), indices)
        return grouped.amax(3).transpose(1, 2)

    def sample(self, points: Tensor, count: int) -> Any:
        return self.utils.furthest_point_sample(points, count)

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Any:
        return self.utils.ball_query(radius, k, points, queries)

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> None:
        """It finds only three."""


class Pytorch3d(Plain):
    cap = CAP

    def __init__(self) -> None:
        self.ops: Any = importlib.import_module("pytorch3d.ops")

    def pool(self, points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Any:
        indices = self.ball(points, queries, radius, CAP)
        clouds = torch.arange(len(points), device=points.device)[:, None, None]
        pooled = features[clouds, indices.where(indices >= 0, indices[..., :1])].amax(2)
        return pooled.where(indices[..., :1] >= 0, 0)

    def sample(self, points: Tensor, count: int) -> Any:
        return self.ops.sample_farthest_points(points, K=count)[1]

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Any:
        return self.ops.ball_query(queries, points, K=k, radius=radius, return_nn=False).idx

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> Any:
        return self.ops.knn_points(queries, points, K=k).idx


class TorchCluster(Plain):
    cap = CAP

    def __init__(self) -> None:
        self.ops: Any = importlib.import_module("torch_cluster")

    @staticmethod
    def packed(points: Tensor) -> tuple[Tensor, Tensor]:
        clouds = torch.arange(len(points), device=points.device)
        return points.flatten(0, 1), clouds.repeat_interleave(points.shape[1])

    def pool(self, points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Any:
        (x, of_x), (y, of_y) = self.packed(points), self.packed(queries)
        out = features.new_zeros(*queries.shape[:2], features.shape[2])
        pool_pairs(out, features, *self.ops.radius(x, y, radius, of_x, of_y, CAP))
        return out

    def lists(
        self, search: Any, points: Tensor, queries: Tensor, reach: float, k: int, *rest: int
    ) -> Tensor:
        (x, of_x), (y, of_y) = self.packed(points), self.packed(queries)
        rows, columns = search(x, y, reach, of_x, of_y, *rest)
        slots = torch.arange(len(rows), device=x.device) - torch.searchsorted(rows, rows)
        indices: Tensor = rows.new_full((len(y), k), -1)
        indices[rows, slots] = columns % points.shape[1]
        return indices.view(*queries.shape[:2], k)

    def sample(self, points: Tensor, count: int) -> Any:
        rows = self.ops.fps(*self.packed(points), (count - 0.5) / points.shape[1], False)
        return rows.view(len(points), count) % points.shape[1]

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Tensor:
        return self.lists(self.ops.radius, points, queries, radius, k, k)

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> Tensor:
        return self.lists(self.ops.knn, points, queries, k, k)


def installed(on_gpu: bool) -> dict[str, Plain]:
    optional: dict[str, type[Plain]] = {"pytorch3d": Pytorch3d, "torch_cluster": TorchCluster}
    if on_gpu:
        optional["pointnet2_ops"] = Pointnet2
    found = {name: peer() for name, peer in optional.items() if importlib.util.find_spec(name)}
    return {"torch": Plain(), **found}


def sample_with_torch_fps(points: Tensor, count: int) -> Any:
    mask = torch.ones_like(points[..., 0], dtype=torch.bool)
    sample = importlib.import_module("torch_fps").farthest_point_sampling
    return sample(points, mask, count, random_start=False, validate=False)


def sample_with_quickfps(points: Tensor, count: int) -> Any:
    return importlib.import_module("torch_quickfps").sample_idx(points, count, start_idx=0)


def samplers() -> dict[str, Callable[[Tensor, int], Any]]:
    """The installed libraries that only sample."""
    optional = {"torch_fps": sample_with_torch_fps, "torch_quickfps": sample_with_quickfps}
    return {name: sample for name, sample in optional.items() if importlib.util.find_spec(name)}


def filled(indices: Tensor) -> Tensor:
    """Balls padded with their first index, as PointNet++ has them."""
    return indices.where(indices >= 0, indices[..., :1].clamp(min=0)).long()
