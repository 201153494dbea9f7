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
