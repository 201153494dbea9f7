"""Inputs for which the CPU's searches take a path of their own, beside brute force."""

import time
from functools import partial

import numpy as np
import pytest
import torch

import oracle
import vicino

same = partial(np.testing.assert_array_equal, strict=True)

SHAPES = {
    "normal": lambda x: x,
    "ties": np.sign,
    "flat": lambda x: x[:, :2] @ x[:2] + x / 100,
    "a line": lambda x: np.round(x * np.eye(x.shape[1])[-1] * 300 + x / 2),
    "far clumps": lambda x: x / 100 + 1000 * np.sign(x[:, :1]),
    "map": lambda x: x + 4e6,
    "tiny": lambda x: x * 1e-21,
    "huge": lambda x: x * np.where(x[:, :1] > 2, 1e19, 1),
    "equal": lambda x: x * (x[:, :1] > 0.5),
}


def cloud(shape, count, axes, dtype=np.float32):
    rng = np.random.default_rng(count + axes)
    points = SHAPES[shape](rng.standard_normal((count, axes))).astype(dtype)
    points[[5, count - 7], [0, axes - 1]] = np.nan, np.inf
    return points


def check_knn(points, queries, k, **options):
    """Every query is searched, so that the path is that of many. A sample is checked."""
    results = vicino.knn(points, queries, k, **options)
    some = slice(-7, None, -max(len(queries) // 24, 1))
    indices, squares = oracle.knn(points, queries[some], k)
    if options:
        beyond = squares > squares.dtype.type(options["max_distance"] ** 2)
        indices[beyond], squares[beyond] = -1, np.inf
    same(results[0][some], indices)
    same(results[1][some], squares)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("axes", "dtype"), [(14, "f"), (33, "f"), (20, "d"), (130, "f")])
def test_a_shortlist_never_changes_the_nearest(shape, axes, dtype):
    both = cloud(shape, 1800, axes, dtype)
    check_knn(both[:1500], both[1490:], 1 if axes == 33 else 9)


def test_a_shortlist_within_a_distance_in_half_precision_and_for_a_distant_query():
    points = cloud("normal", 1500, 24, np.float16)
    queries = points[:100].astype(np.float32) * 0.9
    queries[-7] = 1e18
    check_knn(points, queries, 5)
    check_knn(np.asfortranarray(points), queries, 5, max_distance=4.5)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("axes", "dtype"), [(33, "f"), (20, "d")])
def test_lower_bounds_never_change_a_ball(shape, axes, dtype):
    points = cloud(shape, 2000, axes, dtype)
    queries = points[-600:].copy()
    queries[-27] = 1e18
    radius = float(np.median(vicino.knn(points, points[10:31], 2)[1][:, 1])) ** 0.5
    for among in (points, vicino.PointIndex(points)):
        indices, offsets = vicino.radius_search(among, queries, radius)
        first, counts = vicino.ball_query(among, queries, radius, 2)
        for row in range(13, 600, 20):
            expected = oracle.ball(points, queries[row], radius).tolist()
            assert indices[offsets[row] : offsets[row + 1]].tolist() == expected
            assert first[row, : counts[row]].tolist() == expected[:2]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("k", "axes", "dtype"), [(70, 3, "d"), (500, 3, "f"), (2000, 5, "f")])
def test_many_neighbours(shape, k, axes, dtype):
    points = cloud(shape, 5000, axes, dtype)
    check_knn(points, points[-120:], k)


@pytest.mark.parametrize("shape", ["flat", "normal"])
@pytest.mark.parametrize("axes", [4, 9, 16])
def test_wide_points_whether_or_not_their_tree_prunes(shape, axes):
    points = cloud(shape, 3000, axes)
    check_knn(points, points, 6)
    radius = 0.6 * axes**0.5
    indices, offsets = vicino.radius_search(points, points[:300], radius)
    for row in range(5, 300, 20):
        expected = oracle.ball(points, points[row], radius).tolist()
        assert indices[offsets[row] : offsets[row + 1]].tolist() == expected


