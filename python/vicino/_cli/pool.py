"""Pool a scan's or a survey's features over the ball around each point."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vicino._cli import scans
from vicino._device import Device, add_device_argument, worker_device
from vicino._points import farthest_points
from vicino._progress import Progress
from vicino.io._las_system import Systems
from vicino.io._scan import Array
from vicino.survey._inputs import Survey
from vicino.survey._operations import Pool, where

FIRST_STEP = 4096  # queries
STEP_TIME = 0.5  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scans.add_arguments(parser)
    parser.add_argument("--radius", type=float, required=True, help="in the scan's units")
    parser.add_argument(
        "--queries", metavar="N|FILE", help="N farthest points, or a file's (default: every point)"
    )
    parser.add_argument(
        "--features", metavar="NAME,...", help="columns to pool, or none to count (default: all)"
    )
    parser.add_argument("--reduce", choices=["max", "min", "sum", "mean"], default="max")
    add_device_argument(parser)


def chosen_names(setting: str | None, usual: list[str]) -> list[str]:
    names = usual if setting is None else scans.words(setting)
    if setting is not None and names == ["none"]:
        names = []
    if not names:
        print("There are no feature columns, so the output is each ball's number of points.")
    return names


def pool_of(options: argparse.Namespace, names: list[str], dtype: np.dtype[Any]) -> Pool:
    stored = dtype if names else np.dtype(np.float64)
    return Pool(
        options.radius,
        options.reduce,
        names,
        stored,
        options.flat,
        scans.classes_of(options),
        options.device,
    )


def legend_of(pool: Pool) -> str:
    return f"{pool.names()[0][:30].replace('_', ' ')} within {pool.radius:g}"


def choose_queries(points: Array, setting: str | None, device: Device, systems: Systems) -> Array:
    if setting is None:
        return points
    try:
        count = int(setting)
    except ValueError:
        return scans.read(Path(setting), systems).points
    valid = np.isfinite(points).all(1).sum()
    if not 1 <= count <= valid:
        raise ValueError(f"--queries is {count}; it must be from 1 to {valid}, the valid points")
    with Progress("Sampling"):
        chosen: Array = points[device.get(farthest_points(device.put(points), count))]
    return chosen


def in_steps(pool: Callable[[Array], Array], queries: Array, out: Array) -> None:
    """Of about STEP_TIME, so that progress shows and Ctrl-C works."""
    with Progress("Pooling") as progress:
        done, step = 0, FIRST_STEP
        while done < len(queries):
            start, part = time.perf_counter(), slice(done, done + step)
            out[part] = pool(queries[part])
            done = min(part.stop, len(queries))
            step = 1 + int(step * min(8, STEP_TIME / (time.perf_counter() - start)))
            progress.show(done, len(queries))


def run_in_memory(options: argparse.Namespace) -> None:
    device, systems = worker_device(options.device), Systems()
    scan = scans.read(options.scans[0], systems, options.columns)
    names, features = chosen_names(options.features, scan.names), scan.features
    if names and options.features is not None:
        features = np.stack(list(map(scans.column_of(scan, "--features names"), names)), 1)
    pool = pool_of(options, names, features.dtype)
    counts = scans.counts_in(scan, pool.classes)
    queries = choose_queries(scan.points, options.queries, device, systems)

    start, axes = time.perf_counter(), 2 if pool.flat else 3
    points = where(scan.points, counts).astype(np.result_type(scan.points, queries), copy=False)
    pooled = np.empty((len(queries), len(pool.names())), pool.dtype)
    in_steps(pool.prepare(points[:, :axes], where(features, counts)), queries[:, :axes], pooled)
    print(
        f"Pooled {len(points):,} points around {len(queries):,} queries on {device.name}, "
        f"in {(time.perf_counter() - start) * 1e3:,.1f} ms with set-up and copies."
    )
    scans.write(options, scan, queries, pool.names(), pooled, pooled[:, 0], legend_of(pool))


def run_on_survey(options: argparse.Namespace, survey: Survey) -> None:
    names = chosen_names(options.features, survey.features)
    pool = pool_of(options, names, survey.dtype_of(names, "--features"))
    stored = list(pool.columns())
    scans.print_names(pool.names(), stored)
    scans.run_on_survey(pool, survey, options, stored[0], legend_of(pool))


def run(options: argparse.Namespace) -> None:
    if not options.radius >= 0:
        raise ValueError(f"--radius is {options.radius:g}; it must be 0 or more")
    survey = scans.open_survey(options)
    run_in_memory(options) if survey is None else run_on_survey(options, survey)
