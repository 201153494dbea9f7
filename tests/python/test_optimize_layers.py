"""What vicino.optimize rewrites, and that nobody can tell."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import vicino
from optimized import Net, assert_same, assert_whole, checked, needs_dynamo, trained, unit, where  # noqa: F401

pytestmark = needs_dynamo


@pytest.fixture
def x(where):  # noqa: F811
    return torch.randn(2, 8, 12, 10, device=where)


ACTIVATIONS = [nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.Hardswish(), nn.SiLU(), nn.GELU()]


def test_norms_residuals_and_activations_are_fused(x):
    def forward(self, x):
        for layer, activation in zip(self.layers, ACTIVATIONS, strict=True):
            out = layer(x)
            out += x
            x = activation(out)
        return x

    layers = nn.ModuleList(unit(groups=groups)[:2] for groups in (1, 8, 1, 1, 8, 1))
    text = str(checked(trained(Net(forward, layers=layers), x.device), x))
    assert "in Vicino: conv2d (6), channel_maps (1)\n" in text
    assert "fused: activation (6), norm or scale (6), residual (6)" in text


def test_a_linear_layer_takes_its_epilogue_through_views(x):
    def forward(self, x):
        hidden = functional.gelu(self.up(self.norm(x.permute(0, 2, 3, 1))))
        return self.down(hidden).permute(0, 3, 1, 2) * self.gain + x

    members = {"up": nn.Linear(8, 16), "down": nn.Linear(16, 8), "norm": nn.LayerNorm(8)}
    model = trained(Net(forward, gain=nn.Parameter(torch.rand(8, 1, 1)), **members), x.device)
    assert "in Vicino: linear (2), channel_maps (1), layer_norm (1)\n" in str(checked(model, x))


def concatenates(self, x):
    first, second = (up(x) for up in self.ups)
    other = functional.interpolate(x, scale_factor=2)
    whole = torch.cat([first, other, second, first], 1)
    return self.head(whole), torch.cat([second, whole], -3), first.mean((2, 3))


def test_layers_write_their_concatenation(x):
    ups = [nn.ConvTranspose2d(8, 8, 2, 2), nn.ConvTranspose2d(8, 16, 3, 2, 1, 1, groups=2)]
    ups = nn.ModuleList(nn.Sequential(up, nn.BatchNorm2d(up.out_channels)) for up in ups)
    assert_whole(checked(trained(Net(concatenates, ups=ups, head=unit(40)), x.device), x))


def assigns_a_slice(self, x):
    y = self.a(x)
    view = y[:, 2:4]
    y[:, :3] = 0
    view.mul_(2)
    return self.b(y), view


def activates_what_is_read_again(self, x):
    y = self.a[:2](x)
    kept = y.flatten(2)
    return self.b(y.relu_()), kept


def places(x, count):
    """Indices that depend on the data, with negative ones among them."""
    return (x[0, 0] * 1000).long() % (2 * count) - count


def written(x, index, value):
    x = x.clone()
    x[index] = value
    return x


F = functional
# Each group is one model, with a result for each of its lines.
IN_VICINO = {
    "epilogues": [
        lambda m, x: m.a(m.a(x)) + m.b[1](m.a[0](x)),
        lambda m, x: m.a[1](y := m.a[0](x + 1)) + y,
        lambda m, x: ((y := m.a[0](x + 2)) + y).relu(),
        lambda m, x: (m.a[0](x + 3) + m.b[0](x + 3) + x).relu(),
        lambda m, x: torch.add(m.a[0](x + 4), x, alpha=2),
        lambda m, x: (m.a[0](x + 5) + x.mean(1, True)).relu(),
        lambda m, x: m.a[0](x[..., :8]) * m.a[1].weight,
        lambda m, x: 2 - m.a[0](x + 6) * m.a[1].weight[:, None, None] + m.b[0].bias[:, None, None],
        lambda m, x: m.b[1](m.a(x + 7)),
        lambda m, x: m.b[1](F.conv2d(x, m.a[0].weight, x[0, :, 0, 0], padding=1)),
        lambda m, x: F.conv2d(m.a(x + 8), x[:, :, :3, :3]),
        lambda m, x: m.a[0](x[0]).relu(),
        lambda m, x: F.conv1d(x.flatten(2), m.a[0].weight[:, :, 0], stride=2, padding=1).relu(),
        lambda m, x: m.b[1](F.linear(x.mean(3), m.a[0].weight.view(-1, 12)).relu()[..., None]),
        lambda m, x: m.a(x) * (m.a[1].bias - 0.1).relu_()[:, None, None],
        lambda m, x: (x, m.a[1].weight * 2, m.a[1].bias),
        assigns_a_slice,
        activates_what_is_read_again,
    ],
    "arithmetic": [
        lambda _, x: F.gelu(x.clamp(-1, 1), approximate="tanh") + F.mish(x) - F.elu(x) / 3,
        lambda _, x: F.hardsigmoid(x) * F.softplus(x, 2) + F.prelu(x, x[0, :, 0, 0]).sigmoid(),
        lambda _, x: (x.abs().sqrt() + x.exp().log1p() ** 1.5 + 2**x).rsqrt() + x.atan2(x.cos()),
        lambda _, x: torch.where((x > 0) & ~(x >= 1), 1 - x, x.tanh()).masked_fill(
            x < -1, -torch.inf
        ),
        lambda _, x: (
            i := places(x, 9),
            i // 2,
            i.div(2, rounding_mode="trunc"),
            i % 4,
            i / 3,
            i << 2,
        ),
        lambda _, x: (
            x.floor(),
            x.round().int(),
            (x == x.max()).sum(),
            x.log().isnan(),
            x.double() + 1,
        ),
        lambda _, x: x + x.new_zeros(12, 10).fill_diagonal_(1) + torch.arange(10, device=x.device),
        lambda _, x: (x.half() > 0.3, x.sign().to(torch.int8) * 100 * 2, torch.zeros_like(x)),
        lambda _, x: (x.atan(), (x / 4).tan(), x.asin(), x.acos(), x.exp2(), x.log10()),
        lambda _, x: ((x > 0) * (x < 1) + (x < -1), x.log().isfinite(), (x.half() * 100).long()),
    ],
    "layouts": [
        lambda m, x: m.a(x).view(2, -1)[:, 5:].view(2, 5, -1) + 1,
        lambda _, x: x.view(2, 2, 4, 3, 4, 10).permute(0, 3, 1, 4, 2, 5).reshape(12, -1) + 1,
        lambda _, x: torch.stack(x[..., -7::2].unbind(1)[::-1], 2) * x.split([5, 3], 1)[0].sum(),
        lambda _, x: (F.pad(x, (1, -2, 0, 3), value=2), x.roll((1, -3), (1, 3)), x.flip(0, 2)),
        lambda _, x: (x[:, :1].repeat(2, 3, 1, 2), x[:, :0].relu(), torch.cat([x, x[:, :0], x], 1)),
    ],
    "indices": [
        lambda _, x: (
            x[:, places(x, 8)[0]],
            x[..., [0, 3, 2]],
            x[:, places(x, 8), :, places(x, 10)],
        ),
        lambda _, x: (x[:, :, places(x, 12), places(x, 10)], x.gather(3, x.argsort(3)[..., :4])),
        lambda _, x: (
            F.embedding(places(x, 6) + 6, x[0, 0]),
            x.index_select(1, places(x, 4)[0] + 4),
        ),
        lambda _, x: (x.flatten().topk(7), x.topk(2, 1, largest=False), x.sort(2, descending=True)),
        lambda _, x: x[0, 0].scatter_add(0, places(x, 6) + 6, x[1, 1]),
        lambda _, x: x.scatter(1, x.argmax(1, True), 5).index_add(3, places(x, 5)[0] + 5, x),
        lambda _, x: (written(x, x > 1, value=0), written(x, x[:, 0, 0, 0].argsort(), value=x * 2)),
        lambda _, x: (
            written(x, (..., slice(1, 8, 3)), x[..., :3]),
            written(x, (..., x[0, 0, 0] > 0), 2),
        ),
        lambda _, x: written(x, (slice(None), x[0, :, 0, 0].argsort()[:3]), x[0, 2:5]),
        lambda _, x: written(
            x, (slice(None), [[1], [0]], slice(None), [2, 7, 5]), x[:, :3, None, :, 0]
        ),
        lambda _, x: [
            x[0, 0].scatter_reduce(0, places(x, 3) + 3, x[1, 1], kind, include_self=False)
            for kind in ("sum", "amax")
        ],
    ],
    "reductions": [
        lambda _, x: (x.sum(), x.mean((0, 2)), x.amax(1), x.min(2), x.argmax(), (x > 2).any(1)),
        lambda _, x: (
            x.var(1),
            x.std((2, 3), correction=0),
            F.normalize(x),
            x.softmax(1),
            x.log_softmax(3),
        ),
        lambda m, x: (F.group_norm(x, 2, m.a[1].weight), F.layer_norm(x + 100, (12, 10))),
        lambda m, x: (F.max_pool2d(m.a(x), 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, (2, 3), 1, 1)),
        lambda _, x: (
            F.adaptive_avg_pool2d(x, (5, 3)),
            F.adaptive_max_pool2d(x, 1),
            F.max_pool1d(x[0], 2),
        ),
        lambda _, x: (
            F.interpolate(x, (7, 23)),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        ),
        lambda _, x: F.scaled_dot_product_attention(*[x[..., :8].contiguous()] * 3, scale=0.2),
        lambda _, x: (x @ x.mT / 3 + x[0, 0, :, :1]).softmax(3) @ x,
        lambda _, x: (
            (x @ x.mT + x[:, :1, :, :1]).view(4, 4, 12, 12).softmax(3) @ x.view(4, 4, 12, 10)
        ),
        lambda _, x: (((x * 2) @ x.mT + x[0, :, :, 1:2].mT) / 9).softmax(3) @ x,
        lambda _, x: (x @ x.mT, torch.baddbmm(x[0, :, :1, :1], x[0].mT, x[1], beta=2, alpha=0.5)),
    ],
}
MIXED = [
    lambda m, x: m.a(x).as_strided((4, 5), (7, 3)),
    lambda m, x: m.a(x + 1).view(torch.complex64).abs(),
    lambda m, x: m.b(F.instance_norm(m.a(x + 2))),
    lambda m, x: F.conv2d(m.a(x + 3).double(), m.b[0].weight.double()).relu(),
    lambda m, x: m.b(m.a(x + 4).cumsum(1)).view(2, 2, 2, 2, 2, 6, 10) + 1,
    lambda m, x: F.max_pool2d(m.a(x + 5), 2, return_indices=True)[1] * 0,
]


@pytest.mark.parametrize("name", [*IN_VICINO, "mixed"])
def test_what_a_careless_rewriting_would_get_wrong(x, name):
    lines = IN_VICINO.get(name, MIXED)
    model = trained(Net(lambda m, x: [line(m, x) for line in lines], a=unit(), b=unit()), x.device)
    fast = checked(model, x)
    if name in IN_VICINO:
        assert_whole(fast)
    else:
        assert f"in torch, at {__file__}:" in str(fast)
        assert "cumsum (1), because Vicino has no such operator" in str(fast)
    with torch.no_grad():
        results, expected = (tree_leaves(net(x)) for net in (fast, model))
    for result, wanted in zip(results, expected, strict=True):
        assert result.is_contiguous() or not wanted.is_contiguous()
        if result is not wanted:
            result.zero_()
    assert_same(fast, model, x)


def test_upsampling_stays_one_step_at_any_size(x):
    layers = (
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.Upsample((7, 30)),
        nn.Upsample(9, mode="nearest-exact"),
    )
    model = nn.Sequential(*layers)
    fast = checked(model, x)
    for side in (5, 7):
        assert_same(fast, model, x[..., :side, :side].clone())
    assert str(fast).count("in Vicino: upsample2d (3)") == 2


def test_our_own_layers_are_fused_too(x):
    layers = (
        vicino.nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
        vicino.nn.Conv2d(8, 8, 1, activation="relu"),
    )
    model = trained(nn.Sequential(*layers, nn.BatchNorm2d(8)), x.device)
    assert str(checked(model, x)).endswith("fused: norm or scale (1)")


@pytest.mark.parametrize(("weight", "gain", "size"), [(1e4, 1e3, 1e-4), (1, 1e-5, 200)])
@torch.no_grad()
def test_a_scale_that_float16_weights_could_not_hold(x, weight, gain, size):
    model = trained(unit(bias=False)[:2], x.device)
    model[0].weight.mul_(weight)
    model[1].weight.fill_(gain)
    model[1].bias.zero_()
    model, x = model.half(), (x * size).half()
    got, exact = vicino.optimize(model, x)(x), model.double()(x.double())
    assert (got - exact).norm() < 1e-3 * exact.norm()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_autocast_is_the_callers(x, dtype):
    layers = unit(), unit(), nn.Flatten(), nn.LayerNorm(960), nn.Linear(960, 4)
    model = trained(nn.Sequential(*layers), x.device)
    with torch.autocast(x.device.type, dtype):
        fast = vicino.optimize(model, x)
        torch.testing.assert_close(fast(x), model(x), rtol=0.03, atol=0.03)
    assert_same(fast, model, x)
    assert_whole(fast, 2)


@pytest.mark.gpu
@torch.no_grad()
def test_the_switch_for_tf32_is_read_in_each_call():
    model, x = trained(unit(64, 64), "cuda"), torch.randn(8, 64, 32, 32, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        fast = vicino.optimize(model, x)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        torch.testing.assert_close(fast(x), model(x), rtol=1e-5, atol=1e-5)


def small_networks():
    models = pytest.importorskip("torchvision").models
    stages = [models.convnext.CNBlockConfig(16, 32, 1), models.convnext.CNBlockConfig(32, None, 1)]
    blocks, width = models.mobilenetv3._mobilenet_v3_conf("mobilenet_v3_small")
    return {
        "resnet": lambda: models.ResNet(models.resnet.Bottleneck, [1] * 4, width_per_group=16),
        "mobilenet": lambda: models.MobileNetV3(blocks[:4], width),
        "convnext": lambda: models.ConvNeXt(stages, layer_scale=0.5),
        "swin": lambda: models.SwinTransformer([4, 4], 16, [2], [2], [4, 4]),
    }


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "convnext", "swin"])
def test_torchvisions_families_leave_nothing_in_torch(where, name):  # noqa: F811
    model = trained(small_networks()[name](), where)
    assert_whole(checked(model, torch.randn(2, 3, 32, 32, device=where)))
