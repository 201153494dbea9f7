"""Time a robot's usual calls on one LiDAR sweep, each beside its best peer, on the CPU.

Run it with OMP_NUM_THREADS=1. Prints a Markdown table of each side's least time, in microseconds.
A row whose peers are not installed is left out. sweep.py checks that such calls agree.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

import vicino
from draws.dice import installed, open3d_cloud, street
from draws.rows import scatter
from scenes import Array
from table import print_row

Call = Callable[[], Any]
Race = tuple[str, Call, dict[str, Call]]  # the call's name, Vicino's form, and the peers'


def searches(sweep: Array) -> Iterator[Race]:
    xyz, step = sweep[:, :3].copy(), len(sweep) // 5000 + 1
    with_normals = np.c_[xyz, vicino.normals(xyz, xyz, k=16)[0]]
    if pykdtree := installed("pykdtree.kdtree"):
        for points, queries in [
            (sweep, sweep[::step].copy()),
            (with_normals, with_normals[::step].copy()),
            (xyz, xyz[:1]),
        ]:
            yield (
                f"16 nearest to {len(queries):,} in {points.shape[1]} dimensions, index built",
                partial(vicino.knn, vicino.PointIndex(points), queries, 16),
                {"pykdtree": partial(pykdtree.KDTree(points).query, queries, 16)},
            )
    index, tree, queries = vicino.PointIndex(xyz), cKDTree(xyz), xyz[:: 5 * step].copy()
    for k in (500, 2000):
        yield (
            f"{k:,} nearest to {len(queries):,}, index built",
            partial(vicino.knn, index, queries, k),
            {"SciPy": partial(tree.query, queries, k)},
        )
    centres = with_normals[::step].copy()
    yield (
        f"`radius_search` of {len(centres):,} at 0.5 in 6 dimensions",
        partial(vicino.radius_search, with_normals, centres, 0.5),
        {"SciPy": lambda: cKDTree(with_normals).query_ball_point(centres, 0.5)},
    )
    if fpsample := installed("fpsample"):
        yield (
            "4,096 farthest points in 6 dimensions",
            partial(vicino.farthest_points, with_normals, 4096),
            {"fpsample": partial(fpsample.bucket_fps_kdline_sampling, with_normals, 4096, 7, 0)},
        )


def rows(xyz: Array) -> Iterator[Race]:
    rng = np.random.default_rng(0)
    sites, voxels = vicino.voxelize(xyz, 0.2)
    picked = rng.integers(len(xyz), size=len(xyz))
    wide = voxels.astype(np.int64)
    for channels in (1, 4, 64):
        features = rng.random((len(xyz), channels), np.float32)
        values, flat = torch.from_numpy(features), features.squeeze()
        for reduce in ("sum", "max"):
            peers: dict[str, Call] = {
                "torch": partial(scatter, values, torch.from_numpy(wide), len(sites), reduce)
            }
            if channels == 1 and reduce == "sum":
                peers["NumPy"] = partial(np.bincount, wide, flat, len(sites))
            elif channels == 1:
                peers["NumPy"] = partial(np.maximum.at, np.zeros(len(sites), "f4"), wide, flat)
            ours = partial(vicino.voxel_pool, features, voxels, len(sites), reduce=reduce)
            yield f"`voxel_pool`'s {reduce}, C = {channels}", ours, peers
        yield (
            f"`group`, C = {channels}",
            partial(vicino.group, features, picked),
            {
                "NumPy": partial(flat.take, picked, 0),
                "torch": partial(values.squeeze().index_select, 0, torch.from_numpy(picked)),
            },
        )


def downsampling(xyz: Array) -> Iterator[Race]:
    def downsample(size: float) -> Any:
        sites, voxels = vicino.voxelize(xyz, size)
        return vicino.voxel_pool(xyz, voxels, len(sites))

    for size in (0.1, 0.5, 2):
        peers: dict[str, Call] = {}
        if gicp := installed("small_gicp"):
            cloud = gicp.PointCloud(xyz.astype(np.float64))
            peers["small_gicp"] = partial(gicp.voxelgrid_sampling, cloud, size, 1)
        if open3d := installed("open3d"):
            peers["Open3D"] = partial(open3d_cloud(open3d, xyz).voxel_down_sample, size)
        yield f"Downsampling at {size} m", partial(downsample, size), peers


def least_times(calls: list[Call], budget: float) -> Array:
    """The calls take turns, since a machine's speed drifts."""
    times: list[list[float]] = []
    end = time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append([])
        for call in calls:
            start = time.perf_counter()
            call()
            times[-1].append(time.perf_counter() - start)
    return np.asarray(np.min(times, 0) * 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=Path, help="a KITTI .bin file (default: a generated one)")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of timing for a row")
    options = parser.parse_args()
    sweep = np.fromfile(options.sweep, "<f4").reshape(-1, 4) if options.sweep else street()
    xyz = sweep[:, :3].copy()
    races = [race for race in (*searches(sweep), *rows(xyz), *downsampling(xyz)) if race[2]]
    for number, (name, call, peers) in enumerate(races):
        ours, *theirs = least_times([call, *peers.values()], options.budget)
        best = int(np.argmin(theirs))
        row = {
            "Call": name,
            "Best peer": list(peers)[best],
            "Its time": f"{theirs[best]:,.1f}",
            "Vicino": f"{ours:,.1f}",
            "Speed-up": f"{theirs[best] / ours:.2f}",
        }
        print_row(row, heading=number == 0)


if __name__ == "__main__":
    main()
