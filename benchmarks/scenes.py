"""Cases of points: generated ones, and those in a folder of .npz files."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vicino._street import street_sweep

Array = NDArray[Any]
Random = np.random.Generator
MOST_PEER_PAIRS = 10**10  # the GPU peers test every pair


class Case(NamedTuple):
    points: Array  # (B, P, 3)
    queries: Array  # (B, Q, 3)
    features: Array  # (B, P, C)
    radius: float


def case_of(points: Array, queries: int, channels: int, radius: float, rng: Random) -> Case:
    points = points.astype(np.float32)
    picked = np.stack([rng.permutation(cloud)[:queries] for cloud in points])
    features = rng.standard_normal((*points.shape[:2], channels), np.float32)
    return Case(points, picked, features, radius)


def small(rng: Random) -> Case:
    return case_of(rng.standard_normal((4, 512, 3)), 64, 32, 0.5, rng)


def spheres(rng: Random) -> Case:
    points = rng.standard_normal((32, 1024, 3))
    return case_of(points / np.linalg.norm(points, axis=2, keepdims=True), 512, 64, 0.5, rng)


def street(rng: Random) -> Case:
    return case_of(street_sweep(rng)[None, :, :3], 4096, 64, 0.4, rng)


def terrain(size: int, rng: Random) -> Case:
    """Rolling ground at one density for any size: 60 points a square metre, a tenth as queries."""
    x, y = rng.uniform(0, np.sqrt(size / 60), (2, size))
    points = np.stack([x, y, np.sin(x / 3) * np.cos(y / 5)], -1)
    return case_of(points[None], size // 10, 32, 0.4, rng)


def generated() -> dict[str, Callable[[], Case]]:
    makers: dict[str, Callable[[Random], Case]] = {
        "small": small,
        "spheres": spheres,
        "street": street,
        "terrain-20k": partial(terrain, 20_000),
        "terrain-200k": partial(terrain, 200_000),
        "terrain-2m": partial(terrain, 2_000_000),
    }
    return {name: partial(make, np.random.default_rng(0)) for name, make in makers.items()}


def read_case(path: Path) -> Case:
    with np.load(path) as file:
        return Case(file["points"], file["queries"], file["features"], float(file["radius"]))


def in_folder(folder: Path) -> dict[str, Callable[[], Case]]:
    paths = sorted(folder.glob("*.npz"), key=lambda path: path.stat().st_size)
    return {path.stem: partial(read_case, path) for path in paths}


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases", type=Path, help=".npz files of points, queries, features, radius"
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the cases to run")
    parser.add_argument("--no-peers", action="store_true")


def chosen_cases(options: argparse.Namespace) -> Iterator[tuple[str, Case]]:
    cases = in_folder(options.cases) if options.cases else generated()
    names = options.only or list(cases)
    if not names or not set(names) <= set(cases):
        raise SystemExit(f"The cases are: {', '.join(cases) or 'none'}")
    return ((name, cases[name]()) for name in names)
