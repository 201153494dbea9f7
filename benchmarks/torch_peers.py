"""PointNet++'s searches on plain torch, and on the installed libraries."""

import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor


class Plain:
    """As repositories without a compiled extension do it."""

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
    def __init__(self) -> None:
        self.utils: Any = importlib.import_module("pointnet2_ops.pointnet2_utils")

    def sample(self, points: Tensor, count: int) -> Any:
        return self.utils.furthest_point_sample(points, count)

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Any:
        return self.utils.ball_query(radius, k, points, queries)

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> None:
        """It finds only three."""


class Pytorch3d(Plain):
    def __init__(self) -> None:
        self.ops: Any = importlib.import_module("pytorch3d.ops")

    def sample(self, points: Tensor, count: int) -> Any:
        return self.ops.sample_farthest_points(points, K=count)[1]

    def ball(self, points: Tensor, queries: Tensor, radius: float, k: int) -> Any:
        return self.ops.ball_query(queries, points, K=k, radius=radius, return_nn=False).idx

    def nearest(self, points: Tensor, queries: Tensor, k: int) -> Any:
        return self.ops.knn_points(queries, points, K=k).idx


class TorchCluster(Plain):
    def __init__(self) -> None:
        self.ops: Any = importlib.import_module("torch_cluster")

    @staticmethod
    def packed(points: Tensor) -> tuple[Tensor, Tensor]:
        clouds = torch.arange(len(points), device=points.device)
        return points.flatten(0, 1), clouds.repeat_interleave(points.shape[1])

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


def filled(indices: Tensor) -> Tensor:
    """Balls padded with their first index, as PointNet++ has them."""
    return indices.where(indices >= 0, indices[..., :1].clamp(min=0)).long()
