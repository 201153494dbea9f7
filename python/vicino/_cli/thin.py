"""Keep the first point of each cell of a grid, in a scan or a survey."""

import argparse
import math
from pathlib import Path

import numpy as np

from vicino._cli import scans
from vicino._device import add_device_argument
from vicino.io._las_system import Systems
from vicino.survey._operations import Thin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scans.add_arguments(parser)
    parser.add_argument("--size", type=float, required=True, help="of a cell, in the scan's units")
    add_device_argument(parser)


def run(options: argparse.Namespace) -> None:
    if not 0 < options.size < math.inf:
        raise ValueError(f"--size is {options.size:g}; it must be above 0")
    thin = Thin(options.size, options.flat, scans.classes_of(options))
    if survey := scans.open_survey(options):
        scans.run_on_survey(thin, survey, options, "z", "z")
        return
    scan = scans.read(options.scans[0], Systems(), options.columns)
    kept, _ = thin.firsts(
        scan.points, scans.counts_in(scan, thin.classes) & np.isfinite(scan.points).all(1)
    )
    points, names, values = scan.points[kept], scan.names, scan.features[kept]
    if Path(options.output).suffix.lower() == ".npy":
        names, values = [*"xyz", *names], np.hstack([points, values])
    scans.write(options, scan, points, names, values, points[:, 2], "z")
