"""Pool a generated street scene, check it against brute force, time it and draw it."""

import argparse
from pathlib import Path

import numpy as np

from vicino._cli.picture import draw
from vicino._core import PoolCall
from vicino._device import add_device_argument, choose_device
from vicino._files import check_output, replacing
from vicino._points import ball_pool
from vicino._street import street_sweep

RADIUS = 0.4
CHANNELS = 32
CHECKED = 2000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_argument(parser)
    parser.add_argument("--picture", type=Path, default=Path("vicino-demo.png"), metavar="OUT.png")


def run(options: argparse.Namespace) -> None:
    check_output(options.picture, [".png"], [])
    device = choose_device(options.device)
    rng = np.random.default_rng(0)
    sweep = street_sweep(rng)
    points = np.ascontiguousarray(sweep[:, :3])
    features = rng.standard_normal((len(points), CHANNELS), np.float32)
    features[:, 0] = sweep[:, 3]
    print(f"Scene    a generated LiDAR sweep of {len(points):,} points, each also a query")

    on_device = device.put(points)
    arrays = on_device, on_device, device.put(features)
    pooled, counts = map(device.get, ball_pool(*arrays, RADIUS, return_counts=True))
    print(
        f"Pooling  the maximum of {CHANNELS} channels within {RADIUS} m, "
        f"{counts.mean():.0f} neighbours on average"
    )

    sample = rng.choice(len(points), CHECKED, replace=False)
    some = PoolCall(points, points[sample], features, radius=RADIUS, with_counts=True)
    expected, expected_counts, _ = some.reference()
    wrong = (pooled[sample] != expected).any(1) | (counts[sample] != expected_counts)
    if wrong.any():
        raise RuntimeError(f"{wrong.sum()} of {CHECKED:,} queries differ from the reference")
    print(f"Check    {CHECKED:,} random queries equal the brute-force reference exactly")

    seconds = PoolCall(*arrays, radius=RADIUS).seconds(5 if device.ordinal is None else 100)
    print(f"Time     {seconds * 1e3:.3g} ms a call on {device.name}, index build included")

    with replacing(options.picture) as file:
        legend = f"max of reflectance within {RADIUS} m"
        draw(points, points, pooled[:, 0], "A generated street", legend).save(file, "PNG")
    print(f"Picture  {options.picture}")
