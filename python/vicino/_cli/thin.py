"""Keep the first point of each cell of a grid, in a scan or a survey."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from vicino._cli import scan_options, scans
from vicino.io._las_system import Systems
from vicino.io._names import numbered
from vicino.io._scan import rows_of
from vicino.survey._operations import Thin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scan_options.add_arguments(parser)
    parser.add_argument(
        "--size", type=float, required=True, help="of a cell, in the unit of x and y"
    )


def run(options: argparse.Namespace) -> None:
    if not 0 < options.size < math.inf:
        raise ValueError(f"--size is {options.size:g}; it must be above 0")
    if survey := scan_options.open_survey(options):
        thin = Thin(
            options.size, options.flat, scan_options.neighbours_of(options, survey.features)
        )
        scans.run_on_survey(thin, survey, options, "z", "z")
        return
    scan = scans.read_input(options, Systems())
    thin = Thin(options.size, options.flat, scan_options.neighbours_of(options, scan.names))
    candidates = scans.neighbours_in(scan, options) & np.isfinite(scan.points).all(1)
    kept = rows_of(scan, thin.firsts(scan._units.isotropic(scan.points), candidates)[0])
    has_one_type = all(values.dtype == scan.points.dtype for values in scan.columns.values())
    if Path(options.output).suffix.lower() == ".npy" and has_one_type:
        print(f"The columns of the plain table are {scans.listed([*'xyz', *scan.names])}.")
        names = numbered(3 + len(scan.names))[3:]  # which `io.write` does not store
        kept = replace(kept, columns=dict(zip(names, kept.columns.values(), strict=True)))
    scans.write(options, kept, {}, kept.points[:, 2], "z")
