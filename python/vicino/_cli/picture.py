"""Draws a cloud, coloured by value: a scan in perspective, and a survey whole and to scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from vicino.io._units import Units

Array = NDArray[Any]

WIDTH, HEIGHT, FOOTER = 1400, 700, 76
OVERSAMPLE = 2
BORDER = 28  # pixels around a survey
FLAT = 0.3  # a survey whose height is below this share of its width is seen from above
BACKGROUND = (13, 16, 26)
UNQUERIED = (62, 68, 84)
TEXT, FAINT_TEXT = (232, 235, 242), (150, 158, 176)
RAMP = np.array(
    [(58, 52, 150), (44, 110, 214), (28, 184, 200), (120, 222, 130), (255, 214, 74), (255, 120, 70)]
)


def colours(fractions: Array) -> Array:
    stops = np.linspace(0, 1, len(RAMP))
    return np.stack([np.interp(fractions, stops, channel) for channel in RAMP.T], -1)


def view_axes(heading: float, pitch: float) -> Array:
    """Right, down and forward, for degrees anticlockwise from +x and below the horizon."""
    heading, pitch = np.radians([heading, pitch])
    level = np.array([np.cos(heading), np.sin(heading), 0])
    forward = level * np.cos(pitch) - [0, 0, np.sin(pitch)]
    right = np.array([level[1], -level[0], 0])
    return np.stack([right, np.cross(forward, right), forward])


OBLIQUE, NORTH_UP = view_axes(32, 30), view_axes(90, 90)


@dataclass(frozen=True)
class Camera:
    eye: Array
    axes: Array  # right, down, forward

    @classmethod
    def facing(cls, points: Array) -> "Camera":
        """Frame the bulk of the points, whatever their outliers and their distance from zero."""
        centre = np.median(points, axis=0)
        size = np.percentile(np.linalg.norm(points - centre, axis=1), 85) or 1.0
        return cls(centre - 2.3 * size * OBLIQUE[2], OBLIQUE)

    def project(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each point's column, row and depth, on the oversampled canvas."""
        x, y, depth = ((points - self.eye) @ self.axes.T).T
        zoom = 0.95 * WIDTH * OVERSAMPLE / np.where(depth > 0, depth, np.nan)
        return x * zoom + WIDTH * OVERSAMPLE / 2, y * zoom + HEIGHT * OVERSAMPLE * 0.48, depth


@dataclass(frozen=True)
class Orthographic:
    centre: Array  # along the axes
    axes: Array
    zoom: float  # pixels of the picture for a unit of length

    @classmethod
    def around(cls, points: Array) -> "Orthographic":
        """Frame every point."""
        across, along, up = np.ptp(np.percentile(points, [1, 99], axis=0), axis=0)
        axes = NORTH_UP if up <= FLAT * max(across, along) else OBLIQUE
        turned = points @ axes.T
        size = np.ptp(turned[:, :2], axis=0) / [WIDTH - 2 * BORDER, HEIGHT - 2 * BORDER]
        return cls((turned.min(0) + turned.max(0)) / 2, axes, 1 / (size.max() or 1))

    def project(self, points: Array) -> tuple[Array, Array, Array]:
        x, y, depth = (points @ self.axes.T - self.centre).T
        return (
            (x * self.zoom + WIDTH / 2) * OVERSAMPLE,
            (y * self.zoom + HEIGHT / 2) * OVERSAMPLE,
            depth,
        )


def splat(canvas: Array, camera: Camera | Orthographic, points: Array, rgb: Array) -> None:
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
    pen.text((left - 10, HEIGHT + 48), f"{ends[0]:.4g}", FAINT_TEXT, small, anchor="rm")
    pen.text((right + 10, HEIGHT + 48), f"{ends[1]:.4g}", FAINT_TEXT, small, anchor="lm")


def add_scale(image: Image.Image, zoom: float, unit: str) -> None:
    """A bar of a round length, between the title and the legend."""
    power = 10 ** np.floor(np.log10(200 / zoom))
    length = max(step * power for step in (1, 2, 5) if step == 1 or step * power * zoom <= 200)
    half, middle, row = length * zoom / 2, 790, HEIGHT + 48
    pen = ImageDraw.Draw(image)
    pen.line(
        [
            (middle - half, row - 6),
            (middle - half, row),
            (middle + half, row),
            (middle + half, row - 6),
        ],
        TEXT,
        2,
    )
    pen.text((middle, HEIGHT + 14), f"{length:,g} {unit}", TEXT, ImageFont.load_default(16), "ma")


def paint(
    camera: Camera | Orthographic | None, backdrop: Array, points: Array, values: Array
) -> tuple[Image.Image, Array]:
    """The picture without its footer, and the values at the ends of the colour ramp."""
    shown = np.isfinite(values)
    values = values[shown].astype(float)
    ends = np.percentile(values, [2, 98]) if len(values) else np.array([0.0, 1.0])
    canvas = np.full((HEIGHT * OVERSAMPLE, WIDTH * OVERSAMPLE, 3), BACKGROUND, np.uint8)
    if camera:
        splat(canvas, camera, backdrop, np.broadcast_to(UNQUERIED, backdrop.shape))
        splat(canvas, camera, points[shown], colours((values - ends[0]) / (np.ptp(ends) or 1)))
    image = Image.new("RGB", (WIDTH, HEIGHT + FOOTER), BACKGROUND)
    image.paste(Image.fromarray(canvas).reduce(OVERSAMPLE))
    return image, ends


def draw(
    points: Array, queries: Array, values: Array, title: str, legend: str, subtitle: str = ""
) -> Image.Image:
    """`values` has one entry for each query."""
    subtitle = subtitle or f"{len(points):,} points, {len(queries):,} queries"
    backdrop = (points[:0] if queries is points else points[np.isfinite(points).all(1)]).astype(
        float
    )
    valid = np.isfinite(queries).all(1)
    queries = queries[valid].astype(float)
    framed = backdrop if len(backdrop) else queries
    image, ends = paint(
        Camera.facing(framed) if len(framed) else None, backdrop, queries, values[valid]
    )
    add_footer(image, title, subtitle, legend, ends)
    return image


def draw_survey(
    points: Array, values: Array, units: Units, title: str, legend: str, subtitle: str
) -> Image.Image:
    """Points without a value are grey."""
    valid = np.isfinite(points).all(1)
    points, values = units.isotropic(points[valid]).astype(float), values[valid]
    camera = Orthographic.around(points) if len(points) else None
    image, ends = paint(camera, points[~np.isfinite(values)], points, values)
    is_map = camera is not None and camera.axes is NORTH_UP
    add_footer(image, title, subtitle + ", from above, with y up" * is_map, legend, ends)
    if camera:
        add_scale(image, camera.zoom, f"({units.horizontal.name})" if units.horizontal else "")
    return image
