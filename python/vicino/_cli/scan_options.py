"""The options that `pool`, `normals` and `thin` share, and the checks that come before any work."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from vicino._device import add_device_argument, check_device_name, worker_device
from vicino._files import check_output
from vicino.io._las_outputs import is_las
from vicino.io._write import check_destination
from vicino.survey._inputs import Survey, bytes_in
from vicino.survey._operations import PointFilter
from vicino.survey._outputs import is_folder

READ_OPTIONS = ["columns", "delimiter", "decimal", "encoding"]  # that `io.read` takes


def words(setting: str) -> list[str]:
    return [word.strip().lower() for word in setting.split(",")]


def class_numbers(setting: str) -> tuple[int, ...]:
    if not all(word.isdecimal() and int(word) < 256 for word in words(setting)):
        raise argparse.ArgumentTypeError(
            f"{setting!r} is not a list of classes from 0 to 255, such as 2,6"
        )
    return tuple(sorted(set(map(int, words(setting)))))


def add_arguments(parser: argparse.ArgumentParser, least_scans: str = "+") -> None:
    parser.add_argument(
        "scans",
        type=Path,
        nargs=least_scans,
        metavar="scan",
        help="LAS and LAZ files and folders, or one PLY, PCD, .bin, NPY, NPZ, XYZ, PTS or CSV file",
    )
    parser.add_argument(
        "-o", "--output", required=True, help="a folder/, or a .npy, .ply, .pcd, .las or .laz file"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")
    parser.add_argument(
        "--columns",
        type=lambda setting: int(setting) if setting.isdecimal() else words(setting),
        metavar="N|NAME,...",
        help="for .bin, .npy and text: what the scan's columns are",
    )
    parser.add_argument(
        "--delimiter",
        type=lambda setting: {"tab": "\t", "\\t": "\t", "space": " "}.get(setting, setting),
        help="for text: the character between fields, or tab, or space",
    )
    parser.add_argument("--decimal", metavar=".|,", help="for text: the decimal mark")
    parser.add_argument("--encoding", help="for text that is not UTF-8, UTF-16 or Windows-1252")
    parser.add_argument("--flat", action="store_true", help="measure in x and y only")
    parser.add_argument(
        "--classes", type=class_numbers, metavar="N,...", help="only these are neighbours"
    )
    parser.add_argument(
        "--skip-classes", type=class_numbers, default=(), metavar="N,...", help="these are not"
    )
    parser.add_argument(
        "--skip-withheld",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="nor are withheld points, by default",
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help="for each worker, such as 2G (default: 128M)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of Dask, to share the work")
    parser.add_argument("--picture", type=Path, metavar="OUT.png", help="draw the result")
    add_device_argument(parser)


def neighbours_of(options: argparse.Namespace, names: list[str]) -> PointFilter:
    """`names` are the input's columns. Without the flag among them, no point is withheld."""
    skips_withheld = options.skip_withheld and "withheld" in names
    return PointFilter(options.classes, options.skip_classes, skips_withheld)


def check(options: argparse.Namespace, inputs: list[Path]) -> None:
    bytes_in(options.memory)
    (check_device_name if options.scheduler else worker_device)(options.device)
    if options.picture is None:
        return
    if not (is_folder(options.output) and options.picture.parent == Path(options.output)):
        check_output(options.picture, [".png"], inputs)
    elif options.picture.suffix.lower() != ".png":
        raise ValueError(f"{options.picture} must end in .png")


def check_single_output(
    options: argparse.Namespace, inputs: list[Path], streams: bool = False
) -> None:
    """For results that are whole in memory. The input is too, unless it `streams` past."""
    check(options, inputs)
    check_destination(Path(options.output), inputs, options.overwrite)
    if options.scheduler or (options.memory and not streams):
        option = "--scheduler" if options.scheduler else "--memory"
        raise ValueError(f"{option} needs LAS or LAZ files in and out, and no --queries N")


def open_survey(options: argparse.Namespace, queries: Sequence[Path] = ()) -> Survey | None:
    """Checks the options. Returns None for work in memory, which is any but from LAS to LAS."""
    inputs = [*options.scans, *queries]
    is_large = len(options.scans) > 1 or len(queries) > 1 or any(map(Path.is_dir, inputs))
    is_las_to_las = all(map(is_las, [*inputs, Path(options.output)]))
    if not (is_large or is_las_to_las or is_folder(options.output)):
        check_single_output(options, inputs)
        return None
    check(options, inputs)
    survey = Survey(options.scans, queries)
    for name in READ_OPTIONS:
        if getattr(options, name) is not None:
            raise ValueError(f"--{name} was given, but {inputs[0]} describes its own columns")
    return survey
