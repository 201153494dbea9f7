"""The adapters for detectors' extensions, against plain loops with the originals' quirks."""

from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import vicino
from box_cases import greedy, inside, local_points, lowest_box, random_boxes
from vicino.compat._packages import (
    bev_pool,
    ingroup_inds,
    iou3d_nms,
    knn_pytorch,
    mmcv_boxes,
    mmcv_focal_loss,
    mmcv_voxels,
    pointgroup_ops,
    pointnet2_ext,
    pointnet2_stack,
    roiaware_pool3d,
    roipoint_pool3d,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def call(device):
    """Arrays go in as tensors, and get what the function wrote into those."""

    def run(function, *arguments, **options):
        passed = [
            torch.tensor(a, device=device) if isinstance(a, np.ndarray) else a for a in arguments
        ]
        result = function(*passed, **options)
        for array, tensor in zip(arguments, passed, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = tensor.cpu().numpy()
        if isinstance(result, (list, tuple)):
            return [tensor.cpu().numpy() for tensor in result]
        return result.cpu().numpy() if isinstance(result, torch.Tensor) else result

    return run


def floats(*shape):
    return np.zeros(shape, np.float32)


def ints(*shape):
    return np.zeros(shape, np.int32)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def from_the_bottom(boxes):
    return boxes - np.float32([0, 0, 0.5, 0, 0, 0, 0]) * boxes[..., 5:6]


def test_overlaps(call, rng):
    a, b = random_boxes(rng, 9, 2), random_boxes(rng, 9, 2)
    ratios = vicino.box_iou(a, b, mode="bev")
    of_a, of_b = a[:, 3:4] * a[:, 4:5], b[:, 3] * b[:, 4]
    areas = ratios / (1 + ratios) * (of_a + of_b)
    for function, expected in [
        (iou3d_nms.boxes_iou_bev_gpu, ratios),
        (iou3d_nms.boxes_overlap_bev_gpu, areas),
        (iou3d_nms.boxes_aligned_iou_bev_cpu, ratios.diagonal()[:, None]),
        (iou3d_nms.paired_boxes_overlap_bev_gpu, areas.diagonal()[:, None]),
        (mmcv_boxes.iou3d_boxes_overlap_bev_forward, areas),
    ]:
        call(function, a, b, out := floats(*expected.shape))
        assert_allclose(out, expected, atol=1e-5)
    flat = a[:, [0, 1, 3, 4, 6]], b[:, [0, 1, 3, 4, 6]]
    for (mode, table), aligned in product(enumerate([ratios, areas / of_a]), [False, True]):
        expected = table.diagonal() if aligned else table.ravel()
        out = floats(len(expected))
        call(mmcv_boxes.box_iou_rotated, *flat, out, mode_flag=mode, aligned=aligned)
        assert_allclose(out, expected, atol=1e-5)


@pytest.mark.parametrize("turned", [True, False])
def test_nms_of_sorted_boxes_leaves_the_tail(call, rng, device, turned):
    boxes = random_boxes(rng, 80)
    seen = boxes * np.float32([1] * 6 + [turned])
    expected = greedy(vicino.box_iou(seen, seen, mode="bev") > 0.1, range(80))
    padded = expected + [99] * (80 - len(expected))
    function = iou3d_nms.nms_gpu if turned else iou3d_nms.nms_normal_gpu
    on_host = torch.full((80,), 99)
    assert function(torch.tensor(boxes, device=device), on_host, 0.1) == len(expected)
    assert on_host.tolist() == padded
    function = mmcv_boxes.iou3d_nms3d_forward if turned else mmcv_boxes.iou3d_nms3d_normal_forward
    call(function, boxes, keep := np.full(80, 99), number := np.array(0), nms_overlap_thresh=0.1)
    assert (keep.tolist(), number) == (padded, len(expected))


def test_mmcvs_flat_nms(call, rng):
    boxes, scores = random_boxes(rng, 80), normal(rng, 80)
    flat, order = boxes[:, [0, 1, 3, 4, 6]], np.argsort(-scores)
    found = call(mmcv_boxes.nms_rotated, flat, scores, order, flat[order], ints(0), 0.1, False)
    assert found.dtype == np.int64
    assert found.tolist() == greedy(vicino.box_iou(boxes, boxes, mode="bev") > 0.1, order)

    low, high = boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]
    for offset in (0, 1):
        sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low) + offset
        common = sides.clip(0).prod(-1)
        ratios = common / (common.diagonal() + common.diagonal()[:, None] - common)
        found = call(mmcv_boxes.nms, np.c_[low, high], scores, iou_threshold=0.2, offset=offset)
        assert found.tolist() == greedy(ratios > 0.2, order)


