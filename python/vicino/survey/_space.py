"""Boxes, and cuts that follow where the points are. A box is (2, 3): low, then high."""

from collections.abc import Iterator

import numpy as np

from vicino.io._scan import Array

EVERYWHERE = np.array([[-np.inf] * 3, [np.inf] * 3])


def box_of(points: Array) -> Array:
    """Empty if there are none."""
    return np.array([points.min(0, initial=np.inf), points.max(0, initial=-np.inf)])


def touch(boxes: Array, box: Array, margin: float = 0) -> Array:
    """Which of the boxes come within the margin on every axis."""
    with np.errstate(invalid="ignore"):
        gaps = np.maximum(boxes[:, 0] - box[1], box[0] - boxes[:, 1])
    near: Array = (gaps <= margin * (1 + 1e-9)).all(1)
    return near


def cut(region: Array, sample: Array, parts: int) -> Iterator[Array]:
    """Regions with about equal shares of the sample, which may lack z. Each has its low faces."""
    if parts < 2 or len(sample) < 2 or (sample == sample[0]).all():
        yield region
        return
    # Quantiles ignore outliers, but are all zero where most points coincide.
    spread = np.ptp(np.quantile(sample, [0.05, 0.95], axis=0), axis=0)
    axis = int(np.argmax(spread if spread.any() else np.ptp(sample, axis=0)))
    values = np.sort(sample[:, axis])
    at = values[len(values) * (parts // 2) // parts]
    if at == values[0]:
        at = values[np.searchsorted(values, at, "right")]
    low, high, is_low = region.copy(), region.copy(), sample[:, axis] < at
    low[1, axis] = high[0, axis] = at
    share = min(max(round(parts * is_low.mean()), 1), parts - 1)
    yield from cut(low, sample[is_low], share)
    yield from cut(high, sample[~is_low], parts - share)
