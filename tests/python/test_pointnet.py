"""SetAbstraction and FeaturePropagation, beside their definitions."""

import copy

import pytest
import torch
from torch.testing import assert_close

import vicino
from vicino.nn import FeaturePropagation, SetAbstraction


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained(layer):
    """With BatchNorm far from the identity, negative gains included."""
    for name, tensor in layer.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5 if name.endswith("var") else -1, 1)
    return layer


def by_definition(scale, points, centres, features):
    indices, _ = vicino.ball_query(points, centres, scale.radius, scale.max_neighbors)
    indices = indices.where(indices >= 0, indices[..., :1]).long()
    clouds = torch.arange(len(points), device=points.device)[:, None, None]
    steps = (points[clouds, indices] - centres[:, :, None]) / scale.unit
    rows = torch.cat([steps.to(features.dtype), features[clouds, indices]], -1)
    return scale.mlp(rows.flatten(0, 2)).view(*indices.shape, -1).max(2).values


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("mlp", [[7], [7, 5]])
@pytest.mark.parametrize("channels", [0, 4])
def test_values_and_gradients(device, training, mlp, channels):
    layer = trained(SetAbstraction(20, [0.2, 0.4], [4, 90], channels, mlp, normalize=True))
    layer.to(device, torch.float64).train(training)
    points, features = (torch.rand(2, 200, c, device=device).double() for c in (3, channels))
    inputs = [points.requires_grad_(), *layer.parameters()]
    centres, result = layer(points, features if channels else None)
    assert torch.equal(centres, vicino.group(points, vicino.farthest_points(points, 20)))
    expected = torch.cat([by_definition(s, points, centres, features) for s in layer.scales], -1)
    assert result.shape[-1] == layer.out_channels
    assert_close(result, expected)
    gradients = [
        torch.autograd.grad(t.square().sum(), inputs, retain_graph=True) for t in (result, expected)
    ]
    assert_close(*gradients)


@pytest.mark.parametrize(("dtype", "shift"), [(torch.float32, 3000), (torch.float64, 5e6)])
def test_one_layer_is_accurate_far_from_the_origin_and_from_padding(device, dtype, shift):
    layer = trained(SetAbstraction(None, 0.3, 16, 4, [8], normalize=True)).to(device).eval()
    points = torch.rand(2, 300, 3, dtype=dtype, device=device) + shift
    points[:, 0], points[:, 100:] = 1e20, 0
    features = torch.rand(2, 300, 4, device=device)
    expected = by_definition(layer.scales[0], points, points, features)
    assert_close(layer(points, features)[1], expected, atol=1e-5, rtol=1e-5)


def test_positions_stay_exact_under_autocast(device):
    layer = trained(SetAbstraction(None, 0.3, 16, 4, [8])).to(device).eval()
    points, features = torch.rand(1, 900, 3, device=device), torch.rand(1, 900, 4, device=device)
    points[:, ::3] += 200
    with torch.autocast(device):
        result = layer(points, features)[1]
    assert result.dtype == torch.get_autocast_dtype(device)
    assert_close(result.float(), layer(points, features)[1], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("mlp", [[6], [6, 6]])
def test_padding_passes_through_a_network(device, mlp):
    layers = [SetAbstraction(16, 0.5, 64, 2, mlp), SetAbstraction(None, None, None, 6, [5])]
    down, whole = (trained(layer).to(device).eval() for layer in layers)
    points, features = torch.rand(3, 40, 3, device=device), torch.rand(3, 40, 2, device=device)
    features[1, 10:] = torch.nan
    centres, pooled = down(points, features, point_lengths=[40, 10, 0])
    assert centres[1, 10:].isnan().all()
    assert not pooled[1, 10:].any()
    result = whole(centres, pooled)[1]
    alone = [tensor[:10] for tensor in down(points[1, :10], features[1, :10])]
    assert_close(result[1], whole(*alone)[1])
    assert not result[2].any()
    result.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in down.parameters())


def as_it_runs(layer, way):
    """A compiled layer cannot wait to learn which rows are padding, and masks them instead."""
    torch.compiler.reset()
    return torch.compile(layer, fullgraph=True, backend="aot_eager") if way == "compiled" else layer


