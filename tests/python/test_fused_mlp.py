"""The layers' fused MLP, beside the same layers written out in float64."""

import copy
import random

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import vicino
from vicino.nn import FeaturePropagation, SetAbstraction


def random_layer(seed):
    torch.manual_seed(seed)
    draw = random.Random(seed).choice
    widths = [draw([1, 7, 16, 33, 70]) for _ in range(draw([2, 2, 3, 4]) - (seed % 8 == 1))]
    balls = (40, 0.3, draw([1, 5, 32, 200])) if seed % 7 < 6 else (None, None, None)
    layer = SetAbstraction(*balls, draw([0, 3, 20]), widths, normalize=seed < 8)
    for name, tensor in layer.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5 if name.endswith("var") else -1, 1)
    for norm in layer.scales[0].mlp[1::3]:
        norm.train((seed % 2 == 1 and draw([True, True, False])) or len(widths) == 1)
        norm.momentum = draw([0.1, None])
    return layer


def passes(layer, points, features, **options):
    """The result, all gradients and all buffers."""
    leaves = [t.clone().requires_grad_() for t in (points, features)]
    out = layer(leaves[0], leaves[1] if features.shape[-1] else None, **options)[1]
    leaves = leaves[: 1 + (features.shape[-1] > 0)]
    slopes = torch.linspace(-1, 2, out.numel()).view_as(out).to(out)
    gradients = torch.autograd.grad(out, [*leaves, *layer.parameters()], slopes)
    # Together, since a bias before a batch norm has a gradient of 0 only as its terms cancel.
    of_parameters = torch.cat([gradient.flatten() for gradient in gradients[len(leaves) :]])
    return [out, *gradients[: len(leaves)], of_parameters, *layer.buffers()]


def expect_near(results, expected, tolerance=2e-4):
    for result, wanted in zip(results, expected, strict=True):
        scale = max(float(wanted.detach().abs().max()), 1)
        assert_close(result.to(wanted), wanted, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("seed", range(16))
def test_values_gradients_and_statistics(device, fused_calls, seed):
    layer = random_layer(seed).to(device)
    exact = copy.deepcopy(layer).double()
    points, features = torch.rand(3, 500, 3).double(), torch.randn(3, 500, layer.in_channels)
    points[0, ::9] = features[0, ::9] = torch.nan
    points += 3000 * (seed % 3 == 0 and not layer.whole)
    points, features, lengths = points.to(device), features.to(device), [500, 25, 300]
    results = passes(layer, points, features, point_lengths=lengths)
    assert len(fused_calls) == 1
    expect_near(results, passes(exact, points, features.double(), point_lengths=lengths))
    assert len(fused_calls) == 1


@pytest.mark.parametrize("training", [True, False])
def test_feature_propagation(device, fused_calls, training):
    torch.manual_seed(0)
    layer = FeaturePropagation(75, [70, 20]).to(device).train(training)
    given = [torch.rand(2, n, c, device=device) for n, c in [(9, 3), (99, 3), (9, 70), (99, 5)]]
    given[1][1, ::4] = given[3][1, ::4] = given[3][0, 50:] = torch.nan

    def results(each, dtype):
        leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in given[2:]]
        out = each(*given[:2], *leaves, query_lengths=[50, 99])
        gradients = torch.autograd.grad(out.sin().sum(), [*leaves, *each.parameters()])
        return [out, *gradients, *each.buffers()]

    expected = results(copy.deepcopy(layer).double(), torch.float64)
    expect_near(results(layer, torch.float32), expected)
    assert len(fused_calls) == 1


@pytest.mark.parametrize(
    ("dtype", "scalar", "channels", "widths"),
    [
        (torch.float32, torch.float64, 70, [70, 20]),
        (torch.float16, torch.float32, 256, [128, 64]),
        (torch.bfloat16, torch.float32, 3, [9]),
    ],
)
@torch.no_grad()
def test_feature_propagation_interpolates_inside_its_mlp(
    device, monkeypatch, dtype, scalar, channels, widths
):
    torch.manual_seed(0)
    layer = FeaturePropagation(channels + 5, widths).to(device, dtype).eval()
    points, queries = (torch.rand(4, n, 3, device=device, dtype=scalar) for n in (9, 99))
    features, own = (torch.randn(4, *size).to(device, dtype) for size in [(9, channels), (99, 5)])
    queries[0, :9] = points[0]
    queries[1, ::4] = points[1, 0] = features[1, 0] = features[2, 2:] = features[3] = torch.nan
    given = points, queries, features, own
    calls = [
        (given, {"point_lengths": [9, 9, 2, 0], "query_lengths": [50, 99, 99, 70]}),
        (
            [tensor[:2].flatten(0, 1) for tensor in given],
            {"point_offsets": [0, 0, 7, 18], "query_offsets": [0, 5, 80, 198]},
        ),
        ((points[:, :0], queries, features[:, :0], own), {}),
    ]
    exact = copy.deepcopy(layer).double()
    expected = [exact(*t[:2], t[2].double(), t[3].double(), **batch) for t, batch in calls]
    monkeypatch.delattr(vicino._pointnet, "interpolate")
    tolerance = max(4 * torch.finfo(dtype).eps, 1e-5)
    for (tensors, batch), values in zip(calls, expected, strict=True):
        assert_close(layer(*tensors, **batch).double(), values, rtol=tolerance, atol=tolerance)