@pytest.mark.parametrize("count", [400, 70_000, 300_000])
def test_long_lists_ascend(count):
    points = cloud("normal", count, 2)
    radius = (1000 / count) ** 0.5
    indices, offsets = vicino.radius_search(vicino.PointIndex(points), points[:4], radius)
    for row in range(4):
        expected = oracle.ball(points, points[row], radius).tolist()
        assert indices[offsets[row] : offsets[row + 1]].tolist() == expected


@pytest.mark.timed
@pytest.mark.parametrize("reduce", ["max", "min", "sum", "mean"])
def test_crowded_balls_are_not_listed(reduce):
    """Listing these 10^10 neighbours takes twenty seconds."""
    points = np.random.default_rng(0).uniform(0, 20, (120_000, 2)).astype(np.float32)
    heights = np.round(points[:, :1] + np.sin(points[:, 1:]))
    start = time.process_time()
    values, counts = vicino.ball_pool(
        points, points, heights, 14, reduce=reduce, return_counts=True
    )
    assert time.process_time() - start < 5
    for row in range(0, len(points), 10_000):
        ball = heights[oracle.ball(points, points[row], 14)].astype(np.float64)
        assert (counts[row], values[row, 0]) == (len(ball), np.float32(getattr(ball, reduce)()))


SEARCHES = {
    "knn": lambda p, q, _: vicino.knn(p, q, 4),
    "ball_query": lambda p, q, _: vicino.ball_query(p, q, 0.3, 5),
    "ball_pool": lambda p, q, f: vicino.ball_pool(p, q, f, 0.3, return_counts=True),
    "normals": lambda p, q, _: vicino.normals(p, q, k=6, return_eigenvalues=True),
    "interpolate": lambda p, q, f: (vicino.interpolate(p, q, f),),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_single_query_has_no_axis_of_queries(backend, name):
    points, features = np.random.default_rng(0).random((2, 200, 3), np.float32)
    query = np.asfortranarray(features)[7]
    expected = SEARCHES[name](points, query[None], features)
    results = backend.call(SEARCHES[name], points, query, features)
    for result, rows in zip(results, expected, strict=True):
        assert result.shape == rows.shape[1:]
        np.testing.assert_allclose(result, rows[0], atol=1e-6)


@pytest.mark.parametrize("name", ["ball_pool", "interpolate"])
@pytest.mark.parametrize("shape", [(200, 3), (2, 100, 3)])
def test_features_may_have_no_channel_axis(name, shape):
    points, features = np.random.default_rng(0).random((2, *shape), np.float32)
    expected = SEARCHES[name](points, points, features[..., :1])[0]
    same(SEARCHES[name](points, points, features[..., 0])[0], expected[..., 0])


def test_a_single_query_has_one_list(backend):
    points = np.random.default_rng(0).random((200, 3), np.float32)
    indices, offsets = backend.call(vicino.radius_search, points, points[7], 0.3)
    assert indices.tolist() == oracle.ball(points, points[7], 0.3).tolist()
    assert offsets.tolist() == [0, len(indices)]


@pytest.mark.parametrize("name", ["knn", "ball_pool", "interpolate"])
def test_a_single_query_has_the_same_gradients(name):
    torch.manual_seed(0)
    inputs = [torch.rand(shape, requires_grad=True) for shape in [(200, 3), (3,), (200, 2)]]
    points, query, features = inputs

    def gradients(queries):
        values = SEARCHES[name](points, queries, features)[name == "knn"]
        return torch.autograd.grad(values.square().sum(), inputs, allow_unused=True)

    torch.testing.assert_close(gradients(query), gradients(query[None]))


@pytest.mark.parametrize(("shape", "axes"), [((2, 9, 3), 3), ((9, 3), 2), ((9, 1), 4)])
def test_a_single_query_needs_one_cloud_and_its_coordinates(shape, axes):
    with pytest.raises(ValueError, match=rf"queries has shape \({axes},\)"):
        vicino.knn(np.ones(shape), np.ones(axes), 1)
