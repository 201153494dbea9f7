"""Pool a scan's or a survey's features over the ball around each point."""

import argparse
import re
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vicino import farthest_points, io
from vicino._cli import scan_options, scans
from vicino._device import Device, worker_device
from vicino._progress import Progress
from vicino.io._las_file import LasFile
from vicino.io._las_outputs import is_las
from vicino.io._las_system import Systems
from vicino.io._scan import Array, rows_of, side_by_side
from vicino.survey._inputs import Survey, bytes_in
from vicino.survey._operations import Pool, where
from vicino.survey._outputs import is_folder
from vicino.survey._streaming import pool_around


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_options.add_arguments(parser, least_scans="*")  # --queries may have taken the scan
    parser.add_argument("--radius", type=float, required=True, help="in the unit of x and y")
    parser.add_argument(
        "--queries",
        nargs="+",
        action="extend",
        default=[],
        metavar="N|PATH",
        help="N farthest points, or those of other files and folders (default: every point)",
    )
    parser.add_argument(
        "--features", metavar="NAME,...", help="columns to pool, or none to count (default: all)"
    )
    parser.add_argument("--reduce", choices=["max", "min", "sum", "mean"], default="max")


def chosen_names(setting: str | None, default: list[str]) -> list[str]:
    names = default if setting is None else scan_options.words(setting)
    if setting is not None and names == ["none"]:
        names = []
    if len(set(names)) < len(names):
        raise ValueError(f"--features is {setting}; it must name each column once")
    if not names:
        print("There are no feature columns, so the output is each ball's number of points.")
    return names


def pool_of(
    options: argparse.Namespace, names: list[str], dtype: np.dtype[Any], columns: list[str]
) -> Pool:
    return Pool(
        radius=options.radius,
        reduce=options.reduce,
        features=names,
        dtype=dtype if names else np.dtype(np.float64),
        flat=options.flat,
        neighbours=scan_options.neighbours_of(options, columns),
        device=options.device,
    )


def pool_of_survey(options: argparse.Namespace, survey: Survey) -> Pool:
    names = chosen_names(options.features, survey.features)
    return pool_of(options, names, survey.dtype_of(names, "--features"), survey.features)


def legend_of(pool: Pool) -> str:
    return f"{pool.names()[0][:30].replace('_', ' ')} within {pool.radius:g}"


def write(
    options: argparse.Namespace, pool: Pool, queries: io.Scan, pooled: Array, backdrop: Array | None
) -> None:
    new = dict(zip(pool.names(), pooled.T, strict=True))
    scans.write(options, queries, new, pooled[:, 0], legend_of(pool), backdrop)


def farthest_rows(points: Array, count: int, device: Device) -> Array:
    valid = np.isfinite(points).all(1).sum()
    if not 1 <= count <= valid:
        raise ValueError(f"--queries is {count}; it must be from 1 to {valid}, the valid points")
    with Progress("Sampling"):
        return device.get(farthest_points(device.put(points), count))


def run_in_memory(options: argparse.Namespace, count: int | None, files: list[Path]) -> None:
    device, systems = worker_device(options.device), Systems()
    queries = scan = scans.read_input(options, systems)
    names = chosen_names(options.features, scan.names)
    columns = list(map(scans.column_of(scan, "--features names"), names))
    # As in a survey, the results have the type that `features` has for the whole scan.
    dtype = np.result_type(np.float32, *{c.dtype for c in [*columns, *scan.columns.values()]})
    pool = pool_of(options, names, dtype, scan.names)
    is_neighbour = scans.neighbours_in(scan, options)
    if files:
        queries = scans.read(files[0], systems, None)
    elif count is not None:
        points = scan._units.isotropic(scan.points)
        if pool.neighbours.skips_withheld:
            points = np.where(scan.columns["withheld"][:, None] == 0, points, np.nan)
        queries = rows_of(scan, farthest_rows(points, count, device))

    start, axes = time.perf_counter(), 2 if pool.flat else 3
    # A file without a coordinate system is in the other's.
    points, centres = (systems.units.isotropic(each.points) for each in (scan, queries))
    centres = centres[:, :axes]
    points = where(points, is_neighbour).astype(np.result_type(points, centres), copy=False)
    features = where(side_by_side(columns, len(scan.points), dtype), is_neighbour)
    with Progress("Pooling") as progress:
        search = pool.prepare(points[:, :axes], features)
        pooled = pool.in_steps(search, centres, progress.counter(len(centres)))
    print(
        f"Pooled {len(points):,} points around {len(centres):,} queries on {device.name}, "
        f"in {(time.perf_counter() - start) * 1e3:,.1f} ms with set-up and copies."
    )
    write(options, pool, queries, pooled, scan.points)


def run_around_file(options: argparse.Namespace, path: Path) -> None:
    """The queries are in memory, and the survey is not."""
    survey = Survey(options.scans)
    inputs = [path, *(tile.path for tile in survey.tiles)]
    scan_options.check_single_output(options, inputs, streams=True)
    pool, queries = pool_of_survey(options, survey), scans.read(path, survey.systems, options)
    scans.print_units(options, survey.units)
    # A file without a coordinate system is in the survey's.
    first = next(iter(survey.systems.first_of.values()), survey.tiles[0].path)
    queries = replace(queries, _las=queries._las or LasFile(first), _units=survey.units)
    with Progress("Pooling") as progress:
        centres = survey.units.isotropic(queries.points)
        pooled = pool_around(pool, survey, centres, bytes_in(options.memory), progress)
    write(options, pool, queries, pooled, None)


def run_on_survey(options: argparse.Namespace, survey: Survey) -> None:
    pool = pool_of_survey(options, survey)
    stored = list(pool.columns())
    for name, stored_name in zip(pool.names(), stored, strict=True):
        if name != stored_name:
            print(f"{name} is stored as {stored_name}.")
    scans.run_on_survey(pool, survey, options, stored[0], legend_of(pool))


def run(options: argparse.Namespace) -> None:
    if not options.radius >= 0:
        raise ValueError(f"--radius is {options.radius:g}; it must be 0 or more")
    if not options.scans and len(options.queries) == 2:  # as in --queries 100 scan.ply
        options.scans = [Path(options.queries.pop())]
    if not options.scans:
        raise ValueError("no scan was given. Name the scans before --queries")
    first, *others = options.scans
    if len(options.queries) == 1 and re.fullmatch(r"[-+]?\d+", options.queries[0]):
        if others or first.is_dir() or is_folder(options.output):
            raise ValueError("--queries takes one input, and -o FILE, when it is a number")
        scan_options.check_single_output(options, [first])
        run_in_memory(options, int(options.queries[0]), [])
        return
    files = list(map(Path, options.queries))
    is_one_file = len(files) == 1 and not files[0].is_dir() and not is_folder(options.output)
    if (
        is_one_file
        and (first.is_dir() or is_las(first))
        and not (is_las(files[0]) and is_las(Path(options.output)))
    ):
        run_around_file(options, files[0])
    elif survey := scan_options.open_survey(options, files):
        run_on_survey(options, survey)
    else:
        run_in_memory(options, None, files)
