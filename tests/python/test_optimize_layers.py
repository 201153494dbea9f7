"""What vicino.optimize rewrites, and that nobody can tell."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import vicino
from optimized import Net, assert_same, checked, trained, unit, where  # noqa: F401


@pytest.fixture
def x(where):  # noqa: F811
    return torch.randn(2, 8, 12, 10, device=where)


ACTIVATIONS = [nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.Hardswish(), nn.SiLU(), nn.GELU()]


def test_norms_residuals_and_activations_are_fused(x):
    def forward(self, x):
        for layer, activation in zip(self.layers, ACTIVATIONS, strict=True):
            out = layer(4 * x)
            out += x
            x = activation(out)
        return x

    layers = nn.ModuleList(unit(groups=groups)[:2] for groups in (1, 8, 1, 1, 8, 1))
    text = str(checked(trained(Net(forward, layers=layers), x.device), x))
    assert "in Vicino: convolution (6)" in text
    assert "fused: norm or scale (6), residual (6), activation (6)" in text
    assert "in torch: mul (6), because" in text


def test_transposed_layers_write_their_concatenation(x):
    ups = [nn.ConvTranspose2d(8, 8, 2, 2), nn.ConvTranspose2d(8, 16, 3, 2, 1, 1, groups=2)]
    ups = nn.ModuleList(nn.Sequential(up, nn.BatchNorm2d(up.out_channels)) for up in ups)

    def forward(self, x):
        first, second = (up(x) for up in self.ups)
        other = functional.interpolate(x, scale_factor=2)
        whole = torch.cat([first, other, second, first], 1)
        return self.head(whole), torch.cat([second, whole], -3), first.mean((2, 3))

    text = str(checked(trained(Net(forward, ups=ups, head=unit(40)), x.device), x))
    assert "concatenation (2)" in text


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


PUZZLES = {
    "a shared layer": lambda m, x: m.a(m.a(x)) + m.b[1](m.a[0](x)),
    "a sum used twice": lambda m, x: m.a[1](y := m.a[0](x)) + y,
    "its own residual": lambda m, x: ((y := m.a[0](x)) + y).relu(),
    "two residuals": lambda m, x: (m.a[0](x) + m.b[0](x) + x).relu(),
    "a scaled residual": lambda m, x: torch.add(m.a[0](x), x, alpha=2),
    "a broadcast addend": lambda m, x: (m.a[0](x) + x.mean(1, True)).relu(),
    "a scale of columns": lambda m, x: m.a[0](x[..., :8]) * m.a[1].weight,
    "scales of channels": lambda m, x: 2 - m.a[0](x) / 3 * m.a[1].weight[:, None, None] - 1,
    "a norm after the activation": lambda m, x: m.b[1](m.a(x)),
    "other activations": lambda m, x: functional.gelu(
        m.b[0](m.a[0](x).clamp(-1, 1)), approximate="tanh"
    ),
    "a weight from the data": lambda m, x: functional.conv2d(m.a(x), x[:, :, :3, :3]),
    "views": lambda m, x: m.a(x).view(2, -1)[:, 5:].view(2, 5, -1),
    "strides": lambda m, x: m.a(x).as_strided((4, 5), (7, 3)),
    "bits": lambda m, x: m.a(x).view(torch.complex64).abs(),
    "a group norm": lambda m, x: m.b(functional.group_norm(m.a(x), 2)),
    "an instance norm": lambda m, x: m.b(functional.instance_norm(m.a(x))),
    "no batch axis": lambda m, x: m.a[0](x[0]).relu(),
    "padding": lambda m, x: functional.conv2d(x, m.a[0].weight[..., :2], padding="same"),
    "float64": lambda m, x: functional.conv2d(m.a(x).double(), m.b[0].weight.double()).relu(),
    "a mask": lambda m, x: m.b(y := m.a(x))[y > 100],
    "an input and a weight": lambda m, x: (m.a(x), x, m.a[1].weight * 2, m.a[1].bias),
    "a weight's own activation": lambda m, x: m.a(x) * (m.a[1].bias - 0.1).relu_()[:, None, None],
    "a mask of zeros": lambda m, x: m.a(x) + x.new_zeros(12, 10).fill_diagonal_(1),
    "linear layers": lambda m, x: m.b[1](
        functional.linear(m.a(x).mean(3), m.a[0].weight.view(-1, 12)).relu()[..., None]
    ),
    "a slice": assigns_a_slice,
    "in place": activates_what_is_read_again,
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", PUZZLES)
def test_what_a_careless_rewriting_would_get_wrong(x, name):
    model = trained(Net(PUZZLES[name], a=unit(), b=unit()), x.device)
    fast = checked(model, x)
    assert "its own code" not in str(fast)
    with torch.no_grad():
        results, expected = (torch.utils._pytree.tree_leaves(net(x)) for net in (fast, model))
    for result, wanted in zip(results, expected, strict=True):
        assert result.is_contiguous() or not wanted.is_contiguous()
        if result is not x:
            result.zero_()
    assert_same(fast, model, x)


def test_our_own_layers_are_fused_too(x):
    layers = (
        vicino.nn.Conv2d(8, 8, 3),
        nn.BatchNorm2d(8),
        vicino.nn.Conv2d(8, 8, 1, activation="relu"),
    )
    model = trained(nn.Sequential(*layers, nn.BatchNorm2d(8)), x.device)
    assert "fused: norm or scale (1)\n" in str(checked(model, x))


def test_a_norm_that_would_overflow_the_weight_is_not_folded(x):
    model = trained(unit(bias=False), x.device)
    model[0].weight.data *= 1e4
    model[1].weight.data.fill_(1e3)
    small = (x * 1e-4).half()
    assert vicino.optimize(model.half(), small)(small).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_autocast_is_the_callers(x, dtype):
    model = trained(nn.Sequential(unit(), unit(), nn.Flatten(), nn.Linear(960, 4)), x.device)
    with torch.autocast(x.device.type, dtype):
        fast = vicino.optimize(model, x)
        torch.testing.assert_close(fast(x), model(x), rtol=0.03, atol=0.03)
    for _ in range(3):
        assert_same(fast, model, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("window", [(3, 2, 1), (2, 2, 0), ((5, 3), (1, 3), (2, 1))])
def test_max_pool(device, dtype, window):
    whole = torch.randn(2, 9, 12, 24).to(device, dtype).permute(0, 3, 1, 2)
    whole[0, 9, 4, 4], whole[1, 10] = torch.nan, -torch.inf
    for ceil in (False, True):
        expected = functional.max_pool2d(whole[:, 8:], *window, ceil_mode=ceil)
        out = torch.empty_like(expected, memory_format=torch.channels_last)
        size, stride, padding = window
        vicino._ops.eager.max_pool2d(
            whole[:, 8:], size=size, stride=stride, padding=padding, out=out
        )
        torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


def unet():
    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(x := down(x))
            x = functional.max_pool2d(x, 2)
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([skips.pop(), up(x)], 1))
        return x

    down = nn.ModuleList([unit(3, 8), unit(8, 16)])
    up = nn.ModuleList([nn.ConvTranspose2d(16, 16, 2, 2), nn.ConvTranspose2d(16, 8, 2, 2)])
    return Net(forward, down=down, up=up, join=nn.ModuleList([unit(32, 16), unit(16, 8)]))


def test_upsampling_stays_one_step(x):
    model = trained(nn.Sequential(unit(), nn.Upsample(scale_factor=2, mode="bilinear")), x.device)
    assert "in torch: upsample_bilinear2d (1), because" in str(checked(model, x))


def test_a_unet(where):  # noqa: F811
    text = str(checked(trained(unet(), where), torch.randn(1, 3, 16, 24, device=where)))
    assert "concatenation (4)" in text
    assert ("max pool (2)" in text) == (where == "cuda")


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_torchvision(device, name):
    torch.manual_seed(0)
    model = trained(pytest.importorskip("torchvision").models.get_model(name), device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        text = str(checked(model, torch.randn(2, 3, 64, 64, device=device)))
    assert "its own code" not in text
    assert "batch_norm" not in text
    assert ("replayed as a CUDA graph" in text) == (device == "cuda")
