"""The contract of the searches, group and interpolate, on every kind of array."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import torch

import oracle
import vicino
from clouds import INF, NAN, UNEVEN, on_x, scene, uneven

same = partial(np.testing.assert_array_equal, strict=True)


def same_results(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        same(result, wanted)


def lists(indices, offsets):
    assert (indices.dtype, offsets.dtype) == (np.int32, np.int64)
    assert (offsets[0], offsets[-1]) == (0, len(indices))
    return [indices[begin:end].tolist() for begin, end in pairwise(offsets)]


@pytest.fixture(params=range(6))
def seed(request):
    return request.param


@pytest.fixture
def arrays(seed):
    return scene(
        seed, [700, 6000][seed % 2], 100, 5, [np.float32, np.float64, np.float16][seed % 3]
    )


def test_ball_query(backend, arrays, seed):
    points, queries, _ = arrays
    k, closed = [1, 32, 200][seed // 2], seed < 3
    result = backend.call(vicino.ball_query, points, queries, 0.15, k, closed=closed)
    same_results(result, oracle.ball_query(points, queries, 0.15, k, closed))


def test_radius_search(backend, arrays, seed):
    points, queries, _ = arrays
    result = backend.call(vicino.radius_search, points, queries, 0.15, closed=seed < 3)
    assert lists(*result) == [oracle.ball(points, q, 0.15, seed < 3).tolist() for q in queries]


def test_knn(backend, arrays, seed):
    points, queries, _ = arrays
    k = [1, 16, 150][seed // 2]
    same_results(backend.call(vicino.knn, points, queries, k), oracle.knn(points, queries, k))


def test_farthest_points(backend, arrays, seed):
    result = backend.call(vicino.farthest_points, arrays[0], 720, start=100 * seed)
    same(result, oracle.farthest_points(arrays[0], 720, 100 * seed))


def test_interpolate(backend, arrays):
    result = backend.call(vicino.interpolate, *arrays)
    tolerance = 8 * np.finfo(result.dtype).eps
    np.testing.assert_allclose(result, oracle.interpolate(*arrays), atol=tolerance, strict=True)


@pytest.mark.parametrize("packed", [False, True])
def test_ragged_batches_with_empty_members(backend, packed):
    sizes, asked = [2, 0, 1, 0, 300], [3, 2, 0, 0, 40]
    whole = [scene(seed, 300, 40, 4) for seed in range(5)]
    clouds = [(p[:n], q[:m], f[:n]) for (p, q, f), n, m in zip(whole, sizes, asked, strict=True)]
    if packed:
        points, queries, features = map(np.concatenate, zip(*clouds, strict=True))
        own = {"point_offsets": np.cumsum([0, *sizes])}
        batch = own | {"query_offsets": np.cumsum([0, *asked])}
    else:
        points, queries, features = map(np.stack, zip(*whole, strict=True))
        own = {"point_lengths": sizes}
        batch = own | {"query_lengths": asked}
        clouds = [
            (p, np.concatenate([q, np.full((40 - len(q), 3), NAN, q.dtype)]), f)
            for p, q, f in clouds
        ]
    join = np.concatenate if packed else np.stack

    def each(operator, *arguments):
        return map(join, zip(*(operator(p, q, *arguments) for p, q, _ in clouds), strict=True))

    same_results(
        backend.call(vicino.ball_query, points, queries, 0.9, 6, **batch),
        each(oracle.ball_query, 0.9, 6),
    )
    nearest = backend.call(vicino.knn, points, queries, 3, **batch)
    same_results(nearest, each(oracle.knn, 3))
    balls = [oracle.ball(p, query, 0.9).tolist() for p, q, _ in clouds for query in q]
    assert lists(*backend.call(vicino.radius_search, points, queries, 0.9, **batch)) == balls
    same(
        backend.call(vicino.group, features, nearest[0], **batch),
        join([oracle.group(f, oracle.knn(p, q, 3)[0]) for p, q, f in clouds]),
    )
    np.testing.assert_allclose(
        backend.call(vicino.interpolate, points, queries, features, **batch),
        join([oracle.interpolate(*cloud) for cloud in clouds]),
        atol=1e-6,
    )
    samples = backend.call(vicino.farthest_points, points, 4, **own)
    same(samples, np.stack([oracle.farthest_points(p, 4) for p, _, _ in clouds]))
    same(
        backend.call(vicino.group, features, samples, **own),
        np.stack([oracle.group(f, row) for (_, _, f), row in zip(clouds, samples, strict=True)]),
    )


@pytest.mark.parametrize(("batch", "size", "asked"), [(2, 0, 3), (2, 3, 0), (0, 3, 3)])
def test_empty_inputs(backend, batch, size, asked):
    points, queries = np.ones((batch, size, 3), np.float32), np.ones((batch, asked, 3), np.float32)
    none = np.full((batch, asked, 2), -1, np.int32)
    same(backend.call(vicino.ball_query, points, queries, 1, 2)[0], none)
    same_results(
        backend.call(vicino.knn, points, queries, 2), [none, np.full(none.shape, INF, np.float32)]
    )
    assert lists(*backend.call(vicino.radius_search, points, queries, 1)) == [[]] * (batch * asked)
    same(backend.call(vicino.group, points, none), np.zeros((*none.shape, 3), np.float32))
    same(backend.call(vicino.interpolate, points, queries, points), np.zeros_like(queries))
    same(backend.call(vicino.farthest_points, points, asked), np.full((batch, asked), -1, np.int32))


def test_the_cap_keeps_the_lowest_indices(backend):
    assert backend.call(vicino.ball_query, on_x(0.9, 0.5, 0.1), on_x(0), 1, 2)[0].tolist() == [
        [0, 1]
    ]


def test_sampling_near_the_origin(backend):
    assert backend.call(vicino.farthest_points, on_x(1, 0, 0.9), 2).tolist() == [0, 1]


def test_sampling_repeats_nothing_and_skips_invalid_points(backend):
    points = on_x(2, NAN, 2, 2, INF)
    assert backend.call(vicino.farthest_points, points, 5, start=1).tolist() == [2, 0, 3, -1, -1]
    assert backend.call(vicino.farthest_points, points, 1, start=4).tolist() == [0]


def test_far_from_the_origin(backend):
    indices, squares = backend.call(vicino.knn, on_x(500001, 500000, 1e30), on_x(500000), 4)
    assert (indices.tolist(), squares.tolist()) == ([[1, 0, 2, -1]], [[0, 1, INF, INF]])
    points = on_x(5000000.0, 5000000.2, dtype=np.float64)
    assert backend.call(vicino.knn, points, points, 1)[0].tolist() == [[0], [1]]


def test_k_past_2048(backend):
    points, queries, _ = scene(0, 3000, 4, 1)
    same_results(backend.call(vicino.knn, points, queries, 2049), oracle.knn(points, queries, 2049))


def test_a_batch_past_65535(backend):
    points = np.tile(on_x(0, 1, 5), (70_000, 1, 1))
    assert (backend.call(vicino.farthest_points, points, 3) == [0, 2, 1]).all()
    assert (backend.call(vicino.knn, points, points[:, 2:], 2)[0] == [2, 1]).all()
    assert (backend.call(vicino.ball_query, points, points[:, 1:2], 1, 3)[0] == [0, 1, -1]).all()


def test_group_takes_int64_and_any_strides(backend):
    features = np.arange(24, dtype=np.float32).reshape(4, 6).T
    indices = np.array([[5, 9, -1], [0, 9, 0]], np.int64)[:, ::2]
    same(backend.call(vicino.group, features, indices), oracle.group(features, indices))


POINTS = on_x(0, 1, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (partial(vicino.knn, POINTS, POINTS, 0), ValueError, "k is 0; it must be from 1 to 65536"),
        (partial(vicino.knn, POINTS, POINTS, 10**15), ValueError, "from 1 to 65536"),
        (partial(vicino.knn, POINTS, POINTS, 2.0), TypeError, "k is of type float"),
        (partial(vicino.knn, POINTS, POINTS[:, :2], 1), ValueError, r"queries has shape \(3, 2\)"),
        (partial(vicino.ball_query, POINTS, POINTS, 1, -1), ValueError, "max_neighbors is -1"),
        (partial(vicino.ball_query, POINTS, POINTS, 1, None), TypeError, "max_neighbors is of"),
        (partial(vicino.radius_search, POINTS, POINTS, NAN), ValueError, "radius is nan"),
        (partial(vicino.farthest_points, POINTS, -1), ValueError, "count is -1"),
        (partial(vicino.farthest_points, POINTS, 1, start=3), ValueError, "start is 3"),
        (partial(vicino.farthest_points, POINTS[0], 1), ValueError, r"points has shape \(3,?\)"),
        (partial(vicino.group, POINTS, np.array([3])), ValueError, "indices holds 3"),
        (partial(vicino.group, POINTS, np.array([-2])), ValueError, "indices holds -2"),
        (partial(vicino.group, POINTS, POINTS), TypeError, "indices is float32"),
        (partial(vicino.group, POINTS, np.zeros((1, 1, 1), int)), ValueError, "as many axes"),
        (partial(vicino.interpolate, POINTS, POINTS, POINTS[:2]), ValueError, "features has shape"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", UNEVEN)
def test_uneven_clouds(backend, name):
    """Every point is a query, and some are compared."""
    points = uneven(name, 6000)
    some = slice(None, None, 97)

    def of_itself(source, *arguments):
        own = backend.put(points) if isinstance(source, vicino.PointIndex) else source
        return *vicino.knn(source, own, 16), *vicino.ball_query(source, own, *arguments)

    for radius in (0.1, 1.0):
        results = backend.call(of_itself, points, radius, 8)
        expected = (
            *oracle.knn(points, points[some], 16),
            *oracle.ball_query(points, points[some], radius, 8),
        )
        same_results([result[some] for result in results], expected)
    same(backend.call(vicino.farthest_points, points, 200), oracle.farthest_points(points, 200))


@pytest.mark.parametrize("name", UNEVEN)
def test_a_large_cloud_is_sampled_in_the_serial_order(kind, name):
    """A batch of two gets a thread for each, and one cloud gets all threads, in rounds."""
    points = uneven(name, 140_000)
    pair = (
        np.stack([points, points])
        if kind == "numpy"
        else torch.from_numpy(np.stack([points, points])).to(kind)
    )
    alone = vicino.farthest_points(pair[0], 3000, start=77).tolist()
    assert alone == vicino.farthest_points(pair, 3000, start=77)[1].tolist()
    assert alone[:20] == oracle.farthest_points(points, 20, 77).tolist()


def test_knn_within_a_distance(backend, arrays):
    points, queries, _ = arrays
    indices, squares = oracle.knn(points, queries, 20)
    inside = np.arange(20) < np.array([[len(oracle.ball(points, q, 0.07))] for q in queries])
    result = backend.call(vicino.knn, points, queries, 20, max_distance=0.07)
    same_results(result, (np.where(inside, indices, -1), np.where(inside, squares, INF)))


@pytest.mark.parametrize("axes", [1, 2, 4, 64, 1024])
def test_any_dimension(backend, axes):
    """Tenths are inexact, so the order of the sum decides many ties."""
    rng = np.random.default_rng(axes)
    points, queries = np.split(rng.integers(0, 3, (330, axes)).astype(np.float32) / 10, [300])
    points[5, -1], queries[3, -1] = INF, NAN
    features, radius = rng.random((300, 4), np.float32), 0.11 * axes**0.5
    same_results(backend.call(vicino.knn, points, queries, 40), oracle.knn(points, queries, 40))
    same(backend.call(vicino.farthest_points, points, 50), oracle.farthest_points(points, 50))
    same_results(
        backend.pool(points, queries, features, radius),
        oracle.ball_pool(points, queries, features, radius),
    )
    same_results(
        backend.call(vicino.ball_query, points, queries, radius, 9, index_radius=radius),
        oracle.ball_query(points, queries, radius, 9),
    )


def test_a_slice_of_two_columns_searches_cylinders(backend):
    points = np.array([(0, 0, 0), (0.3, 0.4, 100), (0.6, 0, 0)], np.float32)
    flat = points[:, :2]
    assert backend.call(vicino.ball_query, flat, flat[:1], 0.55, 3)[0].tolist() == [[0, 1, -1]]
