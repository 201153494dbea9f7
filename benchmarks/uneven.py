"""Time the searches where they could be slow, each beside an easy case or a peer.

Prints a Markdown table in microseconds. Searches are first checked against brute force.
"""

import argparse
import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import vicino
from checks import expect
from scenes import Array
from table import print_row
from timing import eager_time, graph_time, wall_time
from vicino import _core
from vicino._device import add_device_argument, choose_device

Call = Callable[[], Any]
Pair = tuple[str, Call, str, Call]  # the hard call and its yardstick, each after its name


def uneven_clouds(count: int) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    cube, some = rng.random((count, 3)), rng.random((count, 1))
    rays = rng.standard_normal((count, 3))
    clouds = {
        "even": cube,
        "30% zeros": (cube + 1) * (some > 0.3),
        "30% zeros, last": (cube + 1) * (np.arange(count) < 0.7 * count)[:, None],
        "two scans far apart": cube + 1000 * (some > 0.5),
        "an object in a hall": cube * np.where(some < 0.1, 200, 1),
        "far noise": np.where(some < 0.05, (cube - 0.5) * 1e4, cube),
        "five decades of range": rays / np.linalg.norm(rays, axis=1)[:, None] * 1e5**some,
        "a thousand clumps": cube[rng.integers(min(count, 1000), size=count)] + 1e-4 * rays,
        "a lattice of duplicates": np.floor(cube * 20),
        "wires": np.floor(cube * 8) * [0, 1, 1] + some * [100, 0, 0],
    }
    return {name: cloud.astype(np.float32) for name, cloud in clouds.items()}


