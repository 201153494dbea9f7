"""Tune conv.cu against torch's convolution, and run it. Needs a CUDA GPU."""

from pathlib import Path

import torch

import vicino
from vicino import TileConfig

conv = vicino.Kernel(
    Path(__file__).with_name("conv.cu"), "conv", constants={"taps": 3, "stride": 1, "padding": 1}
)

x = torch.randn(8, 56, 56, 64, dtype=torch.float16, device="cuda")  # N, H, W, C
weight = torch.randn(128, 3, 3, 64, dtype=torch.float16, device="cuda") / 24
out = x.new_empty(8, 56, 56, 128)
arguments = x, weight.flatten(1), out.flatten(0, 2)

images, filters = (tensor.permute(0, 3, 1, 2).double() for tensor in (x, weight))
expected = torch.conv2d(images, filters, padding=1).permute(0, 2, 3, 1).half()
tiles = [TileConfig(m, n, 32, 3, 2 * m) for m in (64, 128) for n in (64, 128)]
best = conv.tune(*arguments, tiles=tiles, reference=expected.flatten(0, 2))

conv(*arguments)
print(f"{best} differs from torch by at most {(out - expected).abs().max():.1g}")
