"""Time the convolution of examples/tiles/conv.cu, at the best of eight tiles, beside conv2d."""

import argparse
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import vicino
from conv import LAYERS, Problem
from table import print_row
from vicino import TileConfig

SOURCE = Path(__file__).parents[1] / "examples/tiles/conv.cu"
TILES = [
    TileConfig(128, 64, 64, 3, 128),
    TileConfig(192, 64, 64, 6, 384),
    TileConfig(128, 128, 64, 3, 128),
    TileConfig(128, 128, 64, 6, 256),
    TileConfig(192, 128, 64, 4, 384),
    TileConfig(192, 128, 64, 5, 384),
    TileConfig(256, 128, 64, 4, 256),
    TileConfig(256, 128, 64, 4, 512),
]


def measure(name: str) -> dict[str, str]:
    layer = LAYERS[name]
    torch.backends.cudnn.benchmark = False  # for the float32 reference
    problem = Problem(layer, "cuda", fused=False, plain_weight=False)
    torch.backends.cudnn.benchmark = True
    constants = {"taps": layer.size, "stride": layer.stride, "padding": layer.padding}
    kernel = vicino.Kernel(SOURCE, "conv", constants=constants)
    weight = problem.weight.permute(0, 2, 3, 1).flatten(1)
    expected = problem.expected.permute(0, 2, 3, 1).half().contiguous()
    out = torch.empty_like(expected)

    def arguments(x: Tensor) -> tuple[Tensor, ...]:
        return x.permute(0, 2, 3, 1), weight, out.flatten(0, 2)

    def convolve(x: Tensor) -> Tensor:
        kernel(*arguments(x))
        return out.permute(0, 3, 1, 2)

    first = arguments(problem.inputs[0])
    best = kernel.tune(*first, tiles=TILES, reference=expected.flatten(0, 2), verbose=False)
    times = problem.times({"example": convolve, "own": partial(problem.with_vicino, vicino.conv2d)})
    return {
        "Layer": name,
        "Example": f"{times['example']:.1f}",
        "Its tile": str(best).removeprefix("TileConfig"),
        "`conv2d`": f"{times['own']:.1f}",
        "cuDNN": f"{times['torch']:.1f}",
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.backends.cudnn.allow_tf32 = False
    for number, name in enumerate(["classic", "r50-3x3-56", "r50-3x3-14", "camera-3x3"]):
        print_row(measure(name), number == 0)


if __name__ == "__main__":
    main()
