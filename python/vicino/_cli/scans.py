"""What `pool`, `normals` and `thin` share: their options, a run on a survey, and one in memory."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from vicino import io
from vicino._cli.picture import draw
from vicino._device import check_device_name, worker_device
from vicino._files import check_output, replacing
from vicino._progress import Progress
from vicino.io import _las, _ply
from vicino.io._las_columns import Columns
from vicino.io._las_file import LasFile
from vicino.io._las_system import Systems
from vicino.io._scan import Array, output_names
from vicino.survey import _engine
from vicino.survey._inputs import Survey, bytes_in, is_folder, is_las
from vicino.survey._operations import Classes, Operation

MOST_DRAWN = 400_000  # points of a survey


def words(setting: str) -> list[str]:
    return [word.strip().lower() for word in setting.split(",")]


def class_numbers(setting: str) -> tuple[int, ...]:
    if not all(word.isdecimal() and int(word) < 256 for word in words(setting)):
        raise argparse.ArgumentTypeError(
            f"{setting!r} is not a list of classes from 0 to 255, such as 2,6"
        )
    return tuple(sorted(set(map(int, words(setting)))))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scans",
        type=Path,
        nargs="+",
        metavar="scan",
        help="LAS and LAZ files and folders, or one PLY, PCD, .bin, NPY, NPZ, XYZ, PTS or CSV file",
    )
    parser.add_argument(
        "-o", "--output", required=True, help="a folder/, or a .npy, .ply, .las or .laz file"
    )
    parser.add_argument(
        "--columns",
        metavar="N|NAME,...",
        help="for .bin, .npy and text: what the scan's columns are",
    )
    parser.add_argument("--flat", action="store_true", help="measure in x and y only")
    parser.add_argument("--classes", type=class_numbers, metavar="N,...", help="only these count")
    parser.add_argument(
        "--skip-classes", type=class_numbers, default=(), metavar="N,...", help="these do not count"
    )
    parser.add_argument("--skip-withheld", action="store_true", help="nor do withheld points")
    parser.add_argument(
        "--memory", metavar="SIZE", help="for each worker, such as 2G (default: 128M)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of Dask, to share the work")
    parser.add_argument("--picture", type=Path, metavar="OUT.png", help="draw the result")


def classes_of(options: argparse.Namespace) -> Classes:
    return Classes(options.classes, options.skip_classes, options.skip_withheld)


def open_survey(options: argparse.Namespace) -> Survey | None:
    """Checks the outputs. Returns None for work in memory, which is any but from LAS to LAS."""
    first, *others = options.scans
    queries = getattr(options, "queries", None)
    inputs = [*options.scans, Path(queries or first)]
    bytes_in(options.memory)
    if "device" in options:
        (check_device_name if options.scheduler else worker_device)(options.device)
    if options.picture and not (
        is_folder(options.output) and options.picture.parent == Path(options.output)
    ):
        check_output(options.picture, [".png"], inputs)
    elif options.picture and options.picture.suffix.lower() != ".png":
        raise ValueError(f"{options.picture} must end in .png")
    if others or first.is_dir() or is_folder(options.output):
        if queries:
            raise ValueError("--queries takes one input, and -o FILE")
    elif queries or not (is_las(first) and is_las(Path(options.output))):
        check_output(Path(options.output), [".npy", ".ply", ".las", ".laz"], inputs)
        if options.scheduler or options.memory:
            raise ValueError(
                "--memory and --scheduler need LAS or LAZ files in and out, and no --queries"
            )
        return None
    if options.columns:
        raise ValueError(f"columns was given, but {first} names its own")
    return Survey(options.scans)


def print_names(names: list[str], stored: list[str]) -> None:
    for name, own in zip(names, stored, strict=True):
        if not name.isascii() or len(name) > len(own):
            print(f"{name} is stored as {own}.")


def listed(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def sample_of(paths: list[Path], step: int, name: str) -> Array:
    """x, y, z and a column, of every so many points."""
    parts = [np.empty((0, 4))]
    for columns in map(Columns, map(LasFile, paths)):
        for points in columns.las.blocks(0, columns.las.count, 200_000):
            # At random, since a fixed step would follow the scanner's pattern.
            some = points[np.random.default_rng(0).random(len(points)) * step < 1]
            parts.append(np.column_stack([columns.values(some, n) for n in [*"xyz", name.lower()]]))
    return np.concatenate(parts)


def run_on_survey(
    operation: Operation, survey: Survey, options: argparse.Namespace, drawn: str, legend: str
) -> None:
    start = time.perf_counter()
    report = _engine.run(operation, survey, options.output, options.memory, options.scheduler)
    if report.resumed:
        print(f"An earlier run had finished {report.resumed} of the {len(report.outputs)} outputs.")
    for name in sorted(report.replaced):
        print(f"Replaced the column {name}.")
    names = list(operation.columns() or ())
    print(
        f"Wrote {options.output}: {report.count:,} "
        + (f"points with {listed(names)}" if names else f"of {survey.count:,} points")
        + (f" in {len(report.outputs):,} files" if len(report.outputs) > 1 else "")
        + f", in {time.perf_counter() - start:.1f} s."
    )
    if options.picture:
        with Progress("Drawing"), replacing(options.picture) as file:
            sample = sample_of(report.outputs, report.count // MOST_DRAWN + 1, drawn)
            points = sample[:, :3]
            title = options.scans[0].absolute().name
            draw(points, points, sample[:, 3], title, legend, f"{report.count:,} points").save(
                file, "PNG"
            )
        print(f"Wrote {options.picture}")


def read(path: Path, systems: Systems, columns: str | None = None) -> io.Scan:
    given = None if columns is None else int(columns) if columns.isdecimal() else words(columns)
    with Progress(f"Reading {path}"):
        scan = io.read(path, columns=given)
    if scan._las is not None:
        systems.add(scan._las)
    return scan


def column_of(scan: io.Scan, option: str) -> Callable[[str], Array]:
    columns = dict(zip([*"xyz", *scan.names], [*scan.points.T, *scan.features.T], strict=True))

    def column(name: str) -> Array:
        if name not in columns:
            raise ValueError(f"{option} {name!r}, but the columns are: {', '.join(columns)}")
        found: Array = columns[name]
        return found

    return column


def counts_in(scan: io.Scan, classes: Classes) -> Array:
    return classes.counts(column_of(scan, "the options for classes need"), len(scan.points))


def write(
    options: argparse.Namespace,
    scan: io.Scan,
    points: Array,
    names: list[str],
    values: Array,
    drawn: Array,
    legend: str,
) -> None:
    """A .npy file gets only the values."""
    path = Path(options.output)
    suffix = path.suffix.lower()
    with ExitStack() as outputs, Progress("Writing"):
        file = outputs.enter_context(replacing(path))
        if suffix == ".npy":
            np.save(file, values)
        else:
            taken = [*"xyz", *(_las.standard_names() if is_las(path) else [])]
            stored = output_names([*taken, *names], 32 if is_las(path) else 200)[len(taken) :]
            print_names(names, stored)
            valid = np.isfinite(points).all(1) | (suffix == ".ply")
            if not valid.all():
                lost = (~valid).sum()
                print(f"LAS cannot hold NaN or infinity, so {lost:,} such queries are left out.")
            columns = dict(zip(stored, values[valid].T, strict=True))
            if suffix == ".ply":
                _ply.write(file, points, columns)
            else:
                _las.check_writable(len(names))
                _las.write(file, points[valid], columns, scan._las, suffix == ".laz")
        if options.picture:
            picture = draw(scan.points, points, drawn, options.scans[0].name, legend)
            picture.save(outputs.enter_context(replacing(options.picture)), "PNG")
    print(f"Wrote {path}: {values.dtype} {values.shape} of {listed(names)}")
    if options.picture:
        print(f"Wrote {options.picture}")
