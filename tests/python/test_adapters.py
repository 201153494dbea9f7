"""The adapters that `install()` reaches, on points with ties, empty balls and short clouds."""

from itertools import accumulate, pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import vicino
from brute import ball, farthest, nearest, squares
from vicino.compat._packages import (
    chamfer,
    knn_cuda,
    mmcv_ext,
    mmcv_ops,
    pointnet2_batch,
    pointnet2_ext,
    pointnet2_modules,
    pointnet2_stack,
    pointops,
    pytorch3d_loss,
    pytorch3d_utils,
    simple_knn,
)

SIZES, QUERIES = [40, 2, 25], [7, 3, 5]


@pytest.fixture
def lattice(device):
    torch.manual_seed(0)
    with torch.device(device):
        yield lambda *shape: torch.randint(-3, 4, (*shape, 3)) / 4


def filled(found, size, empty):
    return (found + found[:1] * size)[:size] if found else empty


def each_query(xyz, centres):
    """Of a packed batch: its cloud's first row, the cloud, and the query."""
    starts = accumulate(SIZES, initial=0)
    for start, cloud, own in zip(starts, xyz.split(SIZES), centres.split(QUERIES), strict=False):
        yield from ((start, cloud, query) for query in own)


def gradient(function, values, weights):
    values = values.clone().requires_grad_()
    return torch.autograd.grad(function(values), values, weights)[0]


def test_the_returning_and_the_filling_extension(lattice):
    xyz, centres, features = lattice(2, 60), lattice(2, 9), torch.randn(2, 4, 60)
    centres[0, 0] = 9
    sampled = torch.empty(2, 70, dtype=torch.int32)
    pointnet2_batch.furthest_point_sampling_wrapper(2, 60, 70, xyz, torch.empty(2, 60), sampled)
    assert sampled.tolist() == [farthest(cloud, 70, 1e10) for cloud in xyz]

    idx = torch.full((2, 9, 5), 7, dtype=torch.int32)
    pointnet2_batch.ball_query_wrapper(2, 60, 9, 0.5, 5, centres, xyz, idx)
    for found, empty in ((idx, 7), (pointnet2_ext.ball_query(centres, xyz, 0.5, 5), 0)):
        assert found.tolist() == [
            [filled(ball(query, cloud, 0.5), 5, [empty] * 5) for query in own]
            for cloud, own in zip(xyz, centres, strict=True)
        ]

    dist2, three = torch.empty(2, 9, 3), torch.empty(2, 9, 3, dtype=torch.int32)
    pointnet2_batch.three_nn_wrapper(2, 9, 60, centres, xyz, dist2, three)
    expected = squares(centres, xyz).sort(stable=True)
    assert_close((dist2, three.long()), tuple(part[..., :3] for part in expected))

    def take(values, indices):
        return torch.stack([own[:, rows] for own, rows in zip(values, indices, strict=True)])

    weight = torch.rand(2, 9, 3)
    for name, more, plain in [
        ("gather_points", [sampled], lambda values: take(values, sampled)),
        ("group_points", [idx], lambda values: take(values, idx)),
        ("three_interpolate", [three, weight], lambda v: (take(v, three) * weight[:, None]).sum(3)),
    ]:
        out, back = torch.empty_like(plain(features)), torch.zeros_like(features)
        getattr(pointnet2_batch, f"{name}_wrapper")(2, 4, 60, 9, features, *more, out)
        returned = getattr(pointnet2_ext, name)(features, *more)
        assert_close([out, returned], [plain(features)] * 2)
        assert returned._base is None  # callers change it in place
        getattr(pointnet2_batch, f"{name}_grad_wrapper")(2, 4, 60, 9, out, *more, back)
        assert_close(back, gradient(plain, features, out))


def test_stacks(lattice):
    xyz, centres, features = lattice(67), lattice(15), torch.randn(67, 4)
    counts, own = torch.tensor(SIZES).int(), torch.tensor(QUERIES).int()
    queries = list(each_query(xyz, centres))
    idx = torch.zeros(15, 4, dtype=torch.int32)
    pointnet2_stack.ball_query_wrapper(3, 15, 0.5, 4, centres, own, xyz, counts, idx)
    assert idx.tolist() == [filled(ball(q, c, 0.5), 4, [-1, 0, 0, 0]) for _, c, q in queries]
    assert_close(mmcv_ops.ball_query(0, 0.5, 4, xyz, centres, counts, own), idx)

    rows = idx.clamp_(min=0) + torch.tensor([[start] for start, *_ in queries])
    out, back = torch.empty(15, 4, 4), torch.zeros(67, 4)
    pointnet2_stack.group_points_wrapper(3, 15, 4, 4, features, counts, idx, own, out)
    pointnet2_stack.group_points_grad_wrapper(3, 15, 4, 67, 4, out, idx, own, counts, back)
    assert_close([out, back], [features[rows].mT, gradient(lambda f: f[rows].mT, features, out)])

    dist2, three, weight = torch.empty(15, 3), torch.empty(15, 3).int(), torch.rand(15, 3)
    pointnet2_stack.three_nn_wrapper(centres, own, xyz, counts, dist2, three)
    assert three.tolist() == [[s + n for n in [*nearest(q, c, 3), 0][:3]] for s, c, q in queries]

    def plain(values):
        return (values[three] * weight[..., None]).sum(1)

    out, back = torch.empty(15, 4), torch.zeros(67, 4)
    pointnet2_stack.three_interpolate_wrapper(features, three, weight, out)
    pointnet2_stack.three_interpolate_grad_wrapper(out, three, weight, back)
    assert_close([out, back], [plain(features), gradient(plain, features, out)])

    sampled = torch.empty(15, dtype=torch.int32)
    pointnet2_stack.stack_farthest_point_sampling_wrapper(
        xyz, torch.empty(67), counts, sampled, own
    )
    parts = zip(pairwise(accumulate(SIZES, initial=0)), QUERIES, strict=True)
    assert sampled.tolist() == [a + n for (a, b), m in parts for n in farthest(xyz[a:b], m, 1e10)]
    assert_close(pointops.farthest_point_sampling(xyz, counts.cumsum(0), own.cumsum(0)), sampled)


