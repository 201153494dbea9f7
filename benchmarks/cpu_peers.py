"""Pooling, sampling and nearest points from other CPU libraries, where installed."""

import ctypes
import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from scenes import Array, Case
from vicino import _core

Peer = Callable[[Case], Array]


def with_scipy(case: Case) -> Array:
    from scipy.spatial import cKDTree

    out = np.zeros((*case.queries.shape[:2], case.features.shape[2]), case.features.dtype)
    for points, queries, features, pooled in zip(*case[:3], out, strict=True):
        valid = np.flatnonzero(np.isfinite(points).all(1))
        asked = np.flatnonzero(np.isfinite(queries).all(1))
        balls = cKDTree(points[valid], balanced_tree=False).query_ball_point(
            queries[asked], case.radius, workers=_core.cpu_threads(), return_sorted=False
        )
        for query, ball in zip(asked, balls, strict=True):
            if ball:
                features[valid[ball]].max(0, out=pooled[query])
    return out


@functools.cache
def build_nanoflann() -> ctypes.CDLL | None:
    """Compile our driver against the nanoflann.hpp that the compiler finds; CPATH adds folders."""
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20"]
    probe = [*compiler, "-E", "-x", "c++", "-include", "nanoflann.hpp", os.devnull]
    if subprocess.run(probe, capture_output=True, check=False).returncode != 0:
        return None
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "nanoflann_driver.so"
        source = Path(__file__).with_name("nanoflann_driver.cpp")
        flags = ["-O3", "-march=native", "-ffp-contract=off", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run([*compiler, *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def run_nanoflann(name: str, inputs: Sequence[Array], columns: int, *rest: object) -> Array:
    floats = [np.ascontiguousarray(array, np.float32) for array in inputs]
    batch, queries = inputs[1].shape[:2]
    out = np.empty((batch, queries, columns), np.float32)
    sizes = np.array([batch, inputs[0].shape[1], queries, columns, _core.cpu_threads()], np.int64)
    arrays: list[Array] = [*floats, out, sizes]
    getattr(build_nanoflann(), name)(*(array.ctypes for array in arrays), *rest)
    return out


def with_nanoflann(case: Case) -> Array:
    radius = ctypes.c_double(case.radius)
    return run_nanoflann("nanoflann_pool", case[:3], case.features.shape[2], radius)


def nearest_with_nanoflann(points: Array, queries: Array, k: int) -> Array:
    """The squared distances."""
    return run_nanoflann("nanoflann_knn", [points, queries], k)


def samples_with_fpsample(points: Array, count: int) -> Array:
    """Its exact bucket method, on a thread for each cloud, at the tree height that it advises."""
    import fpsample

    def sample(cloud: Array) -> Array:
        valid = np.flatnonzero(np.isfinite(cloud).all(1))
        height = 3 if len(valid) < 10_000 else 7 if len(valid) < 500_000 else 9
        indices: Array = fpsample.bucket_fps_kdline_sampling(cloud[valid], count, height, 0)
        return valid[indices]

    with ThreadPoolExecutor(_core.cpu_threads()) as threads:
        return np.stack(list(threads.map(sample, points)))


def installed() -> dict[str, Peer]:
    peers = {
        "nanoflann": with_nanoflann if build_nanoflann() else None,
        "SciPy": with_scipy if importlib.util.find_spec("scipy") else None,
    }
    for name in (name for name, peer in peers.items() if peer is None):
        print(f"{name} is not installed.", file=sys.stderr)
    return {name: peer for name, peer in peers.items() if peer is not None}
