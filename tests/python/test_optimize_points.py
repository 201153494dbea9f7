"""vicino.optimize on sparse networks, on point networks, and on mixtures."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from optimized import Net, assert_same, assert_whole, needs_dynamo, trained, unit, where  # noqa: F401
from vicino.compat.spconv import pytorch as sp

pytestmark = needs_dynamo
SHAPE = [8, 24, 24]


@pytest.fixture
def place(where):  # noqa: F811
    return torch.device(where)


def frame(count, device, side=24, shape=SHAPE):
    """Within a smaller `side`, the same count leaves fewer sites after a stride."""
    cells = torch.randperm(2 * 8 * side * side)[:count]
    sites = torch.stack(torch.unravel_index(cells, (2, 8, side, side)), 1).int()
    return sp.SparseConvTensor(torch.randn(count, 4).to(device), sites.to(device), shape, 2)


def block(kind, inputs, outputs, size, key, **options):
    conv = kind(inputs, outputs, size, bias=False, indice_key=key, **options)
    return sp.SparseSequential(conv, nn.BatchNorm1d(outputs), nn.ReLU())


def encoder():
    return sp.SparseSequential(
        block(sp.SubMConv3d, 4, 8, 3, "same"),
        block(sp.SparseConv3d, 8, 16, 3, "down", stride=2, padding=1),
        block(sp.SubMConv3d, 16, 16, 1, None),
        block(sp.SparseConv3d, 16, 16, 2, "lower", stride=2),
    )


def decoder():
    return sp.SparseSequential(
        block(sp.SparseInverseConv3d, 16, 16, 2, "lower"),
        block(sp.SparseInverseConv3d, 16, 8, 3, "down"),
        block(sp.SubMConv3d, 8, 4, 3, "same")[0],
    )


def parts(x):
    return (x.features, x.indices, x.spatial_shape) if hasattr(x, "features") else x


@torch.no_grad()
def assert_same_frames(fast, model, frames):
    results = [fast(x) for x in frames]
    for result, x in zip(results, frames, strict=True):
        assert_close(parts(result), parts(model(x)), rtol=1e-3, atol=1e-4)


def unet(self, x):
    y = self.up(self.down(x))
    y = y.replace_feature((y.features + x.features).relu())
    return y.replace_feature(self.head(torch.cat([y.features, x.features], 1)).softmax(1))


def test_frames_of_all_sizes_and_shapes_compile_twice(place):
    model = trained(Net(unet, down=encoder(), up=decoder(), head=nn.Linear(8, 3)), place)
    fast = vicino.optimize(model, frame(300, place, 6))
    # Fewer rows; as many, but with more sites after the stride; more rows; and hardly any.
    sizes = [(250, 6), (300, 24), (290, 24), (3000, 24), (40, 6), (700, 12), (1, 6), (0, 6), (4, 6)]
    frames = [frame(count, place, side) for count, side in sizes]
    frames += [frame(200, place, 6, shape) for shape in ([8, 7, 24], [9, 9, 9], [31, 24, 6])]
    assert_same_frames(fast, model, frames)
    assert_whole(fast, 2)
    assert "fused: activation (7), norm or scale (6), residual (1)" in str(fast)


def test_a_result_keeps_its_maps(place):
    down, up = trained(encoder(), place), trained(decoder(), place)
    fast = vicino.optimize(down, frame(300, place))
    rest = vicino.optimize(up, fast(frame(300, place)))
    for second in (up, rest):
        both = nn.Sequential(fast, second)
        assert_same_frames(both, nn.Sequential(down, up), [frame(280, place)])


READERS = [
    lambda m, x: m.image(x.dense().flatten(1, 2)),
    lambda _, x: sp.SparseGlobalAvgPool()(x),
    lambda m, x: m.pool(x).features,
    lambda _, x: (x.features.mean(0), x.features.exp().sum()),
    lambda _, x: x.features / x.features.shape[0],
    lambda _, x: x.features[x.indices[:, 1].long() - 1],
    lambda m, x: parts(m.more(sp.SparseConvTensor(x.features, x.indices + 1, SHAPE, 3))),
]
# These need the true rows, so the engine gives them a segment of their own.
LATER_READERS = [
    lambda _, x: (x.features.softmax(0), x.features.amax(0)),
    lambda _, x: x.features.T @ x.features,
    lambda _, x: torch.cat([x.features, x.features]).flip(0),
    lambda m, x: m.more(x.replace_feature(x.features.cumsum(0))).features,
]


@pytest.mark.parametrize("readers", [READERS, LATER_READERS], ids=["padded", "later"])
def test_padding_reaches_no_result(place, readers):
    def forward(self, x):
        x = self.down(x)
        return [read(self, x) for read in readers]

    members = {"down": encoder(), "image": unit(32), "more": sp.SubMConv3d(16, 4, 3)}
    model = trained(Net(forward, pool=sp.SparseMaxPool3d(2), **members), place)
    fast = vicino.optimize(model, frame(300, place))
    assert_same_frames(fast, model, [frame(count, place) for count in (250, 320)])
    if readers is READERS:
        assert_whole(fast, 2)


def test_the_backend_has_no_break_in_the_adapter(place):
    model, x = trained(nn.Sequential(encoder(), sp.ToDense()), place), frame(300, place)
    torch._dynamo.utils.counters.clear()
    assert_same(torch.compile(model, backend="vicino"), model, x)
    assert not torch._dynamo.utils.counters["graph_break"]


class Stage(nn.Module):
    def __init__(self, reads, writes, function):
        super().__init__()
        self.reads, self.writes, self.function = reads, writes, function

    def forward(self, batch):
        batch[self.writes] = self.function(*(batch[name] for name in self.reads))
        return batch


def test_modules_that_fill_one_dict_are_one_graph(place):
    stages = [
        Stage(["rows", "sites"], "sparse", lambda *both: sp.SparseConvTensor(*both, SHAPE, 2)),
        Stage(["sparse"], "encoded", encoder()),
        Stage(["encoded"], "image", lambda x: x.dense().flatten(1, 2)),
        Stage(["image"], "heat", unit(32)),
    ]
    model = trained(nn.Sequential(*stages), place)
    batches = [
        {"rows": x.features, "sites": x.indices}
        for x in (frame(n, place) for n in range(200, 400, 20))
    ]
    fast = vicino.optimize(model, batches[0])
    assert list(batches[0]) == ["rows", "sites"]
    for batch in batches:
        expected = model(dict(batch))["heat"]
        assert fast(batch) is batch
        assert_close(batch["heat"], expected, rtol=1e-3, atol=1e-4)
    assert_whole(fast, 2)


@torch.no_grad()
def test_the_real_spconv_stays_in_torch():
    real = pytest.importorskip("spconv.pytorch")

    def forward(self, rows, sites):
        x = self.sparse(real.SparseConvTensor(rows, sites, SHAPE, 2))
        return self.image(x.dense()[:, :, 0])

    model = trained(Net(forward, sparse=real.SubMConv3d(4, 8, 3, bias=False), image=unit()))
    inputs, threads = parts(frame(50, "cpu"))[:2], torch.get_num_threads()
    torch.set_num_threads(1)  # its CPU kernels race
    try:
        assert_same(vicino.optimize(model, *inputs), model, *inputs)
    finally:
        torch.set_num_threads(threads)


def from_points(self, points):
    sites, voxels = vicino.voxelize(points[:, :3] * 2, 0.25, shape=SHAPE)
    features = vicino.voxel_pool(points, voxels, sites.shape[0])
    pairs = vicino.SparseMap(sites, 3, stride=2, shape=SHAPE)
    out = vicino.sparse_conv(features, self.weight, pairs)
    return self.norm(out).relu(), pairs.sites


def back_to_points(self, points):
    sites, voxels = vicino.voxelize(points[:, :3], 0.125)
    return self.layer(vicino.voxel_pool(points, voxels, sites.shape[0])).index_select(0, voxels)


def test_rows_that_overflow_their_capacity_are_no_bad_indices(place):
    model = Net(back_to_points, layer=nn.Linear(4, 8)).to(place).eval()
    fast = vicino.optimize(model, torch.rand(2000, 4, device=place) / 4)
    assert_same_frames(fast, model, [torch.rand(2000, 4, device=place) * 3])
    assert_whole(fast)


def test_a_network_that_makes_its_own_voxels(place):
    weight = nn.Parameter(torch.randn(8, 3, 3, 3, 4))
    model = trained(Net(from_points, weight=weight, norm=nn.BatchNorm1d(8)), place)
    fast = vicino.optimize(model, torch.rand(400, 4, device=place))
    clouds = [torch.rand(count, 4, device=place) * reach for count, reach in [(350, 1), (400, 3)]]
    assert_same_frames(fast, model, [*clouds, clouds[0] - 5, clouds[0]])
    assert_whole(fast, 2)


def on_pixels(self, image, points):
    features = self.image(image).flatten(2).mT
    centres, pooled = self.down(points, features)
    return self.up(centres, points, pooled, features), self.whole(centres, pooled)[1]


def test_point_layers_on_an_images_features(place):
    members = {
        "image": unit(3),
        "down": vicino.nn.SetAbstraction(16, [0.3, 0.5], 8, 8, [[16, 16], [8]]),
        "up": vicino.nn.FeaturePropagation(32, [8]),
        "whole": vicino.nn.SetAbstraction(None, None, None, 24, [16]),
    }
    model = trained(Net(on_pixels, **members), place)
    examples, others = (
        [torch.rand(2, *s, device=place) for s in [(3, 8, 8), (64, 3)]] for _ in "ab"
    )
    fast = vicino.optimize(model, *examples)
    assert_same(fast, model, *others)
    assert "grouped_mlp (4)" in str(fast)
    assert_whole(fast)