def test_pointops(lattice):
    xyz, centres, features = lattice(67), lattice(15), torch.randn(67, 4, requires_grad=True)
    ends, own = torch.tensor(SIZES).cumsum(0).int(), torch.tensor(QUERIES).cumsum(0)
    grouped, idx = pointops.knn_query_and_group(features, xyz, ends, centres, own, None, 3, True)
    assert idx.dtype == torch.int32
    assert idx.tolist() == [
        [*(start + n for n in nearest(query, cloud, 3)), -1][:3]
        for start, cloud, query in each_query(xyz, centres)
    ]
    steps, found = xyz[idx] - centres[:, None], idx >= 0
    assert_close(grouped, torch.cat([steps, features[idx]], 2) * found[..., None])
    distances = steps.norm(dim=2).where(found, 1e5)
    assert_close(pointops.knn_query(3, xyz, ends, centres, own)[1], distances)
    weights = torch.nn.functional.normalize(1 / (distances + 1e-8), p=1)
    results = (
        pointops.interpolation(xyz, centres, features, ends, own),
        (features[idx] * weights[..., None]).sum(1),
    )
    assert_close(*([r, torch.autograd.grad(r.square().sum(), features)] for r in results))
    assert_close(pointops.batch2offset(pointops.offset2batch(ends)), ends)


@pytest.mark.parametrize("inner", [0, 0.5])
def test_mmcv_balls(lattice, inner):
    xyz, features = lattice(2, 90), torch.randn(2, 4, 90)
    centres = torch.cat([xyz[:, :8], xyz[:, :1] + 9], 1)
    distances = squares(centres, xyz)
    inside = (distances == 0) | ((distances >= inner**2) & (distances < 0.75**2))
    expected = [[filled(row.nonzero()[:, 0].tolist(), 16, [0] * 16) for row in c] for c in inside]
    layer = mmcv_ops.QueryAndGroup(0.75, 16, inner, normalize_xyz=True, return_grouped_idx=True)
    grouped, idx = layer(xyz, centres, features)
    assert idx.tolist() == expected
    assert_close(grouped[1, :3], (xyz[1, idx[1]] - centres[1, :, None]).permute(2, 0, 1) / 0.75)
    assert_close(grouped[1, 3:], features[1][:, idx[1]])

    options = {"uniform_sample": True, "return_unique_cnt": True, "return_grouped_idx": True}
    _, counts, drawn = mmcv_ops.QueryAndGroup(0.75, 16, inner, **options)(xyz, centres)
    assert [set(row) for row in drawn[0].tolist()] == [set(row) for row in expected[0]]
    assert counts[0].tolist() == [len(set(row)) for row in expected[0]]


def test_mmcv_nearest_and_samplers(lattice):
    xyz, centres, features = lattice(2, 30), lattice(2, 5), lattice(2, 30).mT
    order = squares(centres, xyz).argsort(stable=True).int()
    assert_close(mmcv_ops.knn(4, xyz.mT, centres.mT, True), order[..., :4].mT)
    idx, dist2 = torch.ones(2, 5, 31).int(), torch.empty(2, 5, 31)
    mmcv_ext.knn_forward(xyz, centres, idx, dist2, b=2, n=30, m=5, nsample=31)
    assert_close(idx, torch.nn.functional.pad(order, (0, 1)))

    both = torch.cat([xyz, features.mT], 2)
    sampled = mmcv_ops.PointsSampler([4, 3], ["FS", "D-FPS"], [20, -1])(xyz, features)
    first, later = farthest(both[0, :20], 4, 1e10), farthest(xyz[0, 20:], 3, 1e10)
    assert sampled[0].tolist() == first + farthest(xyz[0, :20], 4, 1e10) + [20 + n for n in later]
    from_matrix = mmcv_ops.furthest_point_sample_with_dist(squares(both, both), 9)
    assert from_matrix.tolist() == [farthest(cloud, 9, 1e10) for cloud in both]


