"""Maximum ball pooling built on other libraries' CPU searches. Those not installed are left out."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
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


def build_nanoflann() -> Peer | None:
    """Compile our driver against the nanoflann.hpp that the compiler finds; CPATH adds folders."""
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20"]
    probe = [*compiler, "-E", "-x", "c++", "-include", "nanoflann.hpp", os.devnull]
    if subprocess.run(probe, capture_output=True, check=False).returncode != 0:
        return None
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "nanoflann_pool.so"
        source = Path(__file__).with_name("nanoflann_pool.cpp")
        flags = ["-O3", "-march=native", "-ffp-contract=off", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run([*compiler, *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).nanoflann_pool

    def with_nanoflann(case: Case) -> Array:
        inputs = [np.ascontiguousarray(array, np.float32) for array in case[:3]]
        batch, points, channels = case.features.shape
        queries = case.queries.shape[1]
        out = np.empty((batch, queries, channels), np.float32)
        sizes = np.array([batch, points, queries, channels, _core.cpu_threads()], np.int64)
        arrays: list[Array] = [*inputs, out, sizes]
        function(*(array.ctypes for array in arrays), ctypes.c_double(case.radius))
        return out

    return with_nanoflann


def installed() -> dict[str, Peer]:
    peers = {
        "nanoflann": build_nanoflann(),
        "SciPy": with_scipy if importlib.util.find_spec("scipy") else None,
    }
    for name in (name for name, peer in peers.items() if peer is None):
        print(f"{name} is not installed.", file=sys.stderr)
    return {name: peer for name, peer in peers.items() if peer is not None}
