"""A generated street, as a spinning 64-beam LiDAR at a crossing would see it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SENSOR = np.array([0, 0, 2.4])
RANGE = 70
KERB = 7.0  # from a road's centre line


class Rays:
    """Each ray's nearest hit so far."""

    def __init__(self, steps: int) -> None:
        elevation, azimuth = np.meshgrid(
            np.radians(np.linspace(-26, 8, 64) + 0.01),
            (np.arange(steps) + 0.5) * 2 * np.pi / steps,
            indexing="ij",
        )
        level = np.cos(elevation)
        xyz = level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)
        self.directions = np.stack(xyz).reshape(3, -1)
        self.distance = np.full(self.directions.shape[1], np.inf)
        self.reflectance = np.zeros_like(self.distance)

    def hit(self, distance: Array, reflectance: Array | float) -> None:
        nearer = (distance > 0) & (distance < self.distance)
        self.distance = np.where(nearer, distance, self.distance)
        self.reflectance = np.where(nearer, reflectance, self.reflectance)

    def ground(self) -> None:
        distance = -SENSOR[2] / self.directions[2]
        x, y = self.directions[:2] * distance
        across = np.abs(x - 17)
        pavement = (np.abs(y) > KERB) & (across > KERB)
        dashes = (np.abs(np.abs(y) - 2) < 0.08) & (x % 5 < 2.2) & (across > KERB + 5)
        zebra = (np.abs(across - KERB - 2) < 1.5) & (y % 2 < 0.5) & ~pavement
        self.hit(distance, np.select([dashes | zebra, pavement], [0.8, 0.27], 0.1))

    def box(self, x: float, y: float, z: float, size: tuple[float, ...], shine: float) -> None:
        """(x, y, z) is the middle of its base."""
        low = np.array([x - size[0] / 2, y - size[1] / 2, z]) - SENSOR
        near, far = low[:, None] / self.directions, (low + size)[:, None] / self.directions
        enter, leave = np.minimum(near, far).max(0), np.maximum(near, far).min(0)
        self.hit(np.where(enter < leave, enter, np.inf), shine)

    def foliage(self, centre: Array, radius: float, rng: np.random.Generator) -> None:
        offset = centre - SENSOR
        along = offset @ self.directions
        half_chord = np.sqrt(np.maximum(radius**2 - offset @ offset + along**2, 0))
        distance = along - half_chord + rng.exponential(0.5, along.shape)
        self.hit(np.where(distance < along + half_chord, distance, np.inf), 0.46)


def furnish(rays: Rays, side: int, rng: np.random.Generator) -> None:
    """Line one side of the road with buildings, trees, signs and parked cars."""
    for x in (-46, -31, -16, -1, 35, 50):
        size = (rng.uniform(12, 14.5), 10, rng.uniform(5, 10))
        rays.box(x, side * rng.uniform(17, 19.5), 0, size, rng.uniform(0.25, 0.42))
    for x in (-22, -9, 4, 29):
        trunk = np.array([x + rng.uniform(-1, 1), side * (KERB + 2.2), 3.4])
        rays.box(trunk[0], trunk[1], 0, (0.35, 0.35, 3), 0.35)
        rays.foliage(trunk, rng.uniform(1.3, 1.7), rng)
    rays.box(8.5, side * (KERB + 0.6), 0, (0.12, 0.12, 3), 0.6)
    rays.box(8.5, side * (KERB + 0.6), 2.3, (0.15, 0.8, 0.8), 0.95)
    for x in (-19, -11, -5, 31) if side > 0 else (-14, -7, 2, 22):
        shine = rng.uniform(0.55, 0.9)
        rays.box(x, side * (KERB - 1.3), 0.25, (4.3, 1.8, 0.65), shine)
        rays.box(x - 0.2, side * (KERB - 1.3), 0.9, (2.3, 1.6, 0.55), shine - 0.1)


def street_sweep(rng: np.random.Generator, steps: int = 2048) -> Array:
    """Return about 60 * `steps` rows of x, y, z and reflectance, in the order of the beams."""
    rays = Rays(steps)
    rays.ground()
    for side in (-1, 1):
        furnish(rays, side, rng)
    seen = rays.distance < RANGE
    xyz = rays.directions[:, seen] * rng.normal(rays.distance[seen], 0.015)
    reflectance = rng.normal(rays.reflectance[seen], 0.02).clip(0, 1)
    return np.vstack([xyz, reflectance]).T.astype(np.float32, order="C")
