"""A problem: a 3x3 convolution in float16, on channels-last images."""

from typing import Any

import torch
from torch import Tensor

batch_size = 128
in_channels = 128
out_channels = 128
side = 64


class Model(torch.nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = torch.nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False).half()
        self.conv.weight.data = self.conv.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Any:
        return self.conv(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch_size, side, side, in_channels).half().permute(0, 3, 1, 2)]


def get_init_inputs() -> list[int]:
    return [in_channels, out_channels]
