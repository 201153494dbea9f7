"""Random boxes, and plain versions of what is asked of them."""

import numpy as np


def random_boxes(rng, count, spread=6.0):
    centres = rng.uniform(-1, 1, (count, 3)) * [spread, spread, 0.5]
    sides = rng.uniform(0.5, 2, (count, 3)) * [2, 1, 1]
    return np.c_[centres, sides, rng.uniform(-7, 7, count)].astype(np.float32)


def awkward_boxes(rng, count, origin=0.0):
    """Each second box is made from the one before it, and some have no area."""
    boxes = random_boxes(rng, count)
    boxes[:, :2] += origin
    boxes[::6, 4] *= 10 ** rng.uniform(-4, 0, len(boxes[::6]))
    boxes[::10, 6] = 0
    for before, box in zip(boxes[::2], boxes[1::2], strict=False):
        box[:] = before
        match rng.integers(6):
            case 1:
                box[:2] += box[3] * np.array([np.cos(box[6]), np.sin(box[6])])
            case 2:
                box[6] += rng.integers(4) * np.pi / 2
            case 3:
                box[6] += 10 ** rng.uniform(-7, -1)
            case 4:
                box[3:6] /= 2
            case 5:
                box[rng.integers(7)] = rng.choice([0, -1, np.nan, np.inf])
    return boxes


def local_points(points, boxes):
    """(boxes, points, 3), in float64."""
    x, y, z = np.moveaxis(points.astype(float)[None, :, :3] - boxes[:, None, :3], -1, 0)
    cos, sin = np.cos(boxes[:, 6:].astype(float)), np.sin(boxes[:, 6:].astype(float))
    return np.stack([x * cos + y * sin, y * cos - x * sin, z], -1)


def inside(points, boxes, margin=0.0):
    """(boxes, points)."""
    half = boxes[:, None, 3:6] / 2 + [margin, margin, 0]
    return (abs(local_points(points, boxes)) <= half).all(-1)


def lowest_box(flags):
    return (
        np.where(flags.any(0), flags.argmax(0), -1) if len(flags) else np.full(flags.shape[1], -1)
    )


def greedy(conflicts, order):
    kept = []
    for row in order:
        if not conflicts[row, kept].any():
            kept.append(row)
    return kept
