"""conv_transpose2d, and the gradients that it and conv2d give each other, against float64."""

import random

import numpy as np
import pytest
import torch
from torch.nn import functional

import vicino
from test_conv import assert_exact, integers

TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.int8]


def random_layer(seed, device, dtype, transposed):
    draw = random.Random(seed).choice
    groups = draw([1, 1, 1, 2, 8])
    channels, filters = draw([(1, 1), (4, 4), (3, 8), (8, 5), (16, 24)])
    size, stride, dilation = ([draw(of) for _ in "yx"] for of in ([1, 2, 3, 4], [1, 2, 3], [1, 2]))
    options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": draw([0, 1, 2])}
    if transposed:
        options["output_padding"] = [
            draw(range(max(pair))) for pair in zip(stride, dilation, strict=True)
        ]
    if seed % 4 == 0:
        options = {"stride": size, "groups": groups}
    sides = (groups * channels, filters) if transposed else (groups * filters, channels)
    shapes = (2, groups * channels, 7, 9), (*sides, *size), (groups * filters,)
    x, weight, bias = (integers(*shape, device=device, dtype=dtype, seed=seed) for shape in shapes)
    x, weight = (draw([tensor, tensor, tensor.contiguous()]) for tensor in (x, weight))
    return [x, weight, bias.int() if dtype == torch.int8 else bias], options


def wide(tensors):
    return [tensor.detach().cpu().double().contiguous().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("seed", range(30))
def test_values(device, seed):
    tensors, options = random_layer(seed, device, TYPES[seed // 4 % 4], True)
    expected = functional.conv_transpose2d(*wide(tensors), **options).detach()
    assert_exact(vicino.conv_transpose2d(*tensors, **options), expected)
    if tensors[0].is_floating_point():
        residual = integers(*expected.shape, device=device, dtype=tensors[0].dtype)
        epilogue = {"activation": "leaky_relu", "negative_slope": 0.5, "residual": residual}
        result = vicino.conv_transpose2d(*tensors, **options, **epilogue, tf32=True)
        assert_exact(result, functional.leaky_relu(expected + residual.cpu(), 0.5))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("seed", range(12))
def test_gradients(device, seed, name):
    tensors, options = random_layer(seed, device, TYPES[seed % 2 * 2], name != "conv2d")
    results = []
    for library, given in (
        (vicino, [t.requires_grad_() for t in tensors]),
        (functional, wide(tensors)),
    ):
        out = getattr(library, name)(*given, **options)
        results.append(torch.autograd.grad(out, given, integers(*out.shape).to(out)))
    assert_exact(results[0][0], results[1][0])
    torch.testing.assert_close(
        *results, rtol=1e-3, atol=1e-3, check_dtype=False, check_device=False
    )


def test_an_input_gradient_needs_no_kernel_of_torchs(device):
    x = integers(1, 8, 6, 6, device=device).requires_grad_()
    out = vicino.conv2d(x, integers(8, 8, 3, 3, device=device), stride=2)
    with torch.profiler.profile() as profile:
        out.sum().backward()
    assert x.grad.any()
    assert not any("aten::conv" in event.name for event in profile.events())


def test_a_nan_reaches_only_its_own_window(device):
    x, weight = (
        torch.ones(*shape, device=device).half() for shape in [(1, 16, 4, 4), (16, 4, 3, 3)]
    )
    x[0, 5, 1, 2] = torch.nan
    expected = torch.zeros(1, 16, 9, 9, dtype=torch.bool)
    expected[0, 4:8, 2:5, 4:7] = True
    x = x.contiguous(memory_format=torch.channels_last)
    assert torch.equal(
        vicino.conv_transpose2d(x, weight, stride=2, groups=4).isnan().cpu(), expected
    )


def test_numpy_without_a_batch_axis_or_without_images():
    x, weight = np.ones((1, 2, 2), np.float32), np.ones((1, 1, 2, 2), np.float32)
    assert vicino.conv_transpose2d(x, weight).tolist() == [[[1, 2, 1], [2, 4, 2], [1, 2, 1]]]
    assert vicino.conv_transpose2d(x[None][:0], weight, stride=3).shape == (0, 1, 5, 5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"weight": np.zeros((6, 4, 3, 3), np.float32)}, ValueError, r"must be \(C, F / groups"),
        ({"groups": 3}, ValueError, "C a multiple of groups"),
        ({"output_padding": 1}, ValueError, "output_padding is 1"),
        ({"output_padding": None}, TypeError, "output_padding is of type NoneType"),
        ({"padding": 4}, ValueError, "leaves nothing of an output that is 7 high"),
        ({"padding": "same"}, ValueError, "padding is 'same'"),
        ({"stride": 65}, ValueError, "stride is 65"),
        ({"dilation": 10**6}, ValueError, "the limits are"),
        ({"bias": np.zeros(4, np.float32)}, ValueError, r"it must be \(6,\)"),
        ({"negative_slope": float("nan")}, ValueError, "negative_slope is nan"),
        ({"tf32": "yes"}, TypeError, "tf32 is of type str"),
    ],
)
def test_bad_arguments(change, error, message):
    x, weight = np.zeros((1, 4, 5, 5), np.float32), np.zeros((4, 6, 3, 3), np.float32)
    with pytest.raises(error, match=message):
        vicino.conv_transpose2d(**{"x": x, "weight": weight} | change)
