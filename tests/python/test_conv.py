"""The contract of conv2d, against torch's float64 convolution on the CPU."""

import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import vicino
from vicino import ConvConfig

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def integers(*shape, device="cpu", dtype=torch.float16, seed=0):
    """Of -1, 0 and 1, whose convolutions are exact. Channels-last if there are four axes."""
    generator = torch.Generator(device).manual_seed(seed + sum(shape))
    tensor = torch.randint(-1, 2, shape, generator=generator, device=device, dtype=dtype)
    return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor


def exact(*arguments, **options):
    arguments = [a.cpu().double() if isinstance(a, torch.Tensor) else a for a in arguments]
    return F.conv2d(*arguments, **options)


def assert_exact(result, expected):
    assert result.shape == expected.shape
    assert torch.equal(result.cpu().double(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int8])
@pytest.mark.parametrize(
    ("weight", "options"),
    [
        ((24, 16, 3, 3), {}),
        ((24, 16, 3, 3), {"stride": 2, "padding": 1}),
        ((5, 16, 1, 7), {"padding": (0, 3), "stride": [2, 1]}),
        ((8, 16, 2, 4), {"padding": "same", "dilation": (3, 1)}),
        ((16, 1, 3, 3), {"groups": 16, "padding": "valid"}),
        ((6, 8, 1, 1), {"groups": 2, "padding": 2}),
    ],
)
def test_geometries(device, dtype, weight, options):
    x, weight = (
        integers(*shape, device=device, dtype=dtype) for shape in [(2, 16, 13, 18), weight]
    )
    result = vicino.conv2d(x, weight, **options)
    assert result.dtype == (torch.int32 if dtype == torch.int8 else dtype)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert_exact(result, exact(x, weight, **options))


@pytest.mark.parametrize(
    "activation", [None, "relu", "relu6", "leaky_relu", "hardswish", "silu", "gelu"]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 1e-3)])
def test_the_epilogue(device, activation, dtype, tolerance):
    torch.manual_seed(0)
    shapes = (2, 9, 10, 32), (16, 3, 3, 32), (2, 9, 10, 16)
    x, weight, residual = (
        torch.randn(s, dtype=dtype).to(device).permute(0, 3, 1, 2) for s in shapes
    )
    weight, bias = weight / 16, torch.randn(32, dtype=dtype).to(device)[::2]
    result = vicino.conv2d(x, weight, bias, padding=1, activation=activation, residual=residual)
    expected = exact(x, weight, bias, padding=1) + residual.cpu()
    expected = getattr(F, activation)(expected) if activation else expected
    torch.testing.assert_close(result.cpu().double(), expected, rtol=tolerance, atol=2e-5)


def test_float32_is_rounded_to_tf32_only_if_asked(device):
    x = torch.full((1, 32, 8, 8), 1 + 3 * 2.0**-12, device=device)
    weight = torch.eye(32, device=device)[..., None, None]
    for images in (x, x.contiguous(memory_format=torch.channels_last)):
        assert torch.equal(vicino.conv2d(images, weight), x)
        for config in best_of_each_loop(images, weight, tf32=True):
            rounds = device == "cuda" and config.loop in {"mma", "im2col", "halo"}
            result = vicino.conv2d(images, weight, tf32=True, config=config)
            # To the nearest, and not towards zero.
            assert (result == (1 + 2.0**-10 if rounds else x)).all(), config


