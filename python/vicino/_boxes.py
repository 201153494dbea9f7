"""Boxes and clusters.

A box is a row (x, y, z, length, width, height, yaw), with z at its centre and yaw in radians,
anticlockwise from +x.
"""

from typing import Any

from vicino._voxels import shape_of
from vicino._watch import operators


def box_iou(a: Any, b: Any, *, mode: str = "3d", paired: bool = False) -> Any:
    """Return the intersection over union of rotated boxes. It has no gradient.

    A box without area, or with a NaN, overlaps nothing.

    Args:
        a: (N, 7) rows of x, y, z, length, width, height and yaw, in any floating type.
        b: (M, 7).
        mode: "3d" compares volumes, and "bev" the footprints, as seen from above.
        paired: Compare each row of `a` only with the same row of `b`.

    Returns:
        (N, M) values, or (N,) if paired. They are float64 if an input is, and otherwise float32.
    """
    if mode not in ("3d", "bev"):
        raise ValueError(f'mode is {mode!r:.200}; it must be "3d" or "bev"')
    return operators(a, b).box_iou(a, b, bev=mode == "bev", paired=bool(paired))


def nms(
    boxes: Any,
    scores: Any,
    threshold: float,
    *,
    classes: Any = None,
    min_score: float | None = None,
    capacity: int | None = None,
    return_needed: bool = False,
) -> Any:
    """Greedy non-maximum suppression, on `box_iou(mode="bev")`. Ties go to the lowest row.

    Args:
        boxes: (N, 7), as for `box_iou`.
        scores: (N,), in any floating type and any order. A NaN drops its box.
        threshold: A kept box suppresses the worse ones whose IoU with it is above this.
        classes: (N,) int32 or int64. Only boxes of one class suppress each other.
        min_score: Boxes below it are dropped.
        capacity: Return exactly this many rows, the best, padded with -1, and never wait for a GPU.
        return_needed: Also return the number of kept boxes, whether or not they fit, with no axes.

    Returns:
        The int32 rows that are kept, best first.
    """
    rows, needed = operators(boxes, scores, classes).nms(
        boxes, scores, threshold=threshold, classes=classes, min_score=min_score, capacity=capacity
    )
    return (rows, needed) if return_needed else rows


def points_in_boxes(
    points: Any,
    boxes: Any,
    *,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each point, find the lowest box of its cloud that holds it. Faces count as inside.

    Args:
        points: (B, P, 3) or (P, 3).
        boxes: (B, T, 7) or (T, 7), as for `box_iou`. They take the place of a search's queries.
        point_lengths: For a padded batch, each cloud's number of points.
        query_lengths: Likewise, of boxes.
        point_offsets: For a packed batch, the B + 1 bounds of the clouds' points.
        query_offsets: Likewise, of their boxes.

    Returns:
        (B, P) or (P,) int32 indices within each cloud's boxes, and -1 for none.
    """
    tables = point_lengths, query_lengths, point_offsets, query_offsets
    return operators(points, boxes).points_in_boxes(points, boxes, tables=tables)[0]


def cluster(
    points: Any,
    radius: float,
    *,
    min_size: int = 1,
    labels: Any = None,
    point_lengths: Any = None,
    point_offsets: Any = None,
) -> Any:
    """Euclidean clustering: the connected components of points that are at most `radius` apart.

    Args:
        points: (B, P, 3) or (P, 3), or with 1 or 2 coordinates.
        radius: 0 or more.
        min_size: The points of a smaller cluster get -1, as invalid points do.
        labels: (B, P) or (P,) int32 or int64. Only points of equal label are joined.
        point_lengths: For a padded batch, the B clouds' sizes.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.

    Returns:
        (B, P) or (P,) int32 cluster numbers. They count through the whole batch, in the order of
        the clusters' first points.
    """
    if len(shape := shape_of(labels)) == 2:
        labels = labels.reshape(shape[0] * shape[1]).reshape(shape)  # with no gap between clouds
    tables = point_lengths, None, point_offsets, None
    return operators(points, labels).cluster(
        points, radius=radius, min_size=min_size, labels=labels, tables=tables
    )