def check(cloud: Array, points: Any, radius: float) -> None:
    nearest, balls = (
        vicino.knn(points, points, 16)[0],
        vicino.ball_query(points, points, radius, 32)[0],
    )
    for row in range(0, len(cloud), len(cloud) // 8):
        dx, dy, dz = (cloud - cloud[row]).T
        squares = (dx * dx + dy * dy) + dz * dz
        expect("knn", nearest[row], np.argsort(squares, kind="stable")[:16])
        inside = np.flatnonzero(squares <= np.float32(radius**2))
        expect("ball_query", balls[row], np.concatenate([inside, np.full(32, -1)])[:32])


def uneven_pairs(count: int, put: Callable[[Array], Any]) -> Iterator[Pair]:
    radius = (32 / count / (4 / 3 * np.pi)) ** (1 / 3)
    clouds = uneven_clouds(count)
    even = put(clouds.pop("even"))
    nearest = partial(vicino.knn, even, even, 16)
    balls = partial(vicino.ball_query, even, even, radius, 32)
    for name, cloud in clouds.items():
        points = put(cloud)
        check(cloud, points, radius)
        yield f"16 nearest: {name}", partial(vicino.knn, points, points, 16), "even", nearest
        if "zeros" in name:
            call = partial(vicino.ball_query, points, points, radius, 32)
            yield f"Ball query of 32: {name}", call, "even", balls
    yield (
        "The same, covering the cloud",
        partial(vicino.ball_query, even, even, 2, 32),
        "even",
        balls,
    )
    yield "Normals, k = 16", partial(vicino.normals, even, even, k=16), "16 nearest", nearest

    planes = put(np.random.default_rng(0).random((32, count), np.float32)).T
    pool = partial(vicino.ball_pool, even, even[: count // 8], radius=radius)
    yield (
        "Pooling channel-first features",
        lambda: pool(planes),
        "a copy, then pooling",
        lambda: pool(planes.copy() if isinstance(planes, np.ndarray) else planes.contiguous()),
    )
    large = count // 2
    offsets = put(np.concatenate([[0], np.linspace(large, large + count // 20, 601).astype(int)]))
    yield (
        "Sampling with 600 tiny clouds",
        partial(vicino.farthest_points, even[: large + count // 20], 2048, point_offsets=offsets),
        "the large one alone",
        partial(vicino.farthest_points, even[:large], 2048),
    )


def large_ball_pairs(count: int, put: Callable[[Array], Any]) -> Iterator[Pair]:
    rng = np.random.default_rng(0)
    even, large = (put(rng.random((size, 3), np.float32)) for size in (count, 10 * count))
    features = put(rng.random((10 * count, 32), np.float32))
    radius = (500 / count / (4 / 3 * np.pi)) ** (1 / 3)
    yield (
        "Ball query of 256, among 500 neighbours",
        partial(vicino.ball_query, even, even, radius, 256),
        "one of 32",
        partial(vicino.ball_query, even, even, radius, 32),
    )
    centres = large[:300] * 0.7 + 0.15
    yield (
        "300 lists, each a hundredth of ten times the points",
        partial(vicino.radius_search, large, centres, 0.1337),
        "a ball query of 32",
        partial(vicino.ball_query, large, centres, 0.1337, 32),
    )
    yield (
        "Pooling all of those points in one ball",
        partial(vicino.ball_pool, large, large[:1], features, 2),
        "a sum of their features",
        features.sum,
    )


def crowded_pairs(count: int, put: Callable[[Array], Any]) -> Iterator[Pair]:
    """Upright cylinders on a dense scan of 20 x 20 m. At 7 m, each holds a third of its points."""
    scan = np.random.default_rng(0).random((count * 5 // 3, 3), np.float32) * 20
    xy, heights = put(scan[:, :2].copy()), put(scan[:, 2:].copy())
    for reduce in ("max", "sum"):
        pool = partial(vicino.ball_pool, xy, xy, heights, reduce=reduce)
        yield f"Crowded balls: {reduce} at 7 m", partial(pool, 7), "at 0.1 m", partial(pool, 0.1)


def growth_pairs(count: int, put: Callable[[Array], Any]) -> Iterator[Pair]:
    """Even clouds, in which a ball holds 32 points at either size."""

    def searches(size: int) -> dict[str, Call]:
        rng = np.random.default_rng(0)
        points, features = (put(rng.random((size, width), np.float32)) for width in (3, 32))
        radius = (32 / size / (4 / 3 * np.pi)) ** (1 / 3)
        return {
            "pooling": partial(vicino.ball_pool, points, points, features, radius),
            "a ball query of 32": partial(vicino.ball_query, points, points, radius, 32),
            "16 nearest": partial(vicino.knn, points, points, 16),
            "normals": partial(vicino.normals, points, points, k=16),
            "sampling a twentieth": partial(vicino.farthest_points, points, size // 20),
        }

    small = searches(count)
    for name, call in searches(10 * count).items():
        yield f"Ten times the points: {name}", call, "even", small[name]


def peer_pairs(count: int, put: Callable[[Array], Any], on_cpu: bool) -> Iterator[Pair]:
    rng = np.random.default_rng(0)
    if importlib.util.find_spec("torch"):
        import torch

        x = torch.as_tensor(put(rng.random((count // 9375 + 1, 1024, 64), np.float32)[:32]))
        yield (
            "20 nearest in 64 dimensions",
            partial(vicino.knn, x, x, 20),
            "torch's matmul and topk",
            lambda: (x @ x.mT).topk(20),
        )
    if not on_cpu:
        return
    xy = rng.random((7 * count, 2)) * 1000
    land = np.column_stack([xy, np.sin(xy / 30).sum(1) * 5 + rng.normal(0, 0.02, len(xy))])
    if importlib.util.find_spec("scipy"):
        from scipy.spatial import cKDTree

        narrow, queries = land.astype(np.float32), (land[:2000] + 0.1).astype(np.float32)
        yield (
            "16 nearest of 2,000 queries, on an index",
            partial(vicino.knn, vicino.PointIndex(narrow), queries, 16),
            "SciPy's built tree",
            partial(cKDTree(narrow).query, queries, 16, workers=_core.cpu_threads()),
        )
    if importlib.util.find_spec("open3d"):
        geometry, utility = (
            getattr(importlib.import_module("open3d"), part) for part in ("geometry", "utility")
        )
        cloud = geometry.PointCloud(utility.Vector3dVector(land))
        yield (
            "Normals of terrain in float64, k = 17",
            partial(vicino.normals, land, land, k=17),
            "Open3D",
            partial(cloud.estimate_normals, geometry.KDTreeSearchParamKNN(17)),
        )


def wide_pairs(count: int, put: Callable[[Array], Any]) -> Iterator[Pair]:
    """For a GPU, on normally distributed points."""
    import torch

    rng = np.random.default_rng(0)
    for clouds, points, asked, axes, k in [
        (1, count // 3, 20_000, 6, 16),
        (1, count // 15, 20_000, 33, 16),
        (1, count // 30, 20_000, 256, 16),
        (32, 2048, 2048, 3, 512),
        (1, 15_000, 128, 40, 16),
        (1, 15_000, 850, 256, 8),
        (1, 6793, 331, 115, 888),
    ]:
        x = put(rng.standard_normal((clouds, points, axes), np.float32))
        queries = x[:, :asked]
        yield (
            f"{k} nearest of {queries.shape[1]:,} in {clouds} x {points:,} x {axes}",
            partial(vicino.knn, x, queries, k),
            "cdist and topk",
            partial(lambda a, b, k: torch.cdist(a, b).topk(k, largest=False), queries, x, k),
        )


def device_time(call: Call) -> float:
    """A wait would flatter a ratio of growth."""
    call()
    return graph_time(call, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=300_000)
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    on_cpu = device.ordinal is None

    def put(array: Array) -> Any:
        return (
            array if on_cpu else importlib.import_module("torch").tensor(array).cuda(device.ordinal)
        )

    time = partial(wall_time if on_cpu else eager_time, budget=options.points / 600_000)
    print(f"On {device.name}, in microseconds:\n")
    pairs = [
        *uneven_pairs(options.points, put),
        *large_ball_pairs(options.points, put),
        *crowded_pairs(options.points, put),
        *peer_pairs(options.points, put, on_cpu),
    ]
    on_device = [
        *growth_pairs(options.points, put),
        *(() if on_cpu else wide_pairs(options.points, put)),
    ]
    for number, (name, call, other, yardstick) in enumerate(pairs + on_device):
        timer = device_time if number >= len(pairs) and not on_cpu else time
        ours, theirs = timer(call), timer(yardstick)
        row = {"Call": name, "Time": f"{ours:,.0f}", "Beside": other, "Its time": f"{theirs:,.0f}"}
        print_row(row | {"Ratio": f"{ours / theirs:.2f}"}, heading=number == 0)


if __name__ == "__main__":
    main()