@pytest.mark.parametrize("width", [1, 4, 8, 16])
def test_a_nan_stays_in_its_group(device, width):
    x, weight = integers(1, 64, 9, 9, device=device), integers(64, width, 3, 3, device=device)
    x[0, 21, 4, 4] = torch.nan
    options = {"groups": 64 // width, "padding": 1}
    expected = torch.zeros(x.shape, dtype=torch.bool)
    expected[0, 21 // width * width :][:width, 3:6, 3:6] = True
    for config in best_of_each_loop(x, weight, **options):
        result = vicino.conv2d(x, weight, **options, config=config)
        assert torch.equal(result.isnan().cpu(), expected), config


def test_other_layouts_give_the_same_values(device):
    x, weight = integers(2, 8, 7, 9, device=device), integers(16, 8, 3, 3, device=device)
    expected = exact(x, weight)
    stored_hwcf = weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1)
    result = vicino.conv2d(x.contiguous(), stored_hwcf)
    assert result.is_contiguous()
    assert_exact(result, expected)
    assert_exact(vicino.conv2d(x[1], weight.contiguous()), expected[1])
    assert_exact(vicino.conv2d(x[:1].expand(3, -1, -1, -1), weight), expected[[0, 0, 0]])
    assert vicino.conv2d(x[:0], weight).shape == (0, 16, 5, 7)
    residual = torch.ones(16, 1, 1, dtype=x.dtype, device=device).expand(2, 16, 5, 7)
    assert_exact(vicino.conv2d(x, weight, residual=residual), expected + 1)


def test_a_grey_image_keeps_the_layout_it_was_given(device):
    x, weight = integers(2, 7, 9, device=device)[:, None], integers(16, 1, 3, 3, device=device)
    for layout in (torch.contiguous_format, torch.channels_last):
        result = vicino.conv2d(torch.empty_like(x, memory_format=layout).copy_(x), weight)
        assert result.is_contiguous(memory_format=layout)
        assert_exact(result, exact(x, weight))


@pytest.mark.parametrize(
    ("x", "weight", "options"),
    [
        ((1, 8, 1, 1), (8, 8, 1, 1), {}),
        ((3, 16, 1, 1), (8, 16, 3, 3), {"padding": 1}),
        ((1, 16, 300, 1), (8, 16, 5, 1), {}),
        ((1, 16, 1, 300), (8, 16, 1, 5), {"stride": (5, 1)}),
        ((2, 16, 3, 4), (8, 16, 1, 1), {"padding": (120, 5)}),
        ((2, 16, 40, 37), (8, 16, 1, 1), {"stride": 8}),
        ((1, 16, 130, 128), (8, 16, 2, 2), {"dilation": 120, "stride": (8, 7)}),
        ((1, 16, 9, 9), (8, 16, 3, 3), {"dilation": 130, "padding": 130}),
        ((1, 3, 48, 48), (16, 3, 16, 16), {"stride": 16}),
        ((1, 8, 14, 15), (8, 8, 11, 11), {"padding": "same"}),
    ],
)
def test_extreme_geometries_on_every_loop(device, x, weight, options):
    x, weight = integers(*x, device=device), integers(*weight, device=device)
    for config in best_of_each_loop(x, weight, **options):
        assert_exact(
            vicino.conv2d(x, weight, **options, config=config), exact(x, weight, **options)
        )


def test_numpy():
    x, weight = integers(2, 8, 7, 9, dtype=torch.int8), integers(4, 8, 3, 3, dtype=torch.int8)
    bias = np.int32([100_000, 0, -5, 7])
    result = vicino.conv2d(x.numpy(), weight.numpy(), bias, activation="relu")
    expected = exact(x, weight, torch.from_numpy(bias)).relu().int().numpy()
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("stages", [1, 4])
def test_the_tile_that_a_peer_got_wrong(device, stages):
    config = ConvConfig(64, 64, 64, stages, 128)
    x, weight = integers(2, 64, 15, 17, device=device), integers(64, 64, 3, 3, device=device)
    assert_exact(vicino.conv2d(x, weight, config=config), exact(x, weight))
    x = torch.rand_like(x)
    identity = torch.eye(64, device=device, dtype=x.dtype)[..., None, None]
    assert torch.equal(vicino.conv2d(x, identity, config=config), x)


@pytest.mark.parametrize("channels", [3, 8])
def test_a_misaligned_call_after_an_aligned_one(device, channels):
    weight = torch.ones(5, channels, 3, 3, dtype=torch.float16, device=device)
    memory = torch.ones(16 * channels + 1, dtype=torch.float16, device=device)
    for start in (0, 1):
        x = memory[start : start + 16 * channels].view(1, 4, 4, channels).permute(0, 3, 1, 2)
        result = vicino.conv2d(x, weight, padding=1)
        assert (
            result[0, :, [0, 0, 1], [0, 1, 1]].tolist() == [[n * channels for n in (4, 6, 9)]] * 5
        )


def test_sums_are_not_rounded_on_the_way(device):
    x = torch.zeros(1, 1, 1, 192, dtype=torch.float16, device=device).permute(0, 3, 1, 2)
    x[0, ::64, 0, 0] = torch.tensor([2048.0, 1, 1])
    weight = torch.ones_like(x).repeat(8, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    for config in best_of_each_loop(x, weight):
        assert (vicino.conv2d(x, weight, config=config) == 2050).all(), config


@pytest.mark.parametrize("channels", [3, 4, 40])
def test_a_nan_reaches_only_the_windows_that_hold_it(device, channels):
    x, weight = (
        integers(1, channels, 20, 24, device=device),
        integers(32, channels, 3, 3, device=device),
    )
    x[0, 1, 8, 10] = float("nan")
    expected = exact(x, weight, stride=2, padding=1).relu()
    result = vicino.conv2d(x, weight, stride=2, padding=1, activation="relu")
    assert expected[0, 0].isnan().sum() == 1
    torch.testing.assert_close(result.cpu().double(), expected, rtol=0, atol=0, equal_nan=True)


def best_of_each_loop(x, weight, **options):
    """On Hopper's loops, of each number of blocks that share a tile."""
    configs = reversed(vicino.conv_configs(x, weight, **options))
    return {(c.loop, c.block_k if c.loop in {"im2col", "halo"} else 0): c for c in configs}.values()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [((128, 128, 64, 64), 3, 1), ((128, 3, 64, 64), 7, 2), ((1, 512, 20, 20), 3, 1)],
    ids=["classic", "stem", "batch 1"],
)
def test_fifty_runs_are_all_exact(shape, size, stride):
    x = integers(*shape, device="cuda")
    weight = integers(128, shape[1], size, size, device="cuda")
    options = {"padding": 1, "stride": stride}
    expected = F.conv2d(x.double(), weight.double(), **options).round().half()
    for config in best_of_each_loop(x, weight, **options):
        for _ in range(1 if config.loop == "direct" else 50):
            torch.empty_like(expected).fill_(777)  # the next output gets this memory
            assert torch.equal(vicino.conv2d(x, weight, **options, config=config), expected), config


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [8, 64])
def test_the_last_pixel_of_a_large_tensor(channels):
    """Over 2^31 elements, and over 65,535 tiles."""
    x = torch.ones(33, 1024, 1024, channels, dtype=torch.float16, device="cuda").permute(0, 3, 1, 2)
    x[-1, :, -3:, -3:] = integers(channels, 3, 3, device="cuda")
    weight = integers(64, channels, 3, 3, device="cuda")
    expected = exact(x[-1:, :, -3:, -3:], weight, padding=1)[..., 1:, 1:]
    for config in best_of_each_loop(x, weight, padding=1):
        assert_exact(vicino.conv2d(x, weight, padding=1, config=config)[-1:, :, -2:, -2:], expected)
    assert_exact(vicino.conv2d(x.contiguous(), weight, padding=1)[-1:, :, -2:, -2:], expected)


