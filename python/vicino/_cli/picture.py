"""Draws a cloud from above and behind, with its queries coloured by value. z is up."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Array = NDArray[Any]

WIDTH, HEIGHT, FOOTER = 1400, 700, 76
OVERSAMPLE = 2
BACKGROUND = (13, 16, 26)
UNQUERIED = (62, 68, 84)
TEXT, FAINT_TEXT = (232, 235, 242), (150, 158, 176)
RAMP = np.array(
    [(58, 52, 150), (44, 110, 214), (28, 184, 200), (120, 222, 130), (255, 214, 74), (255, 120, 70)]
)


def colours(fractions: Array) -> Array:
    stops = np.linspace(0, 1, len(RAMP))
    return np.stack([np.interp(fractions, stops, channel) for channel in RAMP.T], -1)


@dataclass(frozen=True)
class Camera:
    eye: Array
    axes: Array  # right, down, forward

    @classmethod
    def facing(cls, points: Array) -> "Camera":
        """Frame the bulk of the points, whatever their outliers and their distance from zero."""
        centre = np.median(points, axis=0)
        size = np.percentile(np.linalg.norm(points - centre, axis=1), 85) or 1.0
        heading, pitch = np.radians(32), np.radians(30)
        level = np.array([np.cos(heading), np.sin(heading), 0])
        forward = level * np.cos(pitch) - [0, 0, np.sin(pitch)]
        right = np.array([level[1], -level[0], 0])
        return cls(
            centre - 2.3 * size * forward, np.stack([right, np.cross(forward, right), forward])
        )

    def project(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each point's column, row and depth, on the oversampled canvas."""
        x, y, depth = ((points - self.eye) @ self.axes.T).T
        zoom = 0.95 * WIDTH * OVERSAMPLE / np.where(depth > 0, depth, np.nan)
        return x * zoom + WIDTH * OVERSAMPLE / 2, y * zoom + HEIGHT * OVERSAMPLE * 0.48, depth


def splat(canvas: Array, camera: Camera, points: Array, rgb: Array) -> None:
    """Paint round dots, the nearest on top. The fewer the points, the larger the dots."""
    if len(points) == 0:
        return
    radius = int(np.clip(500 / np.sqrt(len(points)), 2, 7))
    height, width = canvas.shape[:2]
    column, row, depth = camera.project(points)
    seen = (
        (column >= radius) & (column < width - radius) & (row >= radius) & (row < height - radius)
    )
    order = np.flatnonzero(seen)[np.argsort(-depth[seen], kind="stable")]
    pixels = row[order].astype(int) * width + column[order].astype(int)
    top = np.full(height * width, -1)
    for dy, dx in np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius:
        if dx * dx + dy * dy <= radius * radius:
            np.maximum.at(top, pixels + dy * width + dx, np.arange(len(order)))
    canvas.reshape(-1, 3)[top >= 0] = rgb[order[top[top >= 0]]]


def add_footer(image: Image.Image, title: str, subtitle: str, legend: str, ends: Array) -> None:
    large, small = ImageFont.load_default(22), ImageFont.load_default(16)
    pen = ImageDraw.Draw(image)
    pen.text((28, HEIGHT + 8), " ".join(title.split())[:60], TEXT, large)
    pen.text((28, HEIGHT + 40), subtitle, FAINT_TEXT, small)
    left, right = WIDTH - 420, WIDTH - 90
    bar = np.tile(colours(np.linspace(0, 1, right - left)), (12, 1, 1))
    image.paste(Image.fromarray(bar.astype(np.uint8)), (left, HEIGHT + 42))
    pen.text(((left + right) / 2, HEIGHT + 14), legend, TEXT, small, anchor="ma")
    pen.text((left - 10, HEIGHT + 48), f"{ends[0]:.3g}", FAINT_TEXT, small, anchor="rm")
    pen.text((right + 10, HEIGHT + 48), f"{ends[1]:.3g}", FAINT_TEXT, small, anchor="lm")


def draw(
    points: Array, queries: Array, values: Array, title: str, legend: str, subtitle: str = ""
) -> Image.Image:
    """`values` has one entry for each query."""
    subtitle = subtitle or f"{len(points):,} points, {len(queries):,} queries"
    backdrop = points[:0] if queries is points else points[np.isfinite(points).all(1)]
    shown = np.isfinite(queries).all(1) & np.isfinite(values)
    queries, values = queries[shown].astype(float), values[shown].astype(float)
    backdrop = backdrop.astype(float)
    ends = np.percentile(values, [2, 98]) if len(values) else np.array([0.0, 1.0])

    canvas = np.full((HEIGHT * OVERSAMPLE, WIDTH * OVERSAMPLE, 3), BACKGROUND, np.uint8)
    if len(framed := backdrop if len(backdrop) else queries):
        camera = Camera.facing(framed)
        splat(canvas, camera, backdrop, np.broadcast_to(UNQUERIED, backdrop.shape))
        splat(canvas, camera, queries, colours((values - ends[0]) / (np.ptp(ends) or 1)))

    image = Image.new("RGB", (WIDTH, HEIGHT + FOOTER), BACKGROUND)
    image.paste(Image.fromarray(canvas).reduce(OVERSAMPLE))
    add_footer(image, title, subtitle, legend, ends)
    return image
