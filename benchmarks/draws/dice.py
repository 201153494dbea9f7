"""What a draw is, and its random sizes and clouds."""

import functools
import importlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

import vicino
from scenes import Array
from vicino._street import street_sweep

T = TypeVar("T")
DISTRIBUTIONS = ["cube", "normal", "surface", "clumps", "far noise", "duplicates", "sweep", "sweep"]


def unchanged(result: Any) -> Any:
    return result


class Peer(NamedTuple):
    """Its inputs are already in the form that it likes best."""

    name: str
    call: Callable[[], Any]
    digest: Callable[[Any], Any] = unchanged  # makes its result comparable with ours


class Draw(NamedTuple):
    text: str
    points: int  # or boxes, rows or pixels
    arrays: list[Array]
    call: Callable[..., Any]  # of those arrays, as NumPy's or torch's
    peers: Iterable[Peer]
    numbers: Sequence[float] = ()  # the other arguments, as sweep_driver.cpp reads them
    digest: Callable[..., Any] = unchanged  # of the results, as NumPy arrays
    indexed: bool = False  # the first array becomes a PointIndex before the timing


@functools.cache
def installed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


@functools.cache
def street() -> Array:
    return street_sweep(np.random.default_rng(0))


class Dice:
    def __init__(self, seed: Sequence[int], device: str, scale: float) -> None:
        self.rng, self.device, self.scale = np.random.default_rng(seed), device, scale
        self.on_cpu = device == "cpu"

    def library(self, module: str) -> Any:
        """A peer that runs on the CPU only, or None."""
        return installed(module) if self.on_cpu else None

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def one_of(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def between(self, low: int, high: float) -> int:
        """Each decade is as likely as any other."""
        return round(low * math.pow(max(high, low) / low, self.rng.random()))

    def size(self, low: int, high: float) -> int:
        return self.between(low, high * self.scale)

    def values(self, *shape: int, dtype: str = "float32") -> Array:
        return self.rng.standard_normal(shape, np.float32).astype(dtype)

    def features(self, rows: int, most: int = 128) -> tuple[Array, str]:
        channels = self.one_of(1, 3, 4, self.between(2, most), self.between(8, most))
        dtype = self.one_of("float32", "float32", "float64", "float16")
        return self.values(rows, channels, dtype=dtype), f"{channels} {dtype} channels"

    def cloud(self, count: int, axes: int = 3) -> tuple[Array, str]:
        """A quarter of them are the first columns of a wider array."""
        name, dtype = self.one_of(*DISTRIBUTIONS), self.one_of("float32", "float32", "float64")
        points = self.distribution(name, count, axes).astype(dtype)
        text = f"{len(points):,} x {axes} {dtype}, {name}"
        if self.rng.random() < 0.25:
            return np.c_[points, points[:, 0]][:, :axes], f"{text}, strided"
        return np.ascontiguousarray(points), text

    def distribution(self, name: str, count: int, axes: int) -> Any:
        cube, normal = self.rng.random((count, axes)), self.rng.standard_normal((count, axes))
        some = self.rng.random((count, 1))
        if name == "surface":
            return np.c_[cube[:, :2], np.sin(cube[:, :2] @ normal[: min(axes, 2)] * 3) / 5][
                :, :axes
            ]
        if name == "clumps":
            return cube[self.rng.integers(min(count, 50), size=count)] + 0.01 * normal
        if name == "far noise":
            return np.where(some < 0.05, (cube - 0.5) * 1e3, cube)
        if name == "duplicates":
            return cube[self.rng.integers(count // 4 + 1, size=count)] * (some > 0.02)
        if name == "sweep":  # in the order of its beams, with intensity and then noise
            rows = street()[:: max(1, len(street()) // count)][:count]
            return np.c_[rows, normal[: len(rows)] / 5][:, :axes]
        return cube if name == "cube" else normal

    def near(self, points: Array, count: int) -> Array:
        """Some of the points, in their order, and perhaps moved a little."""
        queries = points[np.sort(self.rng.choice(len(points), min(count, len(points)), False))]
        step = self.one_of(0, 0.3) * spacing(points, 4) / np.sqrt(points.shape[1])
        return np.asarray(queries + step * self.rng.standard_normal(queries.shape), points.dtype)

    def sites(self, most: int) -> tuple[Array, str]:
        """The occupied cells of a cloud, of which the lowest is 0 on each axis."""
        points, text = self.cloud(self.size(1000, most))
        size = max(spacing(points, self.between(2, 30)), float(np.ptp(points)) / 500)
        sites = vicino.voxelize(points, size)[0]
        return sites - sites.min(0), f"{len(sites):,} sites of {text}"


def sample(points: Array) -> Array:
    return points[:: len(points) // 64 + 1]


def spacing(points: Array, neighbours: int) -> float:
    """The radius of a typical ball with so many points."""
    squares = vicino.knn(points, sample(points), min(neighbours, len(points)))[1]
    return float(np.sqrt(np.median(squares[:, -1]))) * 1.001 + 1e-6


def mean_ball(points: Array, radius: float) -> float:
    return float(np.diff(vicino.radius_search(points, sample(points), radius)[1]).mean())


def open3d_cloud(open3d: Any, points: Array) -> Any:
    return open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points.astype(np.float64)))
