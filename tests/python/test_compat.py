"""The drop-in modules, beside plain statements of what each library does on CUDA."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from brute import ball, farthest, nearest, squares
from vicino.compat import pointnet2_utils, pytorch3d, torch_cluster
from vicino.compat._coordinates import as_float32


@pytest.fixture(params=[2, 3], ids=["2d", "3d"])
def lattice(request, device):
    """Makes points whose distances are exact, with duplicates, ties and some at the origin."""
    torch.manual_seed(0)
    return lambda *shape: torch.randint(-3, 4, (*shape, request.param)).to(device) / 4


def test_a_radius_is_rounded_as_a_float32():
    for radius in [0, 1, 0.1, 0.2, float("inf"), *np.random.default_rng(0).random(1000)]:
        assert as_float32(radius) == float(np.float32(radius))


def test_pointnet2_sampling(lattice):
    xyz = lattice(4, 60)
    xyz[1, :2], xyz[2] = 0.01, 0
    xyz[3] *= 1e6
    result = pointnet2_utils.furthest_point_sample(xyz, 70)
    assert result.dtype == torch.int32
    assert result[:3].tolist() == [
        farthest(c, 70, 1e10, 0, c.square().sum(1) <= 1e-3) for c in xyz[:3]
    ]
    assert result[3, :5].tolist() == farthest(xyz[3], 5, 1e10, 0, ~xyz[3].any(1))


def test_pointnet2_grouping(lattice):
    xyz, centres = lattice(2, 80), lattice(2, 9)
    centres[0, 0] = 50
    features = torch.rand(2, 5, 80, device=xyz.device, requires_grad=True)
    idx = pointnet2_utils.ball_query(0.5, 6, xyz, centres)
    assert idx.dtype == torch.int32
    for cloud, queries, rows in zip(xyz, centres, idx.tolist(), strict=True):
        balls = [ball(query, cloud, 0.5) or [0] for query in queries]
        assert rows == [(found + found[:1] * 6)[:6] for found in balls]

    grouped = pointnet2_utils.QueryAndGroup(0.5, 6)(xyz, centres, features)
    assert grouped.is_contiguous()
    for b in range(2):
        steps = (xyz[b, idx[b]] - centres[b, :, None]).permute(2, 0, 1)
        assert torch.equal(grouped[b], torch.cat([steps, features[b][:, idx[b]]]))
    assert torch.equal(
        pointnet2_utils.QueryAndGroup(0.5, 6, False)(xyz, centres, features), grouped[:, -5:]
    )
    assert torch.equal(pointnet2_utils.QueryAndGroup(0.5, 6)(xyz, centres), grouped[:, :-5])
    assert torch.equal(
        pointnet2_utils.gather_operation(features, idx[..., 0]), grouped[:, -5:, :, 0]
    )
    pointnet2_utils.grouping_operation(features, idx).mul_(2).sum().backward()
    assert torch.equal(features.grad[1, 0], 2.0 * idx[1].flatten().bincount(minlength=80))
    assert torch.equal(
        pointnet2_utils.GroupAll()(xyz, None, features)[:, :, 0], torch.cat([xyz.mT, features], 1)
    )


def test_pointnet2_interpolation(lattice):
    unknown, known = lattice(2, 20), lattice(2, 30)
    dist, idx = pointnet2_utils.three_nn(unknown.requires_grad_(), known)
    assert idx[1].tolist() == [nearest(query, known[1], 3) for query in unknown[1]]
    assert_close(dist, squares(unknown, known).sort().values[..., :3].sqrt())
    assert not dist.requires_grad
    few = pointnet2_utils.three_nn(unknown, known[:, :1])
    assert few[0][..., 1:].isinf().all()
    assert not few[1].any()

    features, weight = torch.rand(2, 4, 30, device=idx.device), torch.rand_like(dist)
    result = pointnet2_utils.three_interpolate(features.requires_grad_(), idx, weight)
    expected = (pointnet2_utils.grouping_operation(features, idx) * weight[:, None]).sum(-1)
    assert result.is_contiguous()
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(t.square().sum(), features) for t in (result, expected)))


def test_pytorch3d_searches(lattice):
    p1, p2 = lattice(3, 7).requires_grad_(), lattice(3, 50).requires_grad_()
    lengths = torch.tensor([[7, 4, 7], [50, 30, 2]], device=p1.device)
    balls = pytorch3d.ball_query(p1, p2, *lengths, K=5, radius=0.5)
    knn = pytorch3d.knn_points(p1, p2, *lengths, K=5, return_nn=True)
    table = squares(p1, p2)
    for result, search, filling in [
        (balls, lambda *a: ball(*a, 0.5)[:5], -1),
        (knn, lambda *a: nearest(*a, 5), 0),
    ]:
        assert result.idx.dtype == torch.int64
        total = 0
        for b, q in np.ndindex(3, 7):
            found = search(p1[b, q], p2[b, : lengths[1, b]]) if q < lengths[0, b] else []
            rest = 5 - len(found)
            assert result.idx[b, q].tolist() == found + [filling] * rest
            assert result.dists[b, q].tolist() == table[b, q, found].tolist() + [0] * rest
            assert torch.equal(result.knn[b, q, : len(found)], p2[b, found])
            assert q >= lengths[0, b] or not result.knn[b, q, len(found) :].any()
            total = total + table[b, q, found].sum()
        assert_close(
            *(
                torch.autograd.grad(t, [p1, p2], retain_graph=True)
                for t in (result.dists.sum(), total)
            )
        )
    assert pytorch3d.knn_points(p1, p2).knn is None
    labels = pytorch3d.knn_gather((p2.detach() * 4).long(), knn.idx, lengths[1])
    assert torch.equal(labels, (knn.knn * 4).long())


@pytest.mark.parametrize("axes", [1, 3, 40])
def test_pytorch3d_with_the_l1_norm(device, axes):
    generator = torch.Generator().manual_seed(axes)
    p1, p2 = (torch.randint(9, (2, n, axes), generator=generator).to(device) / 4 for n in (9, 70))
    lengths = torch.tensor([70, 3], device=device)
    found = pytorch3d.knn_points(p1.requires_grad_(), p2.requires_grad_(), None, lengths, 1, 5)
    steps = p1[:, :, None] - p2[:, None]
    table = steps.where(steps > 0, -steps).sum(-1)
    exists = torch.arange(70, device=device) < lengths[:, None, None]
    distances, order = table.where(exists, torch.inf).sort(stable=True)
    expected = distances.where(exists, 0)[..., :5]
    assert torch.equal(found.idx, order.where(exists, 0)[..., :5])
    assert torch.equal(found.dists, expected)
    assert_close(*(torch.autograd.grad(t.sum(), [p1, p2]) for t in (found.dists, expected)))


def test_pytorch3d_sampling(lattice):
    points = lattice(3, 60)
    lengths = torch.tensor([60, 5, 60], device=points.device)
    sampled, idx = pytorch3d.sample_farthest_points(points.double(), lengths, [60, 9, 3])
    assert (sampled.dtype, idx.dtype) == (torch.float32, torch.int64)
    for cloud, size, count, row, xyz in zip(points, lengths, [60, 5, 3], idx, sampled, strict=True):
        assert row.tolist() == farthest(cloud[:size], count, 1e10) + [-1] * (60 - count)
        assert torch.equal(xyz, cloud[row] * (row >= 0)[:, None])
    torch.manual_seed(1)
    starts = torch.randint(60, (3,), device=points.device).tolist()
    torch.manual_seed(1)
    idx = pytorch3d.sample_farthest_points(points, K=4, random_start_point=True)[1]
    assert idx.tolist() == [farthest(c, 4, 1e10, s) for c, s in zip(points, starts, strict=True)]


def edges(x, y, batch_x, batch_y, search):
    pairs = []
    for row, (query, cloud) in enumerate(zip(y, batch_y, strict=True)):
        first = int((batch_x < cloud).sum())
        pairs += [[row, first + i] for i in search(query, x[batch_x == cloud], row - first)]
    return torch.tensor(pairs, device=x.device).T


def test_torch_cluster_searches(lattice):
    x, y = lattice(90), lattice(12)
    of_x = torch.tensor([0] * 58 + [2] * 30 + [3] * 2, device=x.device)
    of_y = torch.tensor([0] * 5 + [1] * 2 + [3] * 3 + [4] * 2, device=x.device)
    assert_close(
        torch_cluster.radius(x, y, 0.5, of_x, of_y, 4),
        edges(x, y, of_x, of_y, lambda q, p, _: ball(q, p, 0.5)[:4]),
    )
    assert_close(
        torch_cluster.knn(x, y, 4, of_x, of_y),
        edges(x, y, of_x, of_y, lambda q, p, _: nearest(q, p, 4)),
    )
    assert_close(
        torch_cluster.knn(x, y, 4),
        edges(x, y, 0 * of_x, 0 * of_y, lambda q, p, _: nearest(q, p, 4)),
    )

    others = edges(x, x, of_x, of_x, lambda q, p, own: [i for i in ball(q, p, 0.5) if i != own][:3])
    assert_close(torch_cluster.radius_graph(x, 0.5, of_x, max_num_neighbors=3), others.flip(0))
    others = edges(x, x, of_x, of_x, lambda q, p, own: [i for i in nearest(q, p, 3) if i != own])
    assert_close(torch_cluster.knn_graph(x, 2, of_x, flow="target_to_source"), others)
    assert_close(torch_cluster.knn_graph(x, 2, loop=True), torch_cluster.knn(x, x, 2).flip(0))
    assert torch_cluster.radius(x[:0], y, 1).shape == (2, 0)
    assert torch_cluster.knn(x[:, 0], y[:, 0] + 1e6, 1).shape == (2, 0)


@pytest.mark.parametrize("scale", [1, 512])
def test_torch_cluster_sampling(lattice, scale):
    src = lattice(75) * scale
    batch = torch.tensor([0] * 70 + [2] * 5, device=src.device)
    expected = farthest(src[:70], 63, torch.inf) + [
        70 + i for i in farthest(src[70:], 5, torch.inf)
    ]
    assert torch_cluster.fps(src, batch, 0.9, False).tolist() == expected
    ratios = torch.tensor([0.9, 0.2], device=src.device)
    assert torch_cluster.fps(src, None, ratios, False, ptr=[0, 70, 75]).tolist() == expected[:64]
    torch.manual_seed(1)
    start = int(torch.rand(1, device=src.device) * 75)
    torch.manual_seed(1)
    assert torch_cluster.fps(src).tolist() == farthest(src, 38, torch.inf, start)


def test_sampling_takes_large_half_clouds_and_numpys_integers(device):
    src = torch.rand(70_000, 3, device=device).half()
    assert len(torch_cluster.fps(src, ratio=0.01).unique()) == 700
    expected = pytorch3d.sample_farthest_points(src[None], K=5)
    for count in (np.int64(5), torch.tensor(5)):
        assert_close(pytorch3d.sample_farthest_points(src[None], K=count), expected)


def test_padded_drop_ins_compile_whole(lattice):
    def stage(xyz):
        centres = pointnet2_utils.gather_operation(
            xyz.mT, pointnet2_utils.furthest_point_sample(xyz, 8)
        ).mT
        return (
            pointnet2_utils.QueryAndGroup(0.3, 4)(xyz, centres),
            *pytorch3d.ball_query(centres, xyz, K=3),
            *pytorch3d.knn_points(centres, xyz, K=3, return_nn=True),
            *pytorch3d.sample_farthest_points(xyz, K=5),
        )

    xyz = lattice(2, 50)
    assert_close(
        torch.compile(stage, fullgraph=True, dynamic=True, backend="aot_eager")(xyz), stage(xyz)
    )


def test_features_can_be_searched(device):
    x = torch.tensor([0.0, 1, 3, 7], device=device)[:, None].expand(4, 64)
    assert pytorch3d.knn_points(x[None], x[None], K=2).dists[0, :, 1].tolist() == [
        64,
        64,
        256,
        1024,
    ]
    assert torch_cluster.knn_graph(x, 1).tolist() == [[1, 0, 1, 2], [0, 1, 2, 3]]
    assert pointnet2_utils.furthest_point_sample(x[None], 3).tolist() == [[0, 3, 2]]


FLAT = torch.zeros(4, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pytorch3d.knn_points(FLAT[None], FLAT[None], norm=3), "must be 1 or 2"),
        (lambda: pytorch3d.ball_query(FLAT[None], FLAT[None, :, :2]), "p2 has points of 2"),
        (lambda: torch_cluster.fps(FLAT, torch.tensor([0, 1, 0, 1])), "must be sorted"),
        (
            lambda: torch_cluster.radius(FLAT, FLAT, 1, torch.tensor([0, 0, 1, 1])),
            "batch_y is missing",
        ),
        (lambda: torch_cluster.radius_graph(FLAT, 1, flow="up"), "flow is 'up'"),
    ],
)
def test_what_is_not_supported_says_so(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_torch_cluster_cosine_nearest_and_grid(device):
    torch.manual_seed(0)
    x, y = torch.randn(40, 5, device=device), torch.randn(9, 5, device=device)
    cosines = torch.cosine_similarity(y[:, None], x, dim=2)
    assert_close(torch_cluster.knn(x, y, 3, cosine=True)[1], cosines.topk(3).indices.flatten())
    of_x, of_y = torch.arange(40, device=device) // 30, torch.arange(9, device=device) // 5
    distances = squares(x, y).masked_fill(of_x[:, None] != of_y, torch.inf)
    assert_close(torch_cluster.nearest(x, y, of_x, of_y), distances.argmin(1))
    with pytest.raises(ValueError, match="its cloud of y is empty"):
        torch_cluster.nearest(x, y, of_x, of_y * 0)
    pos = torch.tensor([[1.0, 1], [12, 1], [1, 9], [7, 7]], device=device)
    assert torch_cluster.grid_cluster(pos, pos.new_tensor([5, 5])).tolist() == [0, 2, 3, 4]