def test_point_tests_have_their_margins(call, rng):
    boxes, points = random_boxes(rng, 12, 3), normal(rng, 500, 3)
    boxes[0], points[:3] = [9, 0, 0, 2, 2, 2, 0], [[10, 0, 0], [10.005, 0, 0], [9, 0, 1]]
    call(roiaware_pool3d.points_in_boxes_gpu, boxes[None], points[None], out := ints(1, 500))
    assert_array_equal(out[0], lowest_box(inside(points, boxes, 1e-5)))
    call(roiaware_pool3d.points_in_boxes_cpu, boxes, points, out := ints(12, 500))
    assert_array_equal(out, inside(points, boxes, 1e-2))

    flags, low = inside(points, boxes, -1e-9), from_the_bottom(boxes)
    assert flags[0, :3].tolist() == [False, False, True]
    call(mmcv_boxes.points_in_boxes_cpu_forward, low, points, out := ints(12, 500))
    assert_array_equal(out, flags)
    call(mmcv_boxes.points_in_boxes_all_forward, low[None], points[None], out := ints(1, 500, 12))
    assert_array_equal(out[0], flags.T)
    call(mmcv_boxes.points_in_boxes_part_forward, low[None], points[None], out := ints(1, 500))
    assert_array_equal(out[0], lowest_box(flags))


@pytest.mark.parametrize(("method", "in_mmcv"), [(0, False), (1, False), (0, True), (1, True)])
def test_roi_aware_pooling(call, rng, method, in_mmcv):
    rois, points, grid = random_boxes(rng, 5, 1), normal(rng, 300, 3), (3, 2, 4)
    features, grad = normal(rng, 300, 2).round(), normal(rng, 5, *grid, 2)
    cells = ((local_points(points, rois) / rois[:, None, 3:6] + 0.5) * grid).astype(int)
    lists, expected_grad = ints(5, *grid, 4), floats(300, 2)
    expected, winners = floats(5, *grid, 2), ints(5, *grid, 2) - 1
    for roi, *cell in np.ndindex(5, *grid):
        rows = np.flatnonzero(inside(points, rois)[roi] & (cells[roi] == cell).all(1))[:3]
        at = roi, *cell
        lists[at][: 1 + len(rows)] = len(rows), *rows
        if len(rows) and method == 0:
            expected[at], winners[at] = features[rows].max(0), rows[features[rows].argmax(0)]
            expected_grad[winners[at], [0, 1]] += grad[at]
        elif len(rows):
            expected[at] = features[rows].mean(0)
            expected_grad[rows] += grad[at] / len(rows)

    outputs = argmax, found, out = ints(5, *grid, 2) - 1, ints(5, *grid, 4), floats(5, *grid, 2)
    if in_mmcv:
        function = mmcv_boxes.roiaware_pool3d_forward
        call(function, from_the_bottom(rois), points, features, *outputs, pool_method=method)
    else:
        call(roiaware_pool3d.forward, rois, points, features, *outputs, method)
    assert_array_equal(found, lists)
    assert_array_equal(argmax, winners)
    assert_allclose(out, expected, atol=1e-6)
    call(roiaware_pool3d.backward, found, argmax, grad, grad_in := floats(300, 2) + 1, method)
    assert_allclose(grad_in - 1, expected_grad, atol=1e-5)


