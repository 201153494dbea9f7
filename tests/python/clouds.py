"""Inputs that several test files use."""

import numpy as np

NAN, INF = float("nan"), float("inf")


def on_x(*values, dtype=np.float32):
    return np.array([(x, 0, 0) for x in values], dtype).reshape(-1, 3)


def scene(seed, points, queries, channels, dtype=np.float32):
    """Half of the points in a clump, with duplicates and invalid ones."""
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(-1, 1, (points + queries, 3)) * rng.choice([0.1, 1], (points + queries, 1))
    xyz = xyz.round(2).astype(dtype)
    xyz[rng.random(xyz.shape) < 0.01] = rng.choice([NAN, INF, -INF])
    return xyz[:points], xyz[points:], rng.uniform(-1, 1, (points, channels)).astype(dtype)


def uneven(name, count, seed=0):
    """Clouds as sensors and mistakes make them."""
    rng = np.random.default_rng(seed)
    cube, some = rng.random((count, 3)), rng.random((count, 1))
    ranked = np.linspace(0, 1, count)[:, None]
    return {
        "zeros": (cube + 1) * (some > 0.3),
        "zeros last": (cube + 1) * (ranked < 0.7),
        "two scans": cube + 1000 * (some > 0.5),
        "far noise": np.where(some < 0.05, (cube - 0.5) * 1e4, cube),
        "decades": (cube - 0.5) * 10 ** (30 * some - 15),
        "lattice": np.floor(cube * 12) / 8,
        "line": ranked * [1, 0, 0],
    }[name].astype(np.float32)


UNEVEN = ["zeros", "zeros last", "two scans", "far noise", "decades", "lattice", "line"]
