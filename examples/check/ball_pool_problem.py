"""A problem: for each query, the largest feature of the points within a radius."""

import torch
from torch import Tensor

batch_size = 4
num_points = 512
num_queries = 64
in_channels = 32
radius = 0.12


class Model(torch.nn.Module):
    def __init__(self, in_channels: int, radius: float) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.radius = radius

    def forward(self, points: Tensor, queries: Tensor, features: Tensor) -> Tensor:
        dx, dy, dz = (points[:, None] - queries[:, :, None]).unbind(-1)
        inside = ((dx * dx + dy * dy) + dz * dz <= self.radius**2).unsqueeze(-1)
        largest = features[:, None].where(inside, -torch.inf).amax(2)
        return largest.where(inside.any(2), 0)


def get_inputs() -> list[Tensor]:
    # In the unit cube a ball holds about three points. Normal coordinates would leave most empty.
    return [
        torch.rand(batch_size, num_points, 3),
        torch.rand(batch_size, num_queries, 3),
        torch.randn(batch_size, num_points, in_channels),
    ]


def get_init_inputs() -> list[float]:
    return [in_channels, radius]