def test_statistics_are_accurate_far_from_zero(device):
    torch.manual_seed(0)
    layer = SetAbstraction(100, 0.3, 16, 1, [4, 4]).to(device)
    exact = copy.deepcopy(layer).double()
    points, features = torch.rand(2, 400, 3, device=device), torch.rand(2, 400, 1, device=device)
    for each, dtype in ((layer, torch.float32), (exact, torch.float64)):
        each.scales[0].mlp[1].momentum = 1
        each(points, (features + 1000).to(dtype))
    ours, theirs = (each.scales[0].mlp[1].running_var.double() for each in (layer, exact))
    assert_close(ours, theirs, rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_is_as_accurate_3_km_from_the_origin(device, dtype):
    torch.manual_seed(0)
    layer = SetAbstraction(50, 0.3, 16, 0, [32, 32]).to(device).eval()
    points = torch.randint(1024, (2, 300, 3), device=device) / 1024
    with torch.autocast(device, dtype), torch.no_grad():
        near, far = layer(points)[1], layer(points + 3000)[1]
    assert near.dtype == dtype
    assert torch.equal(near, far)
    assert_close(near.float(), layer(points)[1], rtol=0.02, atol=0.002)


def test_a_nan_feature_reaches_its_balls_alone(device):
    torch.manual_seed(0)
    layer = SetAbstraction(None, 0.2, 99, 1, [4, 4]).to(device).eval()
    points, features = torch.rand(200, 3, device=device), torch.rand(200, 1, device=device)
    features[77] = torch.nan
    holds_it = (vicino.ball_query(points, points, 0.2, 99)[0] == 77).any(1)
    assert torch.equal(layer(points, features)[1].isnan(), holds_it[:, None].expand(-1, 4))


@pytest.mark.parametrize("seed", [2, 3, 5, 13])
def test_second_derivatives(device, fused_calls, seed):
    layer, points = random_layer(seed).to(device), torch.rand(2, 150, 3, device=device)
    features = torch.randn(2, 150, layer.in_channels, device=device)

    def penalty_gradients(each, dtype):
        x = points.to(dtype).requires_grad_()
        out = each(x, features.to(dtype) if each.in_channels else None)[1]
        (slopes,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return torch.autograd.grad(slopes.square().sum(), list(each.parameters()))

    expected = penalty_gradients(copy.deepcopy(layer).double(), torch.float64)
    expect_near(penalty_gradients(layer, torch.float32), expected, 2e-3)
    assert len(fused_calls) == 1


def test_an_edited_weight_is_seen(device):
    layer = SetAbstraction(9, 0.5, 8, 0, [4, 4]).to(device).eval()
    points = torch.rand(50, 3, device=device)
    with torch.no_grad():
        layer(points)
        layer.scales[0].mlp[3].weight.data.zero_()
        layer.scales[0].mlp[4].bias.fill_(2)
        assert (layer(points)[1] == 2).all()


def test_a_compiled_layer_is_fused_and_keeps_its_statistics(device, fused_calls):
    torch.compiler.reset()
    layer = random_layer(3).to(device).train()
    twin = copy.deepcopy(layer)
    given = (torch.rand(2, 99, c, device=device) for c in (3, layer.in_channels))
    compiled = torch.compile(twin, fullgraph=True, backend="aot_eager")
    points, features = given
    expect_near(passes(compiled, points, features), passes(layer, points, features))
    assert len(fused_calls) == 2


def test_a_hook_on_the_whole_mlp_or_on_a_single_layer_takes_effect(device):
    points = torch.rand(50, 3, device=device)
    for widths, part in [([8, 8], lambda mlp: mlp), ([8], lambda mlp: mlp[2])]:
        layer = SetAbstraction(9, 0.5, 8, 0, widths).to(device).eval()
        plain = layer(points)[1]
        part(layer.scales[0].mlp).register_forward_hook(lambda _layer, _given, out: 2 * out)
        assert_close(layer(points)[1], 2 * plain)


def test_sync_batch_norm_is_written_out(device, fused_calls):
    layer = random_layer(3).to(device).train()
    synced = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(layer))
    given = [torch.rand(2, 99, c, device=device) for c in (3, layer.in_channels)]
    results = passes(synced, *given)
    assert not fused_calls
    expect_near(results, passes(layer, *given))


@pytest.mark.parametrize("number", [0, 1, 3, 5])
def test_a_hook_takes_effect(device, fused_calls, number):
    torch.manual_seed(0)
    layer = SetAbstraction(9, 0.5, 8, 2, [16, 16]).to(device).eval()
    doubled = copy.deepcopy(layer)
    doubled.scales[0].mlp[min(number, 4)].weight.data *= 2
    layer.scales[0].mlp[number].register_forward_hook(lambda _layer, _given, out: 2 * out)
    given = torch.rand(50, 3, device=device), torch.rand(50, 2, device=device)
    result = layer(*given)[1]
    assert not fused_calls
    assert_close(result, doubled(*given)[1])


def test_results_do_not_depend_on_the_threads():
    points, features = torch.rand(2, 2000, 3), torch.rand(2, 2000, 0)
    layer, threads, results = SetAbstraction(500, 0.2, 32, 0, [16, 16]), torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(passes(copy.deepcopy(layer), points, features))
    torch.set_num_threads(threads)
    assert_close(*results, rtol=0, atol=0)


def test_a_traced_training_pass_calls_the_hook_of_a_norm():
    layer, rows = vicino.nn.SetAbstraction(4, 0.5, 4, 0, [4]), []
    layer.scales[0].mlp[1].register_forward_hook(lambda _layer, _given, out: rows.append(len(out)))
    with FlopCounterMode(display=False):
        layer(torch.rand(1, 20, 3))
    assert rows == [16]