@pytest.mark.gpu
def test_a_chain_of_layers_in_a_graph():
    x = integers(2, 3, 40, 48, device="cuda")
    weights = [integers(*s, device="cuda") for s in [(16, 3, 3, 3), (16, 16, 1, 1), (8, 16, 1, 1)]]
    weights[2] = torch.eye(8, 32, device="cuda").half()[:, ::2, None, None]  # needs packing
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = x
        for weight in weights:
            result = vicino.conv2d(result, weight)
    expected = x.copy_(integers(*x.shape, device="cuda", seed=1))
    graph.replay()
    for weight in weights:
        expected = exact(expected, weight)
    assert_exact(result, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (2, 3), "padding": "same", "groups": 2, "bias": False},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect"},
    ],
)
def test_the_module_stands_in_for_torchs(device, options):
    torch.manual_seed(0)
    theirs = torch.nn.Conv2d(4, 6, **options).double()
    ours = vicino.nn.Conv2d(4, 6, **options, activation="silu").to(device)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, 9, 8, requires_grad=True)
    residual = torch.randn_like(theirs(x.double()), dtype=torch.float32, requires_grad=True)
    expected = F.silu(theirs(x.double()) + residual)
    with torch.backends.cudnn.flags(allow_tf32=False):
        result = ours(x.to(device), residual.to(device))
        gradients = torch.autograd.grad(result.square().sum(), [x, residual, *ours.parameters()])
    wanted = torch.autograd.grad(expected.square().sum(), [x, residual, *theirs.parameters()])
    with torch.no_grad():
        fused = ours(x.to(device), residual.to(device))
    for got, want in zip([result, fused, *gradients], [expected, expected, *wanted], strict=True):
        torch.testing.assert_close(got.cpu().double(), want.double(), rtol=1e-4, atol=1e-4)


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


