"""The contract in plain NumPy. It shares no code with the library."""

import numpy as np


def distances(points, query):
    """The valid points' indices and squared distances. An invalid query has none."""
    scalar = np.result_type(points, query, np.float32)
    valid = np.flatnonzero(np.isfinite(points).all(1) & np.isfinite(query).all())
    with np.errstate(all="ignore"):
        return valid, sum(
            step * step for step in (points[valid].astype(scalar) - query.astype(scalar)).T
        )


def ball(points, query, radius, closed=True):
    indices, squares = distances(points, query)
    with np.errstate(all="ignore"):
        limit = np.square(np.float64(radius)).astype(squares.dtype)
    return indices[squares <= limit if closed else squares < limit]


def padded(values, size, filling):
    return [*values[:size], *[filling] * (size - len(values))]


# Each of these takes one cloud.


def ball_pool(points, queries, features, radius, reduce="max", max_neighbors=None, closed=True):
    values = np.zeros((len(queries), features.shape[1]), features.dtype)
    counts = np.zeros(len(queries), np.int32)
    for row, query in enumerate(queries):
        kept = features[ball(points, query, radius, closed)[:max_neighbors]].astype(np.float64)
        counts[row] = len(kept)
        if len(kept):
            with np.errstate(all="ignore"):
                values[row] = getattr(kept, reduce)(0)
    return values, counts


def ball_query(points, queries, radius, k, closed=True):
    balls = [padded(ball(points, query, radius, closed), k, -1) for query in queries]
    indices = np.array(balls, np.int32).reshape(-1, k)
    return indices, (indices >= 0).sum(1, np.int32)


def knn(points, queries, k):
    nearest = np.empty((len(queries), k), np.int32)
    squares = np.empty(nearest.shape, np.result_type(points, queries, np.float32))
    for row, query in enumerate(queries):
        indices, all_squares = distances(points, query)
        order = np.argsort(all_squares, kind="stable")
        nearest[row] = padded(indices[order], k, -1)
        squares[row] = padded(all_squares[order], k, np.inf)
    return nearest, squares


def farthest_points(points, count, start=0):
    valid = np.flatnonzero(np.isfinite(points).all(1))
    taken, left = [], np.full(len(valid), np.inf)
    place = np.searchsorted(valid, start) % max(len(valid), 1)
    while len(taken) < min(count, len(valid)):
        taken.append(valid[place])
        left = np.minimum(left, distances(points, points[taken[-1]])[1])
        left[place] = -1
        place = left.argmax()
    return np.array(padded(taken, count, -1), np.int32)


def group(features, indices):
    return np.concatenate([features, np.zeros_like(features, shape=(1, features.shape[1]))])[
        indices
    ]


def interpolate(points, queries, features):
    indices, squares = knn(points, queries, 3)
    weights = 1 / (np.sqrt(squares, dtype=np.float64) + 1e-8)
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
    return (group(features, indices) * weights[..., None]).sum(1).astype(features.dtype)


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
