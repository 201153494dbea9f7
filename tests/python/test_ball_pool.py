"""The contract of ball_pool, on every kind of array."""

import numpy as np
import pytest
import torch

import oracle
import vicino
from clouds import INF, NAN, on_x, scene


def members(backend, points, queries, radius, **options):
    """The indices in each ball, read from pooled one-hot features."""
    features = np.eye(len(points), 4, dtype=np.float32)
    values, counts = backend.pool(points, queries, features, radius, reduce="sum", **options)
    assert counts.tolist() == values.sum(1).tolist()
    return [np.flatnonzero(row).tolist() for row in values]


@pytest.mark.parametrize("seed", range(12))
def test_random_scenes_match_the_oracle(backend, seed):
    size = [700, 6000][seed % 2]
    arrays = scene(seed, size, 150, 20, [np.float32, np.float64, np.float16][seed % 3])
    options = {
        "reduce": ["max", "sum", "min", "mean"][seed // 3],
        "max_neighbors": [None, 32, None, None, 200][seed % 5],
        "closed": seed % 4 < 3,
    }
    expected = oracle.ball_pool(*arrays, 0.15, **options)
    assert expected[1].max() >= 32
    oracle.assert_same(backend.pool(*arrays, 0.15, **options), expected, options["reduce"])


@pytest.mark.parametrize(("size", "channels"), [(3000, 4), (1000, 67)])
def test_many_queries(backend, size, channels):
    points, queries, features = scene(1, size, 40_000, channels)
    values, counts = backend.pool(points, queries, features, 0.1)
    expected = oracle.ball_pool(points, queries[::37], features, 0.1)
    oracle.assert_same((values[::37], counts[::37]), expected)


def test_distance_is_not_taken_through_a_matrix_product(backend):
    assert members(backend, on_x(500000, 500001), on_x(500000), 0.5) == [[0]]


def test_map_coordinates_stay_float64(backend):
    points = on_x(5000000.0, 5000000.2, dtype=np.float64)
    assert members(backend, points, points, 0.1) == [[0], [1]]


def test_mixed_coordinates_take_the_wider_type():
    queries = on_x(5000000.2, dtype=np.float64)
    assert vicino.ball_pool(on_x(5000000), queries, np.ones((1, 1)), 0.1) == 0


@pytest.mark.parametrize("channels", [1, 3, 33, 100, 1025])
def test_every_channel_is_pooled(backend, channels):
    arrays = scene(channels, 300, 20, channels)
    oracle.assert_same(backend.pool(*arrays, 0.5), oracle.ball_pool(*arrays, 0.5))


def test_negative_features_give_a_negative_maximum(backend):
    values, _ = backend.pool(on_x(0, 0.1), on_x(0, 9), np.float32([[-3], [-2]]), 1)
    assert values.tolist() == [[-2], [0]]


@pytest.mark.parametrize("reduce", ["max", "min", "sum", "mean"])
def test_a_nan_feature_gives_nan(backend, reduce):
    features = np.float32([[1], [NAN], [2]])
    values, _ = backend.pool(on_x(0, 0.1, 5), on_x(0, 5), features, 1, reduce=reduce)
    np.testing.assert_array_equal(values, [[NAN], [2]])


def test_the_boundary(backend):
    point = np.float32([[3, 4, 0]])
    assert members(backend, point, on_x(0), 5) == [[0]]
    assert members(backend, point, on_x(0), 5, closed=False) == [[]]


def test_radius_zero_and_infinity(backend):
    assert members(backend, on_x(1, 2, 1), on_x(1), 0) == [[0, 2]]
    assert members(backend, on_x(1, 2, 1), on_x(1), 0, closed=False) == [[]]
    assert members(backend, on_x(3e38, INF, -3e38), on_x(3e38, INF), INF) == [[0, 2], []]


def test_the_cap_keeps_the_lowest_indices(backend):
    assert members(backend, on_x(0.9, 0.5, 0.1), on_x(0), 1, max_neighbors=2) == [[0, 1]]
    assert members(backend, on_x(0.9, 0.5), on_x(0), 1, max_neighbors=10**30) == [[0, 1]]


def test_a_large_cap(backend):
    points, _, features = scene(3, 3000, 0, 4)
    arrays = points, on_x(0, 0.5), features
    result = backend.pool(*arrays, 9, max_neighbors=2049)
    assert result[1].tolist() == [2049, 2049]
    oracle.assert_same(result, oracle.ball_pool(*arrays, 9, max_neighbors=2049))


def test_a_mean_has_no_padding(backend):
    arrays = on_x(0, 0.1, 5, 6, 7), on_x(0), np.float32([[1], [4], [9], [9], [9]])
    assert backend.pool(*arrays, 1, reduce="mean", max_neighbors=4)[0] == 2.5


def test_half_precision_sums_accumulate_in_float32(backend):
    assert (
        backend.pool(on_x(0, 0, 0), on_x(0), np.float16([[2048], [1], [1]]), 1, reduce="sum")[0]
        == 2050
    )


def test_a_huge_ball_has_an_accurate_mean(backend):
    points, features = (
        np.zeros((1_000_000, 3), np.float32),
        np.full((1_000_000, 1), 0.1, np.float32),
    )
    values, counts = backend.pool(points, on_x(0), features, 1, reduce="mean")
    assert counts == 1_000_000
    assert values[0, 0] == pytest.approx(0.1, rel=1e-4)


def test_invalid_points_and_queries(backend):
    assert members(backend, on_x(0, NAN, INF, 0.1), on_x(0, NAN, INF), 0.5) == [[0, 3], [], []]


def test_far_outliers(backend):
    points = np.float32([[0, 0, 0], [9000, 9000, 9000], [1e30, 0, 0]])
    assert members(backend, points, points, 0.01) == [[0], [1], [2]]


def test_a_batch_past_65535(backend):
    points = np.zeros((70_000, 2, 3), np.float32)
    features = np.arange(140_000, dtype=np.float32).reshape(-1, 2, 1)
    values, counts = backend.pool(points, points[:, :1], features, 1)
    np.testing.assert_array_equal(values[:, 0], features[:, 1])
    assert (counts == 2).all()


def test_empty_members(backend):
    features = np.float32([[1], [2], [3]])
    offsets = {"point_offsets": np.array([0, 2, 2, 3, 3]), "query_offsets": [0, 1, 2, 3, 4]}
    values, counts = backend.pool(on_x(0, 0, 0), on_x(0, 0, 0, 0), features, 1, **offsets)
    assert values.ravel().tolist() == [2, 0, 3, 0]
    assert counts.tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize(
    ("batch", "points", "queries"), [(2, 0, 3), (2, 3, 0), (0, 3, 3), (1, 0, 0)]
)
def test_empty_inputs(backend, batch, points, queries):
    shapes = (batch, points, 3), (batch, queries, 3), (batch, points, 4)
    values, counts = backend.pool(*(np.ones(shape, np.float32) for shape in shapes), 1)
    np.testing.assert_array_equal(values, np.zeros((batch, queries, 4), np.float32), strict=True)
    np.testing.assert_array_equal(counts, np.zeros((batch, queries), np.int32), strict=True)


def test_padded_batches(backend):
    clouds = [scene(seed, 400, 30, 4) for seed in range(3)]
    lengths = {"point_lengths": np.int32([400, 0, 123]), "query_lengths": [7, 30, 29]}
    values, counts = backend.pool(*map(np.stack, zip(*clouds, strict=True)), 0.3, **lengths)
    for (points, queries, features), p, q, *result in zip(
        clouds, *lengths.values(), values, counts, strict=True
    ):
        queries[q:] = NAN
        oracle.assert_same(result, oracle.ball_pool(points[:p], queries, features[:p], 0.3))


def test_any_numpy_layout():
    arrays = scene(0, 500, 40, 6)
    expected = vicino.ball_pool(*arrays, 0.3)

    def as_field(array):
        records = np.zeros(len(array), [("flag", "u1"), ("value", "f4", array.shape[1])])
        records["value"] = array
        return records["value"]

    for change in (
        np.asfortranarray,
        as_field,
        lambda array: array.astype(">f4"),
        lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
        lambda array: np.broadcast_to(array, (2, *array.shape)),
    ):
        assert (vicino.ball_pool(*map(change, arrays), 0.3) == expected).all()


def test_an_index_is_a_snapshot_for_any_smaller_radius(backend):
    points, queries, features = (array[None] for array in scene(0, 3000, 50, 4))
    changed, lengths = backend.put(points.copy()), backend.put(np.array([2500]))
    index = vicino.PointIndex(changed, 0.4, point_lengths=lengths)
    changed[:], lengths[:] = 0, 0
    assert index.radius == 0.4
    for radius in (0.4, 0.13, 0):
        values = vicino.ball_pool(index, backend.put(queries), backend.put(features), radius)
        expected, _ = oracle.ball_pool(points[0, :2500], queries[0], features[0, :2500], radius)
        assert values[0].tolist() == expected.tolist()


@pytest.mark.parametrize("queries", [3, 900])
def test_large_channel_first_features_give_the_same_maxima(device, queries):
    """A GPU copies them into rows first, or spreads a few balls over all its blocks."""
    torch.manual_seed(0)
    points, planes = torch.rand(2, 20_000, 3), torch.randn(2, 24, 20_000)
    expected = vicino.ball_pool(points, points[:, :queries], planes.mT.contiguous(), 0.3)
    points, planes = points.to(device), planes.to(device)
    assert torch.equal(
        vicino.ball_pool(points, points[:, :queries], planes.mT, 0.3).cpu(), expected
    )


@pytest.mark.parametrize(
    ("channels", "dtype"), [(5, torch.float32), (33, torch.float16), (70, torch.float64)]
)
@pytest.mark.parametrize("packed", [False, True])
def test_channel_first_features_of_any_width_and_batch(device, channels, dtype, packed):
    torch.manual_seed(0)
    size = 2**17 // channels + 3
    if packed:
        points, planes = torch.rand(2 * size, 3), torch.randn(channels, 2 * size)
        queries = points[::100]
        batch = {"point_offsets": [0, 900, 2 * size], "query_offsets": [0, 9, len(queries)]}
    else:
        points, planes = torch.rand(2, size, 3), torch.randn(2, channels, size)
        queries, batch = points[:, ::100], {"point_lengths": [size, 900]}

    def pool(features, device):
        tables = {name: torch.tensor(table, device=device) for name, table in batch.items()}
        given = points.to(device), queries.to(device), features.to(device)
        return vicino.ball_pool(*given, 0.2, **tables).cpu()

    rows = planes.to(dtype).mT
    assert torch.equal(pool(rows, device), pool(rows.contiguous(), "cpu"))


@pytest.mark.parametrize("size", [50, 6000])
@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize(
    ("dtype", "empty"), [(np.float16, -0.1), (np.float32, np.nan), (np.float64, 0.1)]
)
def test_an_empty_ball_gets_the_value_that_was_asked_for(backend, size, reduce, dtype, empty):
    points = np.random.default_rng(0).random((size, 3), np.float32)
    features = np.ones((size, 5), dtype)
    for queries in (np.float32([points[0], [9, 9, 9]]), np.concatenate([points, points + 9])):
        values, counts = backend.pool(points, queries, features, 0.05, reduce=reduce, empty=empty)
        assert (counts == 0).sum() == len(queries) // 2
        np.testing.assert_array_equal(
            values, np.where(counts[:, None] > 0, features[0], dtype(empty))
        )
