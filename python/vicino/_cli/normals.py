"""Add a normal and a curvature to each point of a scan or a survey."""

import argparse
import math
from itertools import compress
from pathlib import Path

import numpy as np

from vicino._cli import scans
from vicino._device import add_device_argument
from vicino._progress import Progress
from vicino.io._las_system import Systems
from vicino.survey._operations import NORMALS, Normals, where

LEGEND = "the normal's z"


def point(setting: str) -> tuple[float, ...]:
    coordinates = tuple(map(float, setting.split(",")))
    if len(coordinates) != 3 or not all(map(math.isfinite, coordinates)):
        raise argparse.ArgumentTypeError(f"{setting!r} is not three numbers, such as 0,0,1.5")
    return coordinates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scans.add_arguments(parser)
    parser.add_argument("--k", type=int, help="the nearest points, with the point itself")
    parser.add_argument("--radius", type=float, help="of the ball, in the scan's units")
    parser.add_argument(
        "--viewpoint", type=point, metavar="X,Y,Z", help="that normals face (default: up)"
    )
    add_device_argument(parser)


def run(options: argparse.Namespace) -> None:
    if options.flat:
        raise ValueError("--flat cannot be used, since a normal needs all three axes")
    if options.k is None and options.radius is None:
        raise ValueError("give --k, --radius or both, to say which points are neighbours")
    if options.k is not None and not 3 <= options.k <= 65536:
        raise ValueError(f"--k is {options.k}; it must be from 3 to 65536")
    if options.radius is not None and not options.radius >= 0:
        raise ValueError(f"--radius is {options.radius:g}; it must be 0 or more")
    normals = Normals(
        options.radius, options.k, options.viewpoint, scans.classes_of(options), options.device
    )
    if survey := scans.open_survey(options):
        scans.run_on_survey(normals, survey, options, "NormalZ", LEGEND)
        return
    scan = scans.read(options.scans[0], Systems(), options.columns)
    with Progress("Fitting"):
        values, _ = normals.fit(
            where(scan.points, scans.counts_in(scan, normals.classes)), scan.points
        )
    names, drawn = NORMALS, values[:, 2]
    if Path(options.output).suffix.lower() != ".npy":
        kept = [name not in map(str.lower, NORMALS) for name in scan.names]
        for name in compress(scan.names, np.logical_not(kept)):
            print(f"Replaced the column {name}.")
        names, values = (
            [*compress(scan.names, kept), *NORMALS],
            np.hstack([scan.features[:, np.array(kept, bool)], values]),
        )
    scans.write(options, scan, scan.points, names, values, drawn, LEGEND)
