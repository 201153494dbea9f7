"""The voxel operators, against plain NumPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import vicino
from conftest import Backend


@pytest.fixture
def call(kind):
    def run(operator, *arguments, **options):
        return Backend(kind, "direct").call(operator, *arguments, **options)

    return run


def plain_voxels(clouds, size, origin, shape):
    numbers, voxels = {}, []
    for cloud, points in enumerate(clouds):
        wide = points.astype(np.promote_types(points.dtype, np.float32))
        cells = np.floor((wide - wide.dtype.type(origin)) / wide.dtype.type(size))
        for cell in cells:
            inside = np.isfinite(cell).all() and (not shape or ((cell >= 0) & (cell < shape)).all())
            voxels.append(numbers.setdefault((cloud, *cell), len(numbers)) if inside else -1)
    return np.array(list(numbers), np.int32).reshape(-1, 4), np.array(voxels, np.int32)


@pytest.mark.parametrize("seed", range(12))
def test_sites_come_in_the_order_of_their_first_points(call, seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(-40, 40, (3, [50, 3000][seed % 2], 3)) / 10
    points = points.astype([np.float16, np.float32, np.float64][seed % 3])
    points[rng.random(points.shape) < 0.01] = rng.choice([np.nan, np.inf])
    size, origin = rng.choice([0.1, 0.3, 2.0], 3).tolist(), rng.choice([0, -1.7], 3).tolist()
    shape = [None, (9, 30, 4)][seed // 2 % 2]
    lengths = [len(points[0]), 0, 17]
    clouds = [cloud[:length] for cloud, length in zip(points, lengths, strict=True)]
    sites, voxels = plain_voxels(clouds, size, origin, shape)
    grid = {"origin": origin, "shape": shape}

    found, padded = call(vicino.voxelize, points, size, point_lengths=lengths, **grid)
    assert_array_equal(found, sites, strict=True)
    used = np.arange(len(points[0])) < np.array(lengths)[:, None]
    assert_array_equal(padded[used], voxels, strict=True)
    assert (padded[~used] == -1).all()

    for capacity in (0, len(sites) // 2, len(sites) + 300):
        packed = {"point_offsets": np.cumsum([0, *lengths]), "capacity": capacity} | grid
        found, kept, needed = call(
            vicino.voxelize, np.concatenate(clouds), size, return_needed=True, **packed
        )
        assert_array_equal(found, np.concatenate([sites, np.full((300, 4), -1)])[:capacity])
        assert_array_equal(kept, np.where(voxels < capacity, voxels, -1))
        assert_array_equal(needed, np.int32(len(sites)), strict=True)


def test_the_edges_of_a_shape(call):
    points = np.array([[x, 0, 0] for x in (-0.1, 0, 4, np.nan, 3.999)], np.float32)
    sites, voxels = call(vicino.voxelize, points, 1, shape=4)
    assert voxels.tolist() == [-1, 0, -1, -1, 1]
    assert sites.tolist() == [[0, 0, 0, 0], [0, 3, 0, 0]]


def test_map_coordinates_need_no_origin(call):
    points = np.array([[636001.77, 8489340.12, -3.001], [636001.78, 8489340.13, -3.002]])
    sites, voxels = call(vicino.voxelize, points, 0.05)
    assert (sites.tolist(), voxels.tolist()) == ([[0, 12720035, 169786802, -61]], [0, 0])


def test_no_points_give_no_sites(call):
    sites, voxels, needed = call(vicino.voxelize, np.zeros((2, 0, 3)), 1, return_needed=True)
    assert (sites.shape, voxels.shape, needed) == ((0, 4), (2, 0), 0)
    assert call(vicino.voxel_pool, np.zeros((2, 0, 5)), voxels, 0).shape == (0, 5)
    assert call(vicino.voxel_pool, np.zeros((2, 0, 1)), voxels, 2).tolist() == [[0], [0]]


@pytest.mark.parametrize("reduce", ["max", "min", "sum", "mean"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_pooling_and_its_gradient(device, reduce, dtype):
    rng = np.random.default_rng(0)
    values = rng.integers(-5, 5, (37, 900)).astype(dtype).T
    indices = rng.integers(-1, 200, 900)
    expected, slopes = np.zeros((203, 37), dtype), np.zeros_like(values)
    weights = rng.integers(1, 9, expected.shape).astype(dtype)
    for voxel in set(indices) - {-1}:
        rows = np.flatnonzero(indices == voxel)
        expected[voxel] = getattr(np, reduce)(values[rows].astype(np.float64), axis=0)
        if reduce in {"max", "min"}:
            slopes[rows[getattr(np, "arg" + reduce)(values[rows], 0)], range(37)] = weights[voxel]
        else:
            slopes[rows] = weights[voxel] / (len(rows) if reduce == "mean" else 1)
    features = torch.tensor(values, device=device, requires_grad=True)
    pooled = vicino.voxel_pool(features, torch.tensor(indices, device=device), 203, reduce=reduce)
    pooled.backward(torch.tensor(weights, device=device))
    assert_array_equal(pooled.detach().cpu(), expected)
    assert_array_equal(features.grad.cpu(), slopes)


def sum_in_order(rows):
    """On the CPU, 128 rows at a time are added in at least float32, and those sums in float64."""
    wide = np.promote_types(rows.dtype, np.float32)
    parts = [rows[first : first + 128].cumsum(0, wide)[-1] for first in range(0, len(rows), 128)]
    return np.cumsum(parts, 0, np.float64)[-1], wide


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 31, 200])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_cpu_pools_every_width_with_the_same_bits(channels, dtype):
    rng = np.random.default_rng(channels)
    voxels = np.r_[[0] * 128, [1] * 256, rng.geometric(0.2, 1501).clip(max=40) + 1, [-1] * 9]
    voxels = rng.permutation(voxels).astype([np.int32, np.int64][channels % 2])
    features = rng.standard_normal((len(voxels), channels)).astype(dtype)
    rare = np.flatnonzero(voxels > 12)
    features[rare] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0, -1], features[rare].shape)
    expected = {
        reduce: np.zeros((300, channels), dtype) for reduce in ("max", "min", "sum", "mean")
    }
    for voxel in set(voxels) - {-1}:
        rows = features[voxels == voxel]
        with np.errstate(invalid="ignore"):
            total, wide = sum_in_order(rows)
        values = rows.max(0), rows.min(0), total.astype(wide), (total / len(rows)).astype(wide)
        for pooled, value in zip(expected.values(), values, strict=True):
            pooled[voxel] = value
    for reduce, pooled in expected.items():
        for layout in (features, np.asfortranarray(features), features.repeat(2, 0)[::2]):
            assert_array_equal(vicino.voxel_pool(layout, voxels, 300, reduce=reduce), pooled)


@pytest.mark.parametrize("reduce", ["max", "sum"])
@pytest.mark.parametrize("bad", [-2, 5, 2**32, -(2**63)])
def test_a_bad_index_is_found_anywhere(reduce, bad):
    for channels, row in [(1, 3), (1, 99), (3, 50), (9, 0)]:
        voxels = np.where(np.arange(100) == row, bad, 4)
        with pytest.raises(ValueError, match=f"holds {bad}, but count is 5"):
            vicino.voxel_pool(np.ones((100, channels)), voxels, 5, reduce=reduce)


def test_features_need_no_channel_axis(call):
    heights, voxels = np.float32([[1, 2, 3], [4, 5, 6]]), np.array([[0, 2, 0], [-1, 2, 2]])
    assert call(vicino.voxel_pool, heights, voxels, 3, reduce="max").tolist() == [3, 0, 6]
    assert call(vicino.voxel_pool, heights[0], voxels[0], 3, max_points=1).tolist() == [1, 0, 2]
    sites = np.int32([[0, 0, 0, 1], [1, 0, 0, 0]])
    assert call(vicino.to_dense, heights[:, 0], sites, (1, 1, 2), 2).tolist() == [
        [[[0, 1]]],
        [[[4, 0]]],
    ]


@pytest.mark.parametrize("most", [1, 4, 300])
def test_members_are_the_lowest_rows(call, most):
    voxels = np.random.default_rng(most).geometric(0.2, (2, 700)).clip(max=30) - 2
    lists = [np.flatnonzero(voxels == voxel)[:most].tolist() for voxel in range(31)]
    members, counts = call(vicino.voxel_members, voxels, 31, most)
    assert members.tolist() == [(rows + [-1] * most)[:most] for rows in lists]
    assert counts.tolist() == [len(rows) for rows in lists]


@pytest.mark.parametrize("reduce", ["max", "min", "sum", "mean"])
def test_a_cap_drops_a_voxels_later_rows(device, reduce):
    torch.manual_seed(0)
    voxels, features = torch.randint(-1, 20, (90,)), torch.randn(90, 3).to(device).requires_grad_()
    kept = voxels.where((voxels[:, None] == voxels).tril().sum(1) <= 3, -1)
    found = vicino.voxel_pool(features, voxels.to(device), 22, reduce=reduce, max_points=3)
    expected = vicino.voxel_pool(features, kept.to(device), 22, reduce=reduce)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.square().sum(), features) for v in (found, expected))
    )


def test_a_dense_grid_has_each_cells_first_row(call):
    sites = np.int32([[1, 0, 2, 1], [-1, 9, 9, 9], [0, 1, 0, 0], [1, 0, 2, 1]])
    features, expected = np.arange(8.0).reshape(4, 2) + 1, np.zeros((2, 2, 2, 3, 4))
    expected[1, :, 0, 2, 1], expected[0, :, 1, 0, 0] = features[[0, 2]]
    assert_array_equal(call(vicino.to_dense, features, sites, (2, 3, 4), 2), expected)
    assert not call(vicino.to_dense, features[:0], sites[:0], 2, 1).any()


def test_extremes_follow_ball_pool(call):
    features = np.array([[-3, 1, -0.0], [-2, np.nan, 0.0]], np.float32)
    highest, lowest = (
        call(vicino.voxel_pool, features, np.zeros(2, np.int32), 1, reduce=reduce)[0]
        for reduce in ("max", "min")
    )
    assert_array_equal([highest, lowest], [[-2, np.nan, 0], [-3, np.nan, 0]])
    assert np.signbit([highest[2], lowest[2]]).tolist() == [False, True]


def test_a_mean_of_half_floats_does_not_overflow(call):
    features = np.full((64, 1), 60000, np.float16)
    assert call(vicino.voxel_pool, features, np.zeros(64, np.int64), 1) == 60000


POINTS, INDICES = np.zeros((5, 3), np.float32), np.zeros(5, np.int32)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: vicino.voxelize(POINTS, 0), ValueError, "size has 0"),
        (lambda: vicino.voxelize(POINTS, 1e-60), ValueError, "above 0 in float32"),
        (lambda: vicino.voxelize(POINTS, (1, 1)), ValueError, "one number or three"),
        (lambda: vicino.voxelize(POINTS, "1"), TypeError, "size is '1'"),
        (lambda: vicino.voxelize(POINTS, 1, origin=np.nan), ValueError, "origin has nan"),
        (lambda: vicino.voxelize(POINTS, 1, shape=2.5), TypeError, "shape is 2.5"),
        (lambda: vicino.voxelize(POINTS, 1, shape=0), ValueError, "a side of shape is 0"),
        (lambda: vicino.voxelize(POINTS, 1, shape=2**70), ValueError, "a side of shape is"),
        (lambda: vicino.voxelize(POINTS, 1, capacity=-1), ValueError, "capacity is -1"),
        (lambda: vicino.voxelize(POINTS[:, :2], 1), ValueError, "need 3 coordinates"),
        (lambda: vicino.voxelize(POINTS - 1e30, 1), ValueError, "point 0 is over"),
        (lambda: vicino.voxel_pool(POINTS, INDICES + 1, 1), ValueError, "holds 1, but count is 1"),
        (lambda: vicino.voxel_members(INDICES, 1, 0), ValueError, "max_points is 0"),
        (lambda: vicino.voxel_members(INDICES, 10**9, 10**9), ValueError, "entries in all"),
        (lambda: vicino.voxel_pool(POINTS, INDICES, 0), ValueError, "holds 0, but count is 0"),
        (lambda: vicino.voxel_pool(POINTS, INDICES[1:], 1), ValueError, r"\(N, C\) and \(N\)"),
        (lambda: vicino.voxel_pool(POINTS, POINTS[:, 0], 1), TypeError, "must be int32 or int64"),
        (
            lambda: vicino.voxel_pool(POINTS, INDICES, 1, reduce="add"),
            ValueError,
            "reduce is 'add'",
        ),
    ],
)
def test_bad_input_is_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()
