"""What `pool`, `normals` and `thin` share: a run on a survey, and reading and writing one scan."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from vicino import io
from vicino._cli.picture import draw, draw_survey
from vicino._cli.scan_options import READ_OPTIONS, neighbours_of
from vicino._files import replacing
from vicino._progress import Progress
from vicino.io._fields import superseded
from vicino.io._las_columns import Columns
from vicino.io._las_file import LasFile
from vicino.io._las_system import Systems
from vicino.io._scan import Array
from vicino.io._units import Units
from vicino.io._write import ConversionWarning
from vicino.survey import _engine
from vicino.survey._inputs import Survey
from vicino.survey._operations import Operation

MOST_DRAWN = 400_000  # points of a survey


def print_units(options: argparse.Namespace, units: Units) -> None:
    for name in ("radius", "size"):
        if (length := getattr(options, name, None)) is not None:
            unit = units.horizontal.name if units.horizontal else "the input does not name it"
            print(f"--{name} {length:g} is in the unit of x and y: {unit}.")
    if units.z_scale != 1 and units.horizontal and units.vertical:
        print(
            f"The unit of z is the {units.vertical.name}. Distances convert it to the "
            f"{units.horizontal.name}, and the stored values stay as they are."
        )


def print_replaced(names: Iterable[str]) -> None:
    for name in names:
        print(f"Replaced the column {name}.")


def listed(names: list[str]) -> str:
    return ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as file:
        picture.save(file, "PNG")
    print(f"Wrote {path}")


def sample_of(paths: list[Path], step: int, name: str) -> Array:
    """x, y, z and a column, of every so many points."""
    parts, random = [np.empty((0, 4))], np.random.default_rng(0)
    for columns in map(Columns, map(LasFile, paths)):
        for points in columns.las.blocks(0, columns.las.count, 200_000):
            # At random, since a fixed step would follow the scanner's pattern.
            is_chosen = random.random(len(points)) * step < 1
            some = points[is_chosen & (columns.values(points, "withheld") == 0)]
            parts.append(np.column_stack([columns.values(some, n) for n in [*"xyz", name.lower()]]))
    return np.concatenate(parts)


def run_on_survey(
    operation: Operation, survey: Survey, options: argparse.Namespace, drawn: str, legend: str
) -> None:
    start = time.perf_counter()
    print_units(options, survey.units)
    report = _engine.run(
        operation, survey, options.output, options.overwrite, options.memory, options.scheduler
    )
    if report.resumed:
        print(f"An earlier run had finished {report.resumed} of the {len(report.outputs)} outputs.")
    print_replaced(sorted(report.replaced))
    for note in report.notes:
        print(note)
    names = list(operation.columns() or ())
    print(
        f"Wrote {options.output}: {report.count:,} "
        + (f"points with {listed(names)}" if names else f"of {survey.count:,} points")
        + (f" in {len(report.outputs):,} files" if len(report.outputs) > 1 else "")
        + f", in {time.perf_counter() - start:.1f} s."
    )
    if options.picture:
        with Progress("Drawing"):
            sample = sample_of(report.outputs, report.count // MOST_DRAWN + 1, drawn)
            title, subtitle = options.scans[0].absolute().name, f"{report.count:,} points"
            picture = draw_survey(
                sample[:, :3], sample[:, 3], survey.units, title, legend, subtitle
            )
        save_picture(picture, options.picture)


def read(path: Path, systems: Systems, options: argparse.Namespace | None) -> io.Scan:
    """`options` say how the file is laid out."""
    names = READ_OPTIONS if options else []
    with Progress(f"Reading {path}"):
        scan = io.read(path, **{name: getattr(options, name) for name in names})
    if scan._las is None:
        return scan
    systems.add(scan._las)
    return replace(scan, _units=systems.units)


def read_input(options: argparse.Namespace, systems: Systems) -> io.Scan:
    scan = read(options.scans[0], systems, options)
    print_units(options, scan._units)
    return scan


def column_of(scan: io.Scan, option: str) -> Callable[[str], Array]:
    columns = dict(zip("xyz", scan.points.T, strict=True)) | dict(scan.columns)

    def column(name: str) -> Array:
        if name not in columns:
            raise ValueError(f"{option} {name!r}, but the columns are: {', '.join(columns)}")
        found: Array = columns[name]
        return found

    return column


def neighbours_in(scan: io.Scan, options: argparse.Namespace) -> Array:
    column = column_of(scan, "the options for classes need")
    return neighbours_of(options, scan.names).passes(column, len(scan.points))


def write(
    options: argparse.Namespace,
    scan: io.Scan,
    new: dict[str, Array],
    drawn: Array,
    legend: str,
    backdrop: Array | None = None,
) -> None:
    """Writes the scan with its new columns. A .npy file gets only those, if there are any."""
    path, title, picture = Path(options.output), options.scans[0].absolute().name, None
    if options.picture and scan._las:
        subtitle = f"{len(scan.points):,} points"
        picture = draw_survey(scan.points, drawn, scan._units, title, legend, subtitle)
    elif options.picture:
        picture = draw(
            scan.points if backdrop is None else backdrop, scan.points, drawn, title, legend
        )
    with Progress("Writing"), warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", ConversionWarning)
        if path.suffix.lower() == ".npy" and new:
            with replacing(path) as file:
                np.save(file, np.column_stack(list(new.values())))
        else:
            io.write(path, scan, new, overwrite=options.overwrite)
            print_replaced(superseded(scan.columns, new))
    for note in notes:
        print(note.message)
    added = f" with {listed(list(new))}" if new else ""
    print(f"Wrote {path}: {len(scan.points):,} points{added}.")
    if picture:
        save_picture(picture, options.picture)