INT8 = {"x": zeros(1, 4, 5, 5, dtype=np.int8), "weight": zeros(6, 4, 3, 3, dtype=np.int8)}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": zeros(1, 4, 5, 5, dtype=float)}, TypeError, "x is float64"),
        ({"weight": zeros(6, 4, 3, 3, dtype=np.float32)}, TypeError, "weight is float32, but x is"),
        ({"weight": torch.zeros(6, 4, 3, 3)}, TypeError, "weight is a torch tensor"),
        ({"x": zeros(5, 5)}, ValueError, r"x has shape \(5, 5\)"),
        ({"x": zeros(1, 4, 0, 5)}, ValueError, "x has shape"),
        ({"x": zeros(1, 4, 2, 5)}, ValueError, "x is 2 high with its padding, but weight covers 3"),
        ({"weight": zeros(6, 3, 3, 3)}, ValueError, "x has 4 channels and groups is 1"),
        ({"weight": zeros(6, 1, 3, 3), "groups": 4}, ValueError, "F a multiple of groups"),
        ({"bias": zeros(5)}, ValueError, r"bias has shape \(5,\); it must be \(6,\)"),
        ({"residual": zeros(1, 6, 5, 5)}, ValueError, r"residual .* it must be \(1, 6, 3, 3\)"),
        ({"stride": 0}, ValueError, "stride is 0"),
        ({"stride": (1, 1, 1)}, ValueError, "stride is .* one integer or two"),
        ({"stride": 1.5}, TypeError, "stride is of type float"),
        ({"padding": -1}, ValueError, "padding is -1"),
        ({"padding": 10**6}, ValueError, "the limits are"),
        ({"dilation": 10**30}, ValueError, "dilation is"),
        ({"padding": "same", "stride": 2}, ValueError, "'same' needs stride 1"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"config": (64, 64, 64, 2, 128)}, TypeError, "config is of type tuple"),
        ({"config": ConvConfig(64, 24, 64, 2, 128)}, ValueError, "power of two"),
        (INT8 | {"bias": zeros(6, dtype=np.int8)}, TypeError, "bias is int8; it must be int32"),
        (INT8 | {"activation": "gelu"}, ValueError, "only an int32 bias and ReLU"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        vicino.conv2d(**{"x": zeros(1, 4, 5, 5), "weight": zeros(6, 4, 3, 3)} | change)


def test_configurations_are_listed_without_a_gpu(monkeypatch):
    x, weight = integers(1, 64, 32, 32), integers(64, 64, 3, 3)
    deep = ConvConfig(256, 128, 64, 4, 256, "mma")
    assert deep in vicino.conv_configs(x, weight, arch="sm_90")
    assert deep not in vicino.conv_configs(x, weight, arch="sm_86")
    assert {pickle.loads(pickle.dumps(deep))} == {deep}
    released = b"cvicino._core\nConvConfig\n(I256\nI128\nI64\nI4\nI256\nVmma\ntR."
    assert pickle.loads(released) == deep
    with pytest.raises(ValueError, match="arch is sm_61"):
        vicino.conv_configs(x, weight, arch="sm_61")
    monkeypatch.setenv("VICINO_ARCH", "sm_75")
    with pytest.raises(ValueError, match="196608 bytes of shared memory; sm_75 allows 65536"):
        vicino.conv2d(x, weight, config=deep)
