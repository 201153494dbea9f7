"""Time MinkUNet34C on the MinkowskiEngine adapter, beside the same network on the spconv adapter.

Prints a Markdown table in milliseconds. Both get the same weights, and their outputs are compared
first. Each time includes making the sparse tensor and all kernel maps. A GPU runs inference in
float16, and trains under autocast.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import vicino
from models import sparse_unet
from table import print_row
from timing import eager_time, wall_time
from vicino._device import add_device_argument, choose_device
from vicino._street import street_sweep
from vicino.compat import MinkowskiEngine
from vicino.compat.MinkowskiEngine.modules.resnet_block import BasicBlock
from vicino.compat.spconv import pytorch as sp

ME: Any = MinkowskiEngine
Steps = list[tuple[int, int, int]]


def normed(kind: Any, *sizes: int) -> list[nn.Module]:
    return [kind(*sizes, dimension=3), ME.MinkowskiBatchNorm(sizes[1])]


def block(channels: int, filters: int) -> nn.Module:
    widening = nn.Sequential(*normed(ME.MinkowskiConvolution, channels, filters, 1))
    return BasicBlock(
        channels, filters, downsample=None if channels == filters else widening, dimension=3
    )


class Level(nn.Module):
    """As in models.py, with its parameters in the same order."""

    def __init__(self, channels: int, steps: Steps) -> None:
        super().__init__()
        (width, blocks, filters), *deeper = steps
        inner, returned = ([Level(width, deeper)], deeper[0][2]) if deeper else ([], width)
        self.detour = nn.Sequential(
            *normed(ME.MinkowskiConvolution, channels, width, 2, 2),
            ME.MinkowskiReLU(),
            *(block(width, width) for _ in range(blocks)),
            *inner,
            *normed(ME.MinkowskiConvolutionTranspose, returned, filters, 2, 2),
            ME.MinkowskiReLU(),
        )
        self.join = nn.Sequential(block(filters + channels, filters), block(filters, filters))

    def forward(self, x: Any) -> Any:
        return self.join(ME.cat(self.detour(x), x))


def minkunet() -> nn.Module:
    steps = [(32, 2, 96), (64, 3, 96), (128, 4, 128), (256, 6, 256)]
    stem = *normed(ME.MinkowskiConvolution, 6, 32, 5), ME.MinkowskiReLU()
    return nn.Sequential(*stem, Level(32, steps), ME.MinkowskiLinear(96, 20))


@torch.no_grad()
def copy_weights(source: nn.Module, target: nn.Module) -> None:
    """From spconv's (F, z, y, x, C) to (taps, C, F). Both read a kernel of 1 as (C, F)."""
    for old, new in zip(source.state_dict().values(), target.state_dict().values(), strict=True):
        new.copy_(old.flatten(1, 3).permute(1, 2, 0) if new.dim() == 3 else old.view(new.shape))
    for norm in target.modules():
        if isinstance(norm, nn.BatchNorm1d):
            norm.eps = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, help="a scan; by default, a generated sweep")
    parser.add_argument("--size", type=float, default=0.05, help="of a voxel")
    parser.add_argument("--every", type=int, default=1, help="keep one point in this many")
    parser.add_argument("--rounds", type=int, default=3, help="of both in turn; the best counts")
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    on_cpu = device.ordinal is None
    xyz = (
        vicino.io.read(options.scan).points
        if options.scan
        else street_sweep(np.random.default_rng(0))[:, :3]
    )
    zyx = torch.tensor(xyz[:: options.every], device="cpu" if on_cpu else device.ordinal).flip(1)
    sites = vicino.voxelize(zyx - zyx.amin(0), options.size)[0]
    shape = (sites[:, 1:].amax(0) // 16 * 16 + 16).tolist()  # so that spconv drops no output
    coordinates = sites[:, [0, 3, 2, 1]].contiguous()
    models = {
        "spconv": sparse_unet().to(sites.device),
        "MinkowskiEngine": minkunet().to(sites.device),
    }
    colours = torch.randn(len(sites), 6, device=sites.device)

    def infer(name: str, features: Tensor) -> Any:
        if name == "spconv":
            return models[name](sp.SparseConvTensor(features, sites, shape, 1)).features
        return models[name](ME.SparseTensor(features, coordinates)).features

    def train(name: str) -> None:
        models[name].zero_grad()
        with torch.autocast(sites.device.type, enabled=not on_cpu):
            scores = infer(name, colours)
        scores.float().square().mean().backward()

    def compare(task: str, call: Any, heading: bool) -> None:
        time = partial(wall_time if on_cpu else eager_time, budget=0.5 / options.every)
        rounds = [[time(partial(call, name)) for name in models] for _ in range(options.rounds)]
        best = np.min(rounds, 0) / 1e3
        row = {name: f"{one:,.1f}" for name, one in zip(models, best, strict=True)}
        row["Ratio"] = f"{best[1] / best[0]:.2f}"
        print_row({"MinkUNet34C": task} | row, heading=heading)

    with torch.no_grad():
        infer("spconv", colours)  # sets the norms' statistics
        copy_weights(*(model.eval() for model in models.values()))
        expected, found = (infer(name, colours) for name in models)
    if (found - expected).norm() > 0.01 * expected.norm():
        raise SystemExit("The networks' outputs differ")
    print(f"On {device.name}, on {len(sites):,} sites:\n")
    for model in models.values():
        model.train()
    compare("forward and backward", train, heading=True)
    dtype = torch.float32 if on_cpu else torch.float16
    for model in models.values():
        model.eval().to(dtype)
    with torch.no_grad():
        compare("inference", partial(infer, features=colours.to(dtype)), heading=False)


if __name__ == "__main__":
    main()
