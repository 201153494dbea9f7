"""Add a normal and a curvature to each point of a scan or a survey."""

import argparse
import math

import numpy as np

from vicino._cli import scan_options, scans
from vicino._progress import Progress
from vicino.io._las import NORMALS
from vicino.io._las_system import Systems
from vicino.io._units import Units
from vicino.survey._operations import Normals, where

LEGEND = "the normal's z"


def point(setting: str) -> tuple[float, ...]:
    coordinates = tuple(map(float, setting.split(",")))
    if len(coordinates) != 3 or not all(map(math.isfinite, coordinates)):
        raise argparse.ArgumentTypeError(f"{setting!r} is not three numbers, such as 0,0,1.5")
    return coordinates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_options.add_arguments(parser)
    parser.add_argument("--k", type=int, help="the nearest points, with the point itself")
    parser.add_argument("--radius", type=float, help="of the ball, in the unit of x and y")
    parser.add_argument(
        "--viewpoint", type=point, metavar="X,Y,Z", help="that normals face (default: up)"
    )


def run(options: argparse.Namespace) -> None:
    if options.flat:
        raise ValueError("--flat cannot be used, since a normal needs all three axes")
    if options.k is None and options.radius is None:
        raise ValueError("give --k, --radius or both, to say which points are neighbours")
    if options.k is not None and not 3 <= options.k <= 65536:
        raise ValueError(f"--k is {options.k}; it must be from 3 to 65536")
    if options.radius is not None and not options.radius >= 0:
        raise ValueError(f"--radius is {options.radius:g}; it must be 0 or more")

    def normals_of(units: Units, columns: list[str]) -> Normals:
        viewpoint = options.viewpoint and tuple(
            units.isotropic(np.array(options.viewpoint)).tolist()
        )
        neighbours = scan_options.neighbours_of(options, columns)
        return Normals(options.radius, options.k, viewpoint, neighbours, options.device)

    if survey := scan_options.open_survey(options):
        normals = normals_of(survey.units, survey.features)
        scans.run_on_survey(normals, survey, options, "NormalZ", LEGEND)
        return
    scan = scans.read_input(options, Systems())
    points = scan._units.isotropic(scan.points)
    with Progress("Fitting"):
        neighbours = where(points, scans.neighbours_in(scan, options))
        values, _ = normals_of(scan._units, scan.names).fit(neighbours, points)
    scans.write(options, scan, dict(zip(NORMALS, values.T, strict=True)), values[:, 2], LEGEND)
