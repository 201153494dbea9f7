"""box_iou against Shapely, nms against the greedy loop, and cluster against SciPy."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

import vicino
from box_cases import awkward_boxes, greedy, inside, lowest_box, random_boxes
from conftest import Backend


@pytest.fixture
def call(kind):
    return Backend(kind, "direct").call


def clipped(boxes, mode):
    shapely = pytest.importorskip("shapely")
    boxes = boxes.astype(float)
    is_valid = np.isfinite(boxes).all(1) & (boxes[:, 3 : 5 if mode == "bev" else 6] > 0).all(1)
    x, y, z, length, width, height, yaw = np.where(is_valid[:, None], boxes, 1).T[..., None]
    corners = (
        x + 1j * y + np.exp(1j * yaw) * (length * [1, -1, -1, 1] + 1j * width * [1, 1, -1, -1]) / 2
    )
    corners -= corners[is_valid].mean()
    polygons = shapely.polygons(np.stack([corners.real, corners.imag], -1))
    # Snapping to a fine grid keeps GEOS robust where edges nearly coincide.
    common = shapely.area(shapely.intersection(polygons[:, None], polygons, grid_size=1e-12))
    sizes = length * width
    if mode == "3d":
        top, bottom = z + height / 2, z - height / 2
        common *= (np.minimum(top, top.T) - np.maximum(bottom, bottom.T)).clip(0)
        sizes = sizes * height
    return common / (sizes + sizes.T - common) * is_valid * is_valid[:, None]


@pytest.mark.parametrize(("mode", "origin"), [("bev", 0), ("3d", 0), ("bev", 1e4), ("3d", -1e4)])
def test_overlaps_match_polygon_clipping(call, mode, origin):
    boxes = awkward_boxes(np.random.default_rng(len(mode) + int(abs(origin))), 120, origin)
    found = call(vicino.box_iou, boxes, boxes, mode=mode)
    assert found.dtype == np.float32
    assert_allclose(found, clipped(boxes, mode), atol=1e-5, rtol=0)
    assert_array_equal(found, vicino.box_iou(boxes, boxes, mode=mode))
    paired = call(vicino.box_iou, boxes[:-1], boxes[1:], mode=mode, paired=True)
    assert_array_equal(paired, found.diagonal(1))


def test_equal_and_touching_boxes_are_exact(call):
    boxes = np.array([[0, 0, 0, 4, 2, 1, 0], [4, 0, 0, 4, 2, 1, 0], [0, 0, 1, 4, 2, 1, 0.3]])
    assert_array_equal(call(vicino.box_iou, boxes, boxes), np.eye(3))
    turned = random_boxes(np.random.default_rng(0), 200)
    assert_array_equal(call(vicino.box_iou, turned, turned, paired=True), 1)


@pytest.mark.parametrize(("count", "threshold"), [(1, 0.5), (400, 0), (700, 0.1), (2500, 0.6)])
def test_nms_matches_the_greedy_loop(call, count, threshold):
    rng = np.random.default_rng(count)
    boxes, classes = awkward_boxes(rng, count), rng.integers(-1, 2, count)
    scores = rng.choice([*np.linspace(-1, 1, 21), -0.0, np.nan, np.inf], count).astype(np.float32)
    conflicts = vicino.box_iou(boxes, boxes, mode="bev") > threshold
    order = np.argsort(-scores, kind="stable")
    expected = greedy(conflicts, order[~np.isnan(scores[order])])
    assert call(vicino.nms, boxes, scores, threshold).tolist() == expected

    expected = greedy(conflicts & (classes == classes[:, None]), order[scores[order] >= 0.7])
    for capacity in (0, 5, count + 3):
        options = {"classes": classes, "min_score": 0.7, "capacity": capacity}
        rows, needed = call(vicino.nms, boxes, scores, threshold, return_needed=True, **options)
        assert (rows.tolist(), needed) == ((expected + [-1] * capacity)[:capacity], len(expected))


def test_nms_of_a_long_chain_and_of_a_pile(call):
    """In the chain, each box waits for the one before. In the pile, all pairs overlap."""
    count = 20_000
    boxes = np.tile(np.float32([0, 0, 0, 2, 1, 1, 0]), (count, 1))
    scores = np.linspace(1, 0, count)
    assert call(vicino.nms, boxes, scores[::-1].copy(), 0.2).tolist() == [count - 1]
    boxes[:, 0] = np.arange(count)
    assert_array_equal(call(vicino.nms, boxes, scores, 0.2), np.arange(0, count, 2))


@pytest.mark.gpu
def test_nms_of_many_boxes_is_the_same_on_a_gpu():
    rng = np.random.default_rng(0)
    boxes, scores = random_boxes(rng, 300_000, 400), rng.random(300_000).astype(np.float16)
    found = vicino.nms(torch.tensor(boxes).cuda(), torch.tensor(scores).cuda(), 0.1)
    assert_array_equal(found.cpu(), vicino.nms(boxes, scores, 0.1))


@pytest.mark.parametrize("count", [0, 7, 700])
def test_points_get_their_lowest_box_in_every_batch(call, count):
    rng = np.random.default_rng(count)
    points = rng.uniform(-1, 1, (3, 600, 3)) * [90, 9, 1]
    boxes = random_boxes(rng, 3 * count).reshape(3, count, 7) * [15, 1, 1, 1, 1, 1, 1]
    boxes[:, 3::50, 3] = 200
    points[:, ::17, 1] = np.nan
    sizes, counts = [600, 0, 77], [count, count // 2, count // 3]
    expected = [
        lowest_box(inside(p[:n], b[:m]))
        for p, b, n, m in zip(points, boxes, sizes, counts, strict=True)
    ]
    assert_array_equal(call(vicino.points_in_boxes, points[0], boxes[0]), expected[0])

    padded = call(vicino.points_in_boxes, points, boxes, point_lengths=sizes, query_lengths=counts)
    assert_array_equal(padded, [np.r_[one, [-1] * (600 - len(one))] for one in expected])
    rows = [
        np.concatenate([one[:n] for one, n in zip(*pair, strict=True)])
        for pair in ((points, sizes), (boxes, counts))
    ]
    offsets = {"point_offsets": np.cumsum([0, *sizes]), "query_offsets": np.cumsum([0, *counts])}
    assert_array_equal(call(vicino.points_in_boxes, *rows, **offsets), np.concatenate(expected))


def test_faces_are_inside(call):
    boxes = np.float32([[0, 0, np.nan, 9, 9, 9, 0], [1, 2, 3, 4, 2, 1, 0], [0, 0, 0, 0, 0, 0, 0]])
    points = np.float32([[3, 3, 3.5], [-1, 1, 2.5], [3.000001, 2, 3], [0, 0, 0]])
    assert call(vicino.points_in_boxes, points, boxes).tolist() == [1, 1, -1, 2]


@pytest.mark.parametrize(
    ("axes", "radius", "min_size"), [(3, 1, 1), (3, 0, 2), (2, 1, 4), (3, 2, 9)]
)
def test_clusters_match_scipy(call, axes, radius, min_size):
    rng = np.random.default_rng(min_size)
    points = rng.integers(0, 45 if axes == 2 else 15, (2, 600, axes)).astype(np.float32)
    points[:, ::31, 0] = np.nan
    labels = rng.integers(min_size // 4 + 1, size=(2, 600))
    flat, keys = points.reshape(-1, axes), (labels + np.array([[0], [9]])).ravel()
    joined = (np.square(flat[:, None] - flat).sum(-1) <= radius**2) & (keys[:, None] == keys)
    _, components = connected_components(joined)  # numbered by their first rows
    counts = np.bincount(components, joined.diagonal()) >= min_size
    expected = np.where(counts, counts.cumsum() - 1, -1)[components].reshape(2, 600)
    found = call(vicino.cluster, points, radius, min_size=min_size, labels=labels)
    assert_array_equal(found, expected)


def test_empty_inputs(call):
    none, some = np.zeros((0, 7), np.float32), np.ones((2, 7), np.float32)
    assert call(vicino.box_iou, none, some).shape == (0, 2)
    assert call(vicino.box_iou, some, none).shape == (2, 0)
    assert call(vicino.box_iou, none, none, paired=True).shape == (0,)
    assert call(vicino.nms, none, none[:, 0], 0.5).shape == (0,)
    assert call(vicino.nms, none, none[:, 0], 0.5, capacity=2).tolist() == [-1, -1]
    assert call(vicino.points_in_boxes, none[:, :3], some).shape == (0,)
    assert call(vicino.cluster, none[:, :3], 1).shape == (0,)


@pytest.mark.usefixtures("data_dependent_sizes")
def test_a_detectors_calls_compile_once_for_any_size(device):
    def detect(points):
        sites, voxels = vicino.voxelize(points[:, :3], 0.25, shape=4)
        means = vicino.voxel_pool(points, voxels, sites.shape[0], max_points=2)
        members, _ = vicino.voxel_members(voxels, sites.shape[0], 2)
        kept = vicino.nms(points[:, :7], points[:, 7], 0.2, classes=voxels % 2, min_score=0.1)
        return vicino.to_dense(means, sites, 4, 1), members, points[kept]

    graphs = []
    backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
    compiled = torch.compile(detect, backend=backend, fullgraph=True, dynamic=True)
    for count in (50, 90):
        points = torch.rand(count, 8, device=device)
        torch.testing.assert_close(compiled(points), detect(points))
    assert len(graphs) == 1


BOXES = np.ones((4, 7), np.float32)
POINTS, SCORES = BOXES[:, :3], BOXES[:, 0]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: vicino.box_iou(BOXES, np.ones((4, 9))), ValueError, r"b has .* boxes\[..., :7\]"),
        (lambda: vicino.box_iou(BOXES[0], BOXES), ValueError, r"a has shape \(7"),
        (lambda: vicino.box_iou(BOXES.astype(int), BOXES), TypeError, "a is int64"),
        (lambda: vicino.box_iou(BOXES, BOXES, mode="2d"), ValueError, "mode is '2d'"),
        (lambda: vicino.box_iou(BOXES, BOXES[1:], paired=True), ValueError, "b has 3; with paired"),
        (lambda: vicino.nms(BOXES, SCORES[1:], 0.5), ValueError, "scores has shape"),
        (lambda: vicino.nms(BOXES, SCORES, 50), ValueError, "threshold is 50"),
        (lambda: vicino.nms(BOXES, SCORES, 0.5, classes=SCORES), TypeError, "classes is float32"),
        (lambda: vicino.nms(BOXES, SCORES, 0.5, min_score=np.nan), ValueError, "min_score is nan"),
        (lambda: vicino.nms(BOXES, SCORES, 0.5, capacity=-1), ValueError, "capacity is -1"),
        (lambda: vicino.points_in_boxes(BOXES, POINTS), ValueError, "boxes need 3 coordinates"),
        (lambda: vicino.points_in_boxes(POINTS, BOXES[None]), ValueError, "as many clouds"),
        (lambda: vicino.cluster(POINTS, -1), ValueError, "radius is -1"),
        (lambda: vicino.cluster(BOXES, 1), ValueError, "up to 3 coordinates"),
        (lambda: vicino.cluster(POINTS, 1, min_size=0), ValueError, "min_size is 0"),
        (lambda: vicino.cluster(POINTS, 1, labels=np.arange(3)), ValueError, "labels has shape"),
    ],
)
def test_bad_input_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
