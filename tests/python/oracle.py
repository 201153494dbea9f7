"""The contract in plain NumPy. It shares no code with the library."""

import numpy as np


def ball_pool(points, queries, features, radius, reduce="max", max_neighbors=None, closed=True):
    """One cloud. Returns values and counts."""
    scalar = np.result_type(points, queries, np.float32)
    points, queries = points.astype(scalar), queries.astype(scalar)
    values = np.zeros((len(queries), features.shape[1]), features.dtype)
    counts = np.zeros(len(queries), np.int32)
    valid = np.isfinite(points).all(1)
    with np.errstate(all="ignore"):
        limit = np.square(np.float64(radius)).astype(scalar)
        for row in np.flatnonzero(np.isfinite(queries).all(1)):
            dx, dy, dz = (points - queries[row]).T
            distance = (dx * dx + dy * dy) + dz * dz
            inside = valid & (distance <= limit if closed else distance < limit)
            kept = features[np.flatnonzero(inside)[:max_neighbors]].astype(np.float64)
            counts[row] = len(kept)
            if len(kept):
                values[row] = getattr(kept, reduce)(0)
    return values, counts


def assert_same(result, expected, reduce="max"):
    np.testing.assert_array_equal(result[1], expected[1], strict=True)
    if reduce in {"max", "min"}:
        np.testing.assert_array_equal(result[0], expected[0], strict=True)
        return
    assert result[0].dtype == expected[0].dtype
    spacing = np.finfo(result[0].dtype).eps
    terms = expected[1].max(initial=1) if reduce == "sum" else 1
    rounding = 16 * min(spacing, np.finfo(np.float32).eps) * terms
    np.testing.assert_allclose(result[0], expected[0], rtol=spacing, atol=rounding)
