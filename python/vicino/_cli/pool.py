"""Pool a scan's features over the ball around each query."""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vicino import io
from vicino._cli.device import Device, add_device_argument, choose_device
from vicino._cli.files import check_output, replacing
from vicino._cli.picture import draw
from vicino._index import PointIndex
from vicino._points import ball_pool, farthest_points
from vicino._progress import Progress
from vicino.io import _las, _ply
from vicino.io._scan import Array

FIRST_STEP = 4096  # queries
STEP_TIME = 0.5  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scan", type=Path, help="PLY, PCD, LAS, LAZ, .bin, NPY, NPZ, XYZ, PTS or CSV"
    )
    parser.add_argument("--radius", type=float, required=True, help="in the scan's units")
    parser.add_argument(
        "--queries", metavar="N|FILE", help="N farthest points, or a file's (default: every point)"
    )
    parser.add_argument(
        "--features", metavar="NAME,...", help="columns to pool, or none to count (default: all)"
    )
    parser.add_argument(
        "--columns",
        metavar="N|NAME,...",
        help="for .bin, .npy and text: what the scan's columns are",
    )
    parser.add_argument("--reduce", choices=["max", "min", "sum", "mean"], default="max")
    add_device_argument(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a .npy, .ply, .las or .laz file"
    )
    parser.add_argument("--picture", type=Path, metavar="OUT.png", help="draw the first feature")


def words(setting: str) -> list[str]:
    return [word.strip().lower() for word in setting.split(",")]


def read(path: Path, columns: str | None = None) -> io.Scan:
    with Progress(f"Reading {path}"):
        return io.read(
            path,
            columns=None
            if columns is None
            else int(columns)
            if columns.isdecimal()
            else words(columns),
        )


def choose_features(scan: io.Scan, setting: str | None) -> tuple[Array, list[str]]:
    if setting is None:
        return scan.features, scan.names
    if words(setting) == ["none"]:
        return scan.features[:, :0], []
    columns = dict(zip([*"xyz", *scan.names], [*scan.points.T, *scan.features.T], strict=True))
    for name in words(setting):
        if name not in columns:
            raise ValueError(
                f"--features names {name!r}, but the columns are: {', '.join(columns)}"
            )
    return np.stack([columns[name] for name in words(setting)], 1), words(setting)


def choose_queries(points: Array, setting: str | None, device: Device) -> Array:
    if setting is None:
        return points
    try:
        count = int(setting)
    except ValueError:
        return read(Path(setting)).points
    valid = np.isfinite(points).all(1).sum()
    if not 1 <= count <= valid:
        raise ValueError(f"--queries is {count}; it must be from 1 to {valid}, the valid points")
    with Progress("Sampling"):
        chosen: Array = points[device.get(farthest_points(device.put(points), count))]
    return chosen


def pool(
    points: Array, queries: Array, features: Array, radius: float, reduce: str, device: Device
) -> Array:
    """In steps of about STEP_TIME, so that progress shows and Ctrl-C works."""
    pooled = np.empty((len(queries), features.shape[1]), features.dtype)
    with Progress("Pooling") as progress:
        index = PointIndex(
            device.put(points.astype(np.result_type(points, queries), copy=False)), radius
        )
        rows = device.put(features)
        done, step = 0, FIRST_STEP
        while done < len(queries):
            start, part = time.perf_counter(), slice(done, done + step)
            pooled[part] = device.get(
                ball_pool(index, device.put(queries[part]), rows, radius, reduce=reduce)
            )
            done = min(part.stop, len(queries))
            step = 1 + int(step * min(8, STEP_TIME / (time.perf_counter() - start)))
            progress.show(done, len(queries))
    return pooled


def write(
    file: BinaryIO, suffix: str, scan: io.Scan, queries: Array, pooled: Array, names: list[str]
) -> None:
    if suffix == ".npy":
        np.save(file, pooled)
    elif suffix == ".ply":
        _ply.write(file, queries, pooled, names)
    else:
        valid = np.isfinite(queries).all(1)
        if not valid.all():
            print(
                f"LAS cannot hold NaN or infinity, so {(~valid).sum():,} such queries are left out."
            )
        _las.write(file, queries[valid], pooled[valid], names, scan._las_header, suffix == ".laz")


def run(options: argparse.Namespace) -> None:
    inputs = [options.scan, Path(options.queries or options.scan)]
    check_output(options.output, [".npy", ".ply", ".las", ".laz"], inputs)
    if options.picture:
        check_output(options.picture, [".png"], inputs)
    if not options.radius >= 0:
        raise ValueError(f"--radius is {options.radius:g}; it must be 0 or more")
    device = choose_device(options.device)
    suffix = options.output.suffix.lower()
    scan = read(options.scan, options.columns)
    features, names = choose_features(scan, options.features)
    if suffix in {".las", ".laz"}:
        _las.check_writable(len(names))
    queries = choose_queries(scan.points, options.queries, device)
    reduce, names = options.reduce, [f"{options.reduce}_{name}" for name in names]
    if not names:
        print("There are no feature columns, so the output is each ball's number of points.")
        features, reduce, names = np.ones((len(features), 1)), "sum", ["neighbours"]

    start = time.perf_counter()
    pooled = pool(scan.points, queries, features, options.radius, reduce, device)
    print(
        f"Pooled {len(features):,} points around {len(queries):,} queries on {device.name}, "
        f"in {(time.perf_counter() - start) * 1e3:,.1f} ms with set-up and copies."
    )
    with ExitStack() as outputs, Progress("Writing"):
        write(
            outputs.enter_context(replacing(options.output)), suffix, scan, queries, pooled, names
        )
        if options.picture:
            legend = f"{names[0][:30].replace('_', ' ')} within {options.radius:g}"
            picture = draw(scan.points, queries, pooled[:, 0], options.scan.name, legend)
            picture.save(outputs.enter_context(replacing(options.picture)), "PNG")
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    print(f"Wrote {options.output}: {pooled.dtype} {pooled.shape} of {shown}")
    if options.picture:
        print(f"Wrote {options.picture}")
