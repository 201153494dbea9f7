"""KNN_CUDA."""

import torch
from torch import Tensor

from vicino.compat import _calls
from vicino.compat._coordinates import check_clouds

__all__ = ["KNN"]


class KNN(torch.nn.Module):
    """Takes (B, D, N) and gives (B, k, M). With `transpose_mode`, (B, N, D) gives (B, M, k)."""

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self._t = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Distances, not squared, and int64 indices."""

        def turned(rows: Tensor) -> Tensor:
            return rows if self._t else rows.mT

        points, queries = (turned(cloud.detach().float()) for cloud in (ref, query))
        check_clouds(3, ref=points, query=queries)
        if self.k > points.shape[1]:
            raise ValueError(f"k is {self.k}, but ref has only {points.shape[1]} points")
        indices, squares = _calls.knn(points, queries, self.k)
        return turned(squares.sqrt()).contiguous(), turned(indices.clamp(min=0).long()).contiguous()
