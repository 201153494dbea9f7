"""From an RGB-D frame to pooled features: three convolutions, lifting, sampling and ball pooling.

On a GPU the frame's work is captured once as a CUDA graph, and replayed for each frame.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

import vicino

FILTERS = 32
QUERIES = 1024
RADIUS = 0.1  # metres
TIMED_CALLS = 10


class Pipeline:
    """Reads `colour` and `depth`. The weights are random, where yours would be trained."""

    def __init__(self, colour: Tensor, depth: Tensor, camera: list[float], scale: float) -> None:
        self.colour, self.depth, self.camera, self.scale = colour, depth, camera, scale
        self.dtype = torch.float16 if depth.is_cuda else torch.float32
        layers = [
            vicino.nn.Conv2d(c, FILTERS, 3, padding=1, activation="relu")
            for c in (4, FILTERS, FILTERS)
        ]
        self.network = torch.nn.Sequential(*layers).to(depth.device, self.dtype)
        self.stages = [self.lift, self.convolve, self.sample, self.pool]

    def lift(self) -> None:
        self.points = vicino.lift(self.depth, self.camera, self.scale)

    def convolve(self) -> None:
        metres = self.points[:, 2].nan_to_num().view(*self.depth.shape, 1)
        image = torch.cat([self.colour / 255, metres], -1).to(self.dtype)
        # Channels-last pixels are already a row of features for each point.
        self.features = self.network(image.permute(2, 0, 1)).permute(1, 2, 0).flatten(0, 1)

    def sample(self) -> None:
        self.samples = vicino.farthest_points(self.points, QUERIES)
        self.centres = vicino.group(self.points, self.samples)

    def pool(self) -> None:
        self.pooled = vicino.ball_pool(self.points, self.centres, self.features, RADIUS)

    def run(self) -> None:
        for stage in self.stages:
            stage()


def prepared(work: Callable[[], None], on_gpu: bool) -> Callable[[], None]:
    work()
    if not on_gpu:
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def milliseconds(work: Callable[[], None], on_gpu: bool) -> float:
    for calls in (1, TIMED_CALLS):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if on_gpu:
            torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3 / TIMED_CALLS


def generated_frame(scale: float) -> tuple[Any, Any]:
    """A ball before a chequered wall, with a margin that has no readings."""
    v, u = np.indices((480, 640))
    bulge = np.sqrt(np.maximum(0, 150**2 - (u - 300) ** 2 - (v - 250) ** 2))
    metres = np.where(bulge > 0, 1.6 - bulge / 350, 2 + u / 640) * (u >= 16)
    wall = np.where(((u // 80 + v // 80) % 2)[..., None], (200, 200, 190), (60, 90, 140))
    colour = np.where(bulge[..., None] > 0, bulge[..., None] * (1.6, 0.6, 0.3), wall)
    return colour.astype(np.uint8), (metres * scale).astype(np.uint16)


def draw(pipeline: Pipeline) -> Image.Image:
    """The frame beside its queries, coloured by their features' three principal components."""
    photo = Image.fromarray(pipeline.colour.cpu().numpy())
    found = pipeline.samples >= 0
    pooled = pipeline.pooled[found].float().cpu()
    components = (pooled - pooled.mean(0)) @ torch.linalg.svd(pooled - pooled.mean(0)).Vh[:3].T
    shades = (components.argsort(0).argsort(0) * 215 // max(len(pooled), 1) + 40).tolist()
    marked = photo.convert("L").point(lambda value: value // 3).convert("RGB")
    pen = ImageDraw.Draw(marked)
    for index, shade in zip(pipeline.samples[found].tolist(), shades, strict=True):
        v, u = divmod(index, photo.width)
        pen.ellipse((u - 4, v - 4, u + 4, v + 4), tuple(shade))
    return Image.fromarray(np.hstack([np.asarray(photo), np.asarray(marked)]))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--frame",
        nargs=2,
        action="append",
        type=Path,
        metavar=("COLOUR", "DEPTH"),
        help="two images; may be repeated (default: a generated frame)",
    )
    parser.add_argument(
        "--camera",
        nargs=4,
        type=float,
        default=[525, 525, 319.5, 239.5],
        metavar=("FX", "FY", "CX", "CY"),
    )
    parser.add_argument("--scale", type=float, default=5000, help="depth values a metre")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("rgbd.png"), help="of the last frame")
    options = parser.parse_args()
    frames = [
        (np.array(Image.open(colour).convert("RGB")), np.array(Image.open(depth)))
        for colour, depth in options.frame or []
    ]
    frames = frames or [generated_frame(options.scale)]
    if any(
        colour.shape[:2] != depth.shape or depth.shape != frames[0][1].shape
        for colour, depth in frames
    ):
        parser.error("all images must be of one size, and depth must have one channel")

    torch.manual_seed(0)
    colour, depth = (torch.tensor(array, device=options.device) for array in frames[0])
    pipeline = Pipeline(colour, depth, options.camera, options.scale)
    run = prepared(pipeline.run, depth.is_cuda)
    for number, frame in enumerate(frames):
        colour.copy_(torch.from_numpy(frame[0]))
        depth.copy_(torch.from_numpy(frame[1]))
        run()
        pooled = pipeline.pooled
        print(f"frame {number}: {tuple(pooled.shape)} features, mean {pooled.mean():.4f}")
    draw(pipeline).save(options.picture)

    print(f"{'whole frame':12}{milliseconds(run, depth.is_cuda):9.3f} ms")
    for stage in pipeline.stages:
        alone = prepared(stage, depth.is_cuda)
        print(f"{stage.__name__:12}{milliseconds(alone, depth.is_cuda):9.3f} ms")


if __name__ == "__main__":
    main()