@pytest.mark.parametrize("in_mmcv", [False, True])
def test_roi_point_pooling(call, rng, in_mmcv):
    boxes, xyz = random_boxes(rng, 12, 3).reshape(2, 6, 7), normal(rng, 2, 90, 3)
    features, out, empty = normal(rng, 2, 90, 2), floats(2, 6, 5, 5), ints(2, 6)
    function = mmcv_boxes.roipoint_pool3d_forward if in_mmcv else roipoint_pool3d.forward
    call(function, xyz, from_the_bottom(boxes) if in_mmcv else boxes, features, out, empty)
    assert 0 < empty.sum() < 12
    for cloud, box in np.ndindex(2, 6):
        rows = np.c_[xyz[cloud], features[cloud]][inside(xyz[cloud], boxes[cloud])[box]]
        assert empty[cloud, box] == (len(rows) == 0)
        assert_array_equal(out[cloud, box], np.resize(rows, (5, 5)))


def test_voxel_query(call, rng):
    xyz, queries = normal(rng, 40, 3), normal(rng, 20, 3)
    table = rng.integers(-40, 40, (2, 3, 5, 6), np.int32).clip(-1)
    cells = rng.integers([0, -1, -1, -1], [2, 4, 6, 7], (20, 4), np.int32)
    sizes = 20, 3, 5, 6, 4, 1.5, 0, 1, 2
    call(
        pointnet2_stack.voxel_query_wrapper, *sizes, queries, xyz, cells, table, idx := ints(20, 4)
    )
    for query, cell, found in zip(queries, cells, idx, strict=True):
        window = (abs(np.moveaxis(np.indices(table.shape), 0, -1) - cell) <= [0, 0, 1, 2]).all(-1)
        rows = [r for r in table[window] if r >= 0 and np.linalg.norm(xyz[r] - query) <= 1.5]
        assert found.tolist() == ((rows + rows[:1] * 4)[:4] if rows else [-1, 0, 0, 0])


class Stacked:
    """Two clouds on a lattice, so that many points lie on the faces of cubes and cells."""

    def __init__(self, rng, kind):
        self.xyz, self.queries = (rng.integers(-4, 5, (n, 3)).astype(np.float32) for n in (150, 9))
        self.queries[0] = 50
        self.counts, self.query_counts = np.int32([100, 50]), np.int32([6, 3])
        self.steps = self.xyz - self.queries[:, None]
        is_near = np.linalg.norm(self.steps, 2 if kind == 1 else np.inf, -1) <= 3
        is_near &= (np.arange(150) < 100) == (np.arange(9) < 6)[:, None]
        self.lists = [np.flatnonzero(row) for row in is_near]