def expect_same_training(padded, bare, padded_result, bare_result):
    assert_close(padded_result, bare_result)
    for result in (padded_result, bare_result):
        result.sin().sum().backward()
    assert_close(padded.state_dict(), bare.state_dict())
    assert_close(*([weight.grad for weight in layer.parameters()] for layer in (padded, bare)))


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("settings", [(None, 0.5, 4), (16, 0.5, 4), (None, None, None)])
def test_padding_reaches_no_statistic_of_set_abstraction(device, way, settings):
    padded = trained(SetAbstraction(*settings, 2, [6, 5])).to(device, torch.float64)
    bare = copy.deepcopy(padded)
    bare.samples = bare.samples and 10
    points, features = (torch.rand(2, 30, c, device=device).double() + 9 for c in (3, 2))
    features[:, 10:] = torch.nan
    result = as_it_runs(padded, way)(points, features, point_lengths=[10, 10])[1]
    assert not result[:, 10:].any()
    expect_same_training(padded, bare, result[:, :10], bare(points[:, :10], features[:, :10])[1])


@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_padding_reaches_no_statistic_of_feature_propagation(device, way):
    padded = trained(FeaturePropagation(6, [5, 3])).to(device, torch.float64)
    padded.mlp[1].momentum = None
    bare = copy.deepcopy(padded)
    points, queries, features, own = (
        torch.rand(2, n, c, device=device).double() for n, c in [(9, 3), (30, 3), (9, 4), (30, 2)]
    )
    queries[1, 20:] = own[:, 20:] = torch.nan
    result = as_it_runs(padded, way)(points, queries, features, own, query_lengths=[20, 30])
    assert not result[:, 20:].any()
    expected = bare(points, queries[:, :20], features, own[:, :20])
    expect_same_training(padded, bare, result[:, :20], expected)


@pytest.mark.gpu
def test_a_captured_training_pass_masks_its_padding():
    layer = trained(SetAbstraction(16, 0.5, 4, 0, [6, 5])).cuda()
    points, graph = torch.rand(2, 30, 3, device="cuda"), torch.cuda.CUDAGraph()
    layer(points)
    with torch.cuda.graph(graph):
        result = layer(points)[1]
    points[1, 10:] = torch.nan
    graph.replay()
    assert_close(result, layer(points)[1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("lengths", [[5], 5, [5, 5, 10], [5, 5, -1], [[5, 5, 5]]])
def test_lengths_are_checked(lengths):
    with pytest.raises(ValueError, match="point_lengths"):
        SetAbstraction(4, 1, 4, 0, [8])(torch.rand(3, 9, 3), point_lengths=lengths)


def test_feature_propagation(device):
    layer = FeaturePropagation(6, [5, 3]).to(device)
    points, queries, features, own = (
        torch.rand(2, n, c, device=device) for n, c in [(9, 3), (30, 3), (9, 4), (30, 2)]
    )
    rows = torch.cat([vicino.interpolate(points, queries, features), own], -1)
    assert_close(
        layer(points, queries, features, own), layer.mlp(rows.flatten(0, 1)).view(2, 30, 3)
    )
    with pytest.raises(ValueError, match="in_channels, 6"):
        layer(points, queries, features)


@pytest.mark.parametrize("training", [True, False])
def test_the_layers_compile_whole(device, training):
    down, up = SetAbstraction(10, 0.4, 96, 2, [6]), FeaturePropagation(6, [4])
    torch.nn.ModuleList([down, up]).to(device).train(training)

    def network(points, features):
        centres, pooled = down(points, features)
        return up(centres, points, pooled)

    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend="aot_eager")
    inputs = torch.rand(2, 600, 3, device=device), torch.rand(2, 600, 2, device=device)
    assert_close(compiled(*inputs), network(*inputs))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((8, [0.1, 0.2], [4], 0, [8]), "2 radii, 1 max_neighbors"),
        ((8, -1, 4, 0, [8]), "radius is -1"),
        ((8, 1, 4, 0, []), "mlp has the widths"),
        ((8, None, None, 0, [8]), "radius is None"),
        ((8, 1, 4, 2, [8]), "with in_channels last"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        SetAbstraction(*arguments)(torch.rand(1, 9, 3))