def test_knn_cuda_and_simple_knn(lattice):
    xyz, centres = lattice(2, 200), lattice(2, 5)
    distances, order = (part[..., :4] for part in squares(centres, xyz).sort(stable=True))
    assert_close(knn_cuda.KNN(4, True)(xyz, centres), (distances.sqrt(), order))
    assert_close(knn_cuda.KNN(4)(xyz.mT, centres.mT), (distances.sqrt().mT, order.mT))
    others = squares(xyz[0], xyz[0]).fill_diagonal_(torch.inf)
    assert_close(simple_knn.distCUDA2(xyz[0]), others.sort().values[:, :3].mean(1))


def test_chamfer(lattice):
    a, b = lattice(2, 30).requires_grad_(), lattice(2, 20).requires_grad_()
    (to_b, in_b), (to_a, in_a) = squares(a, b).min(2), squares(b, a).min(2)
    results = chamfer.forward(a, b)
    assert_close(results, [to_b, to_a, in_b.int(), in_a.int()])
    weights = torch.rand_like(to_b), torch.rand_like(to_a)
    expected = torch.autograd.grad([to_b, to_a], [a, b], weights, retain_graph=True)
    assert_close(chamfer.backward(a, b, *results[2:], *weights), expected)
    plain = to_b.mean(1) + to_a.mean(1)
    losses = plain, vicino.chamfer(a, b), 2 * pytorch3d_loss.chamfer_distance(a, b)[0]
    assert_close(losses[1], plain)
    assert_close(vicino.chamfer(a.detach(), b.detach()), plain)
    assert_close(vicino.chamfer(a.detach()[0], b.detach()[0]), plain[0])
    wanted, *found = ([loss.sum(), torch.autograd.grad(loss.sum(), [a, b])] for loss in losses)
    assert_close(found, [wanted] * 2)


def test_chamfer_leaves_out_padding_and_invalid_points():
    a = np.array([[[0, 0], [3, 0], [np.nan, 0], [9, 9]]] * 2, np.float32)
    b = np.array([[[1, 0], [7, 7]]] * 2, np.float32)
    found = vicino.chamfer(a, b, point_lengths=[3, 3], query_lengths=[1, 0])
    np.testing.assert_array_equal(found, np.array([2.5 + 1, np.nan], np.float32), strict=True)


def test_pytorch3d_loss_options(lattice):
    a, b, of_a, of_b = lattice(2, 9), lattice(2, 7), torch.randn(2, 9, 3), torch.randn(2, 7, 3)
    lengths, weights = (torch.tensor([9, 4]), torch.tensor([3, 7])), torch.tensor([0.5, 2])
    total, angles, worst = 0, 0, []
    for n, (p, q) in enumerate(zip(*lengths, strict=True)):
        matrix = squares(a[n, :p], b[n, :q])
        turns = 1 - torch.cosine_similarity(of_a[n, :p, None], of_b[n, :q], dim=2).abs()
        worst.append(max(matrix.amin(0).max(), matrix.amin(1).max()))
        for axis in (0, 1):
            total += weights[n] * matrix.amin(axis).mean() / 2.5
            angles += weights[n] * turns.gather(axis, matrix.argmin(axis, True)).mean() / 2.5
    loss = pytorch3d_loss.chamfer_distance
    assert_close(loss(a, b, *lengths, of_a, of_b, weights), (total, angles))
    found = loss(a, b, *lengths, batch_reduction=None, point_reduction="max")
    assert_close(found, (torch.stack(worst), None))
    each, _ = loss(a, b, batch_reduction=None, point_reduction=None, single_directional=True)
    assert_close(each, squares(a, b).amin(2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_masked_gather(device, dtype):
    points = torch.tensor([[[1], [2]], [[3], [4]]], dtype=dtype, device=device)
    idx = torch.tensor([[1, -1], [0, 1]], device=device)
    assert pytorch3d_utils.masked_gather(points, idx).tolist() == [[[2], [0]], [[3], [4]]]
    assert pytorch3d_utils.masked_gather(points, idx[:, None]).shape == (2, 1, 2, 1)


def test_pointnet2_modules(lattice):
    xyz, features, widths = lattice(2, 60) + 2, torch.randn(2, 4, 60), [4, 8, 6]
    down = pointnet2_modules.PointnetSAModule(widths, 10, 0.5, 5).eval()
    assert widths == [7, 8, 6]
    assert {"mlps.0.0.weight", "mlps.0.4.running_var"} <= down.state_dict().keys()
    centres, pooled = down(xyz, features)
    assert_close(centres[0], xyz[0, farthest(xyz[0], 10, 1e10)])
    rows = ball(centres[0, 3], xyz[0], 0.5)[:5]
    grouped = torch.cat([(xyz[0, rows] - centres[0, 3]).T, features[0, :, rows]])
    assert_close(pooled[0, :, 3], down.mlps[0](grouped[None, :, None]).amax(3).flatten())
    up = pointnet2_modules.PointnetFPModule([10, 5]).eval()
    joined = torch.cat([vicino.interpolate(centres, xyz, pooled.mT).mT, features], 1)
    assert_close(up(xyz, centres, features, pooled), up.mlp(joined[..., None])[..., 0])