@pytest.mark.parametrize(("kind", "nsample"), [(0, -1), (1, 2)])
def test_three_nearest_in_local_lists(call, rng, kind, nsample):
    case = Stacked(rng, kind)
    lists = [rows[: nsample if nsample > 0 else None] for rows in case.lists]
    clouds = case.xyz, case.counts, case.queries, case.query_counts
    for room in (1, 100):
        outputs = rows, spans, total = ints(9 * room), ints(9, 2), ints(1)
        function = pointnet2_stack.query_stacked_local_neighbor_idxs_wrapper_stack
        call(function, *clouds, *outputs, room, 3.0, nsample, kind)
        assert total == sum(map(len, lists))
    assert [rows[a : a + n].tolist() for a, n in spans] == [one.tolist() for one in lists]

    centres, idx, dist2 = (
        case.queries[:, None] + normal(rng, 9, 4, 3),
        ints(9, 4, 3),
        floats(9, 4, 3),
    )
    function = pointnet2_stack.query_three_nn_by_stacked_local_idxs_wrapper_stack
    call(function, case.xyz, case.queries, centres, idx, dist2, rows[: total[0]], spans, 9, 4)
    for query, cell in np.ndindex(9, 4):
        squares = np.square(case.xyz[lists[query]] - centres[query, cell]).sum(1)
        best = sorted(zip(squares, lists[query], strict=True))[:3] or [(np.inf, -1)]
        expected = np.array((best + best[:1] * 2)[:3])
        assert_allclose(np.c_[dist2[query, cell], idx[query, cell]], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "nsample", "pooling"), [(0, -1, 0), (1, 5, 0), (0, -1, 1), (0, 4, 1)]
)
def test_vector_pooling(call, rng, kind, nsample, pooling):
    case, features, grad = Stacked(rng, kind), normal(rng, 150, 4), normal(rng, 9, 12, 2)
    sums, positions, counts, triples = floats(9, 12, 2), floats(9, 12, 3), ints(9, 12), []
    for query, rows in enumerate(case.lists):
        for row in rows:
            x, y, z = (case.steps[query, row] + 3) // (6 / np.array([3, 2, 2]))
            at = query, min(int(4 * x + 2 * y + z), 11)
            if counts[query].sum() == nsample or (pooling == 1 and counts[at]):
                continue
            sums[at] += features[row, 2:] + features[row, :2] * (pooling == 0)
            positions[at] += case.steps[query, row]
            counts[at] += 1
            triples.append((row, *at))
    expected_grad = floats(150, 4)
    for row, query, cell in triples:
        expected_grad[row] += np.tile(grad[query, cell], 2) / counts[query, cell]

    inputs = case.xyz, case.counts, features, case.queries, case.query_counts
    for room in (3, len(triples)):
        outputs = out, out_xyz, found_counts, found = (
            floats(9, 24),
            floats(9, 36),
            ints(9, 12),
            ints(room, 3),
        )
        options = 3, 2, 2, 3.0, True, room, nsample, kind, pooling
        assert call(pointnet2_stack.vector_pool_wrapper, *inputs, *outputs, *options) == len(
            triples
        )
    assert sorted(map(tuple, found)) == sorted(triples)
    assert_array_equal(found_counts, counts)
    assert_allclose(
        np.c_[out, out_xyz], np.c_[sums.reshape(9, 24), positions.reshape(9, 36)], atol=1e-5
    )
    function = pointnet2_stack.vector_pool_grad_wrapper
    call(function, grad.reshape(9, 24), counts, found, grad_in := floats(150, 4))
    assert_allclose(grad_in, expected_grad, atol=1e-5)


def test_bev_pooling(call, rng):
    x, grad, shape = normal(rng, 7, 2), normal(rng, 2, 3, 4, 5, 2), (2, 3, 4, 5)
    cells = rng.integers(0, [4, 5, 3, 2], (7, 4), np.int32)
    runs = cells, np.int32([3, 1, 2]), np.int32([0, 3, 5])
    expected, expected_grad = floats(*shape, 2), floats(7, 2)
    for length, start in zip(*runs[1:], strict=True):
        at = tuple(cells[start, [3, 2, 0, 1]])
        expected[at], expected_grad[start : start + length] = (
            x[start : start + length].sum(0),
            grad[at],
        )
    assert_allclose(call(bev_pool.bev_pool_forward, x, *runs, *shape), expected, atol=1e-6)
    assert_array_equal(call(bev_pool.bev_pool_backward, grad, *runs, *shape), expected_grad)


def test_numbers_within_groups(call):
    call(ingroup_inds.forward, np.array([7, 2, 7, 7, 0, 2]), out := np.full(6, -1))
    assert out.tolist() == [0, 0, 1, 2, 0, 1]


