"""Pool a scan's features over the ball around each query."""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vicino._cli.device import Device, add_device_argument, choose_device
from vicino._cli.files import check_output, read_table, replacing
from vicino._cli.picture import draw
from vicino._core import PoolCall
from vicino._points import farthest_points


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scan", type=Path, help="a KITTI .bin or a .npy; columns after x, y, z are the features"
    )
    parser.add_argument("--radius", type=float, required=True, help="in the scan's units")
    parser.add_argument(
        "--queries", metavar="N|FILE", help="N farthest points, or a file's (default: every point)"
    )
    parser.add_argument("--reduce", choices=["max", "min", "sum", "mean"], default="max")
    add_device_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.npy")
    parser.add_argument("--picture", type=Path, metavar="OUT.png", help="draw the first feature")


def choose_queries(points: NDArray[Any], setting: str | None, device: Device) -> NDArray[Any]:
    if setting is None:
        return points
    try:
        count = int(setting)
    except ValueError:
        return read_table(Path(setting))[:, :3]
    valid = np.isfinite(points).all(1).sum()
    if not 1 <= count <= valid:
        raise ValueError(f"--queries is {count}; it must be from 1 to {valid}, the valid points")
    chosen: NDArray[Any] = points[device.get(farthest_points(device.put(points), count))]
    return chosen


def run(options: argparse.Namespace) -> None:
    inputs = [options.scan, Path(options.queries or options.scan)]
    check_output(options.output, ".npy", inputs)
    if options.picture:
        check_output(options.picture, ".png", inputs)
    table = read_table(options.scan)
    points, features = table[:, :3], table[:, 3:]
    device = choose_device(options.device)
    queries = choose_queries(points, options.queries, device)
    reduce, label = options.reduce, f"{options.reduce} of the first feature"
    if features.shape[1] == 0:
        print("The scan has no feature columns, so the output is each ball's number of points.")
        features, reduce, label = np.ones((len(points), 1)), "sum", "number of points"

    start = time.perf_counter()
    arrays = device.put(points), device.put(queries), device.put(features)
    call = PoolCall(*arrays, options.radius, reduce)
    pooled = device.get(call.pool(False))
    seconds = time.perf_counter() - start

    with ExitStack() as outputs:
        np.save(outputs.enter_context(replacing(options.output)), pooled)
        if options.picture:
            legend = f"{label} within {options.radius:g}"
            picture = draw(points, queries, pooled[:, 0], options.scan.name, legend)
            picture.save(outputs.enter_context(replacing(options.picture)), "PNG")
    print(
        f"Pooled {len(points):,} points around {len(queries):,} queries on {device.name}, "
        f"by {call.method}, in {seconds * 1e3:.1f} ms with set-up and copies."
    )
    print(f"Wrote {options.output}: {pooled.dtype} {pooled.shape}")
    if options.picture:
        print(f"Wrote {options.picture}")