def test_mmcvs_voxelizers(call, rng):
    points, grid = (
        normal(rng, 200, 4),
        (np.float32([1, 0.5, 2]), np.float32([-2, -1, -2, 2.2, 1, 2])),
    )
    expected = np.floor((points[:, :3] - grid[1][:3]) / grid[0])[:, ::-1]
    expected[((expected < 0) | (expected >= [2, 4, 4])).any(1)] = -1
    call(mmcv_voxels.dynamic_voxelize_forward, points, *grid, cells := ints(200, 3), NDim=3)
    assert_array_equal(cells, expected)

    seen = [cell for cell in dict.fromkeys(map(tuple, cells)) if cell[0] >= 0]
    for most in (9, 40):
        outputs = voxels, found, counts, number = (
            floats(most, 3, 4),
            ints(most, 3),
            ints(most),
            np.array(0),
        )
        call(
            mmcv_voxels.hard_voxelize_forward,
            points,
            *grid,
            *outputs,
            max_points=3,
            max_voxels=most,
        )
        assert list(map(tuple, found[:number])) == seen[:most]
        for cell, voxel, count in zip(seen, voxels, counts, strict=False):
            assert_array_equal(voxel[:count], points[(cells == cell).all(1)][:3])
            assert not voxel[count:].any()


@pytest.mark.parametrize("reduce", ["max", "sum", "mean"])
def test_mmcvs_dynamic_scatter(call, rng, reduce):
    features, cells = normal(rng, 90, 2).round(), rng.integers(-1, 3, (90, 3), np.int32)
    results = call(mmcv_voxels.dynamic_point_to_voxel_forward, features, cells, reduce)
    values, found, voxels, counts = results
    assert_array_equal(found, np.unique(cells[(cells >= 0).all(1)], axis=0))
    assert_array_equal(voxels < 0, (cells < 0).any(1))
    grad, expected_grad = normal(rng, *values.shape), floats(90, 2)
    for voxel, cell in enumerate(found):
        rows = np.flatnonzero((cells == cell).all(1))
        assert (set(voxels[rows]), counts[voxel]) == ({voxel}, len(rows))
        assert_allclose(values[voxel], getattr(np, reduce)(features[rows], 0), atol=1e-6)
        takers = (rows[features[rows].argmax(0)], [0, 1]) if reduce == "max" else rows
        expected_grad[takers] = grad[voxel] / (len(rows) if reduce == "mean" else 1)
    function = mmcv_voxels.dynamic_point_to_voxel_backward
    call(function, grad_in := floats(90, 2), grad, features, values, voxels, counts, reduce)
    assert_allclose(grad_in, expected_grad, atol=1e-6)
    none = call(mmcv_voxels.dynamic_point_to_voxel_forward, features[:0], cells[:0], reduce)
    assert [len(array) for array in none] == [0] * 4


@pytest.mark.parametrize("weighted", [False, True])
def test_focal_loss(call, rng, weighted):
    logits, target = 3 * normal(rng, 20, 3), rng.integers(3 if weighted else 4, size=20)
    weight = np.float32([1, 2, 5] if weighted else [])
    leaf = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    p, is_class = leaf.sigmoid(), torch.tensor(target[:, None] == np.arange(3))
    loss = -torch.where(is_class, 0.25 * (1 - p) ** 2 * p.log(), 0.75 * p**2 * (1 - p).log())
    loss = loss * torch.tensor(weight[target, None]) if weighted else loss
    for function, expected in [
        (mmcv_focal_loss.sigmoid_focal_loss_forward, loss.detach()),
        (mmcv_focal_loss.sigmoid_focal_loss_backward, torch.autograd.grad(loss.sum(), leaf)[0]),
    ]:
        call(function, logits, target, weight, out := floats(20, 3), gamma=2.0, alpha=0.25)
        assert_allclose(out, expected, rtol=1e-5, atol=1e-7)


def test_vertices_are_sorted_and_closed(call):
    """An octagon, a square whose corners both boxes have, and two points."""
    turns = np.zeros((1, 3, 24))
    mask = np.zeros((1, 3, 24), bool)
    turns[0, 0, 9:17], mask[0, 0, 9:17] = np.array([5, 1, 7, 0, 3, 2, 6, 4]) / 8 + 0.01, True
    turns[0, 1, :8], mask[0, 1, :8] = np.tile([3, 1, 5, 7], 2) / 8, True
    turns[0, 2, 8], mask[0, 2, 7:9] = 0.5, True
    vertices = np.float32(np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1))
    found = call(mmcv_boxes.diff_iou_rotated_sort_vertices_forward, vertices, mask, mask.sum(-1))
    assert found[0].tolist() == [
        [12, 10, 14, 13, 16, 9, 15, 11, 12],
        [1, 0, 2, 3, 1, 8, 8, 8, 8],
        [9] * 9,
    ]


def test_pointgroups_two_steps_give_clusters(call, rng):
    xyz, labels = (
        rng.integers(0, 9, (400, 3)).astype(np.float32),
        rng.integers(2, size=400, dtype=np.int32),
    )
    offsets, batch = np.int32([0, 250, 400]), np.int32(np.arange(400) >= 250)
    rows, spans = call(pointgroup_ops.ballquery_batch_p, xyz, batch, offsets, 2.0, 1)
    is_near = (np.square(xyz[:, None] - xyz).sum(-1) < 4) & (batch[:, None] == batch)
    assert [rows[a : a + n].tolist() for a, n in spans] == [
        np.flatnonzero(r).tolist() for r in is_near
    ]
    members, ends = pointgroup_ops.bfs_cluster(*map(torch.tensor, (labels, rows, spans)), 3)
    expected = vicino.cluster(xyz, 1.9, min_size=3, labels=labels, point_offsets=offsets)
    assert_array_equal(expected[members[:, 1]], members[:, 0])
    assert_array_equal(ends.diff(), np.bincount(expected[expected >= 0]))


def test_a_flood_follows_directed_lists_breadth_first():
    labels, rows = torch.tensor([0, 0, 0, 0, 0, 1]), torch.tensor([3, 2, 5, 0, 1, 0])
    spans = torch.tensor([[0, 3], [0, 0], [3, 1], [4, 1], [5, 1], [0, 0]])
    members, ends = pointgroup_ops.bfs_cluster(labels, rows, spans, 1)
    assert members.T.tolist() == [[0, 0, 0, 0, 1, 2], [0, 3, 2, 1, 4, 5]]
    assert ends.tolist() == [0, 4, 5, 6]
    assert pointgroup_ops.bfs_cluster(labels, rows, spans, 9)[1].tolist() == [0]
    with pytest.raises(ValueError, match="neighbours holds 6"):
        pointgroup_ops.bfs_cluster(labels, rows + 1, spans, 1)
    with pytest.raises(ValueError, match=r"spans\[0\] is \(0, 9\)"):
        pointgroup_ops.bfs_cluster(labels, rows, spans * 3, 1)


def test_graspnets_searches(call, rng):
    xyz, centres = normal(rng, 2, 70, 3), normal(rng, 2, 9, 3)
    turns = np.linalg.qr(normal(rng, 2, 9, 3, 3))[0]
    found = call(
        pointnet2_ext.cylinder_query, centres, xyz, turns.reshape(2, 9, 9), 0.8, -0.2, 0.9, 4
    )
    steps = xyz[:, None] - centres[:, :, None]
    x, y, z = np.moveaxis(steps @ turns, -1, 0)
    for at in np.ndindex(2, 9):
        rows = np.flatnonzero((np.hypot(y, z) < 0.8)[at] & (x[at] > -0.2) & (x[at] < 0.9)).tolist()
        assert found[at].tolist() == (rows + (rows[:1] or [0]) * 4)[:4]
    call(
        knn_pytorch.knn, xyz.swapaxes(1, 2), centres.swapaxes(1, 2), out := np.zeros((2, 3, 9), int)
    )
    assert_array_equal(out.swapaxes(1, 2), np.square(steps).sum(-1).argsort(-1)[..., :3] + 1)
