"""The MinkowskiEngine adapter's layers, against that package's rules in plain Python."""

import copy
import pickle
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from minkowski import ME, assert_same_function, cloud, floored, joins, moved, offsets, sites_of
from vicino.compat.MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_taps_come_in_the_order_of_minkowski_engines_own_test():
    """Its test_even3 has these cells for the kernel (3, 2, 2) at (1, -1, 3)."""
    cells = [(x, y, z) for z in (3, 4) for y in (-1, 0) for x in (0, 1, 2)]
    assert [moved((0, 1, -1, 3), step)[1:] for step in offsets((3, 2, 2), *[[1] * 3] * 2)] == cells
    x = ME.SparseTensor(torch.eye(12), torch.tensor([[0, *cell] for cell in cells]))
    layer = ME.MinkowskiConvolution(12, 1, (3, 2, 2), dimension=3)
    layer.load_state_dict({"kernel": torch.diag(2.0 ** torch.arange(12))[..., None]})
    assert layer(x).F[1].item() == 2**12 - 1  # each tap has met the one row that it weights


def random_case(seed, device):
    """The input is the user's own, with cells off its stride or not, or else a layer's result."""
    torch.manual_seed(seed)
    draw = random.Random(seed).choices
    kernel, step, dilation = draw([1, 2, 3, 4, 5], k=3), draw([1, 2, 2, 3], k=3), draw([1, 2], k=3)
    if seed % 4 == 0:
        kernel, step = [*draw([1, 3, 5], k=2), 3], [1, 1, 1]
    if seed % 8 == 1:
        kernel = step = [2, 3, 2]
    stride = [one * other for one, other in zip(step, draw([1, 2], k=3), strict=True)]
    x = cloud(device, 0 if seed == 5 else 60, stride if seed % 3 == 0 else (1, 1, 1))
    if seed % 3 == 1:
        x = ME.SparseTensor(x.F, x.C, stride)
    elif seed % 3 == 2:
        x = ME.MinkowskiSumPooling(stride, stride, dimension=3)(x)
    return x, kernel, step, dilation


def outputs_and_joins(x, kernel, step, dilation, out, kind):
    """Checks the sites of `out`, and returns (taps, its rows, the rows of x)."""
    inputs, outputs = sites_of(x), sites_of(out)
    pairs = list(zip(x.tensor_stride, step, strict=True))
    is_transposed = kind in {"known", "generated"}
    stride = [one // other if is_transposed else one * other for one, other in pairs]
    steps = offsets(kernel, dilation, stride if is_transposed else x.tensor_stride)
    reached = {moved(site, offset) for site in inputs for offset in steps}
    expected = {
        "floored": {floored(site, stride) for site in inputs} if max(step) > 1 else set(inputs),
        "expanded": {site for site in reached if floored(site, stride) == site},
        "generated": reached,
        "known": set(outputs),
    }[kind]
    assert out.tensor_stride == stride
    assert sorted(outputs) == sorted(expected)
    table = joins(outputs, inputs, steps).mT if is_transposed else joins(inputs, outputs, steps)
    return table.to(x.device)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["floored", "expanded", "generated", "known"])
def test_convolutions(device, seed, kind):
    x, *window = random_case(seed, device)
    layer = {
        "generated": ME.MinkowskiGenerativeConvolutionTranspose,
        "known": ME.MinkowskiConvolutionTranspose,
    }.get(kind, ME.MinkowskiConvolution)
    options = {"expand_coordinates": True} if kind == "expanded" else {}
    layer = layer(3, 4, *window, bias=True, dimension=3, **options).to(device)
    if kind == "known":
        skip, x = x, ME.MinkowskiConvolution(3, 3, 2, window[1], dimension=3).to(device)(x)
    out = layer(x)
    assert kind != "known" or out.coordinate_map_key == skip.coordinate_map_key
    table = outputs_and_joins(x, *window, out, kind)
    expected = (table @ x.F @ layer.kernel).sum(0) + layer.bias
    assert_same_function(out.F, expected, [x.F, layer.kernel, layer.bias])


def test_a_strided_layer_is_dense_convolution(device):
    grid = torch.randn(2, 3, 6, 4, 8, device=device)
    layer = ME.MinkowskiConvolution(3, 5, (3, 2, 5), 2, dimension=3).to(device)
    weight = layer.kernel.view(5, 2, 3, 3, 5).permute(4, 3, 2, 1, 0)
    expected = nn.functional.conv3d(grid.double(), weight.double(), stride=2, padding=(1, 0, 2))
    assert_close(layer(ME.to_sparse_all(grid)).dense()[0], expected.float())


@pytest.mark.parametrize("seed", range(12))
def test_pooling_and_channelwise_convolution(device, seed):
    x, kernel, step, dilation = random_case(seed, device)
    window = kernel, step, dilation
    layer = ME.MinkowskiChannelwiseConvolution(3, *window, bias=True, dimension=3).to(device)
    out = layer(x)
    table = outputs_and_joins(x, *window, out, "floored")
    expected = (table @ x.F * layer.kernel[:, None]).sum(0) + layer.bias
    assert_same_function(out.F, expected, [x.F, layer.kernel])

    table = table.sum(0)
    if kernel == step:  # then a window is the coarse cell, whatever the parity and the dilation
        parents = [floored(site, out.tensor_stride) for site in sites_of(x)]
        table = table.new_tensor([[one == site for one in parents] for site in sites_of(out)])
    counts = table.sum(1, keepdim=True)
    candidates = nn.functional.pad(x.F + table[..., None].log(), (0, 0, 0, 1), value=-1e9)
    for kind, expected in {
        ME.MinkowskiSumPooling: table @ x.F,
        ME.MinkowskiAvgPooling: table @ x.F / counts.clamp(min=1),
        ME.MinkowskiMaxPooling: candidates.amax(1) * (counts > 0),
    }.items():
        pooled = kind(*window, dimension=3)(x)
        assert pooled.coordinate_map_key == out.coordinate_map_key
        assert_same_function(pooled.F, expected, [x.F])
    back = ME.MinkowskiPoolingTranspose(*window, dimension=3)(pooled)
    assert back.coordinate_map_key == x.coordinate_map_key
    assert_same_function(back.F, table.T @ pooled.F, [pooled.F])


def test_layers_lead_to_given_coordinates(device):
    x = cloud(device)
    other = cloud(device, coordinate_manager=x.coordinate_manager)
    layer = ME.MinkowskiConvolution(3, 2, 3, dimension=3).to(device)
    table = joins(sites_of(x), sites_of(other), offsets(*[[side] * 3 for side in (3, 1, 1)]))
    for target in (other, other.coordinate_map_key, other.C):
        out = layer(x, target)
        assert sites_of(out) == sites_of(other)
        assert_close(out.F, (table.to(device) @ x.F @ layer.kernel).sum(0))
    found = x.coordinate_manager.kernel_map(x.coordinate_map_key, other.coordinate_map_key)
    assert {tap: pairs.T.tolist() for tap, pairs in found.items()} == {
        tap: one.nonzero().flip(1).tolist() for tap, one in enumerate(table) if one.any()
    }


def test_a_transposed_layer_generates_only_where_no_set_has_its_stride(device):
    x = cloud(device, stride=(4, 4, 4))
    layer = ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3).to(device)
    children = layer(x)
    assert len(children) == 8 * len(x)
    pruned = ME.MinkowskiPruning()(x, x.F[:, 0] > 0)
    assert layer(pruned).coordinate_map_key == children.coordinate_map_key
    with pytest.raises(ValueError, match=r"tensor stride is \[1, 1, 1\]"):
        layer(layer(children))


def test_a_network_builds_each_map_once_and_in_cells_of_its_own_stride(device):
    """So it runs the kernels of the same network on the spconv adapter."""
    x = cloud(device)
    same, down = (ME.MinkowskiConvolution(3, 3, *one, dimension=3) for one in ((3, 1), (2, 2)))
    up = ME.MinkowskiConvolutionTranspose(3, 3, 2, 2, dimension=3)
    nn.Sequential(same, down, same, down, same, up, same, up, same).to(device)(x)
    windows = [
        (one._submanifold, *(one._recipe[2][name][0] for name in ("kernel", "stride", "dilation")))
        for one in x.coordinate_manager._maps.values()
    ]
    assert windows == [(True, 3, 1, 1), (False, 2, 2, 1)] * 2 + [(True, 3, 1, 1)]


def test_global_pooling_broadcasting_and_instance_norm(device):
    x = cloud(device)
    clouds = [x.F[x.C[:, 0] == number] for number in (0, 2)]
    for kind, reduce in {"Sum": torch.sum, "Avg": torch.mean, "Max": torch.amax}.items():
        pooled = getattr(ME, f"MinkowskiGlobal{kind}Pooling")()(x)
        assert pooled.C.tolist() == [[0, 0, 0, 0], [2, 0, 0, 0]]
        assert_same_function(pooled.F, torch.stack([reduce(one, 0) for one in clouds]), [x.F])
    other = cloud(device, coordinate_manager=x.coordinate_manager)
    assert ME.cat(pooled, ME.MinkowskiGlobalPooling()(other)).shape == (2, 6)
    pooled = ME.MinkowskiConvolution(3, 3, 1, dimension=3).to(device)(pooled)
    spread = pooled.F[x.C[:, 0] // 2]
    for kind, expected in {
        "": spread,
        "Addition": x.F + spread,
        "Multiplication": x.F * spread,
        "Concatenation": torch.cat([x.F, spread], 1),
    }.items():
        out = getattr(ME, f"MinkowskiBroadcast{kind}")()(x, pooled)
        assert_same_function(out.F, expected, [x.F])

    norm = ME.MinkowskiInstanceNorm(3).to(device)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    tiny = ME.MinkowskiFunctional.linear(x, 1e-4 * torch.eye(3, device=device))  # so eps shows
    parts = [one * 1e-4 - (one * 1e-4).mean(0) for one in clouds]
    expected = torch.cat([one * (one.square().mean(0) + 1e-8).rsqrt() for one in parts])
    values = torch.cat(norm(tiny).decomposed_features)
    assert_same_function(values, expected * norm.weight + norm.bias, [x.F, *norm.parameters()])


def test_state_dicts_have_minkowski_engines_keys_and_shapes():
    shortcut = ME.MinkowskiConvolution(4, 8, 1, 2, bias=True, dimension=3)
    model = nn.ModuleDict(
        {
            "block": Bottleneck(4, 2, 2, downsample=shortcut, dimension=3),
            "up": ME.MinkowskiConvolutionTranspose(8, 5, 2, 2, dimension=3),
            "norm": ME.MinkowskiInstanceNorm(5),
            "slope": ME.MinkowskiPReLU(),
            "head": ME.MinkowskiLinear(5, 7),
        }
    )
    state = model.state_dict()
    assert {name: tuple(one.shape) for name, one in state.items() if ".bn." not in name} == {
        **{"block.conv1.kernel": (4, 2), "block.conv2.kernel": (27, 2, 2)},
        **{"block.conv3.kernel": (2, 8), "up.kernel": (8, 8, 5)},
        **{"block.downsample.kernel": (1, 4, 8), "block.downsample.bias": (1, 8)},
        **{"norm.weight": (1, 5), "norm.bias": (1, 5), "slope.module.weight": (1,)},
        **{"head.linear.weight": (7, 5), "head.linear.bias": (7,)},
    }
    assert state["block.norm3.bn.running_var"].shape == (8,)
    assert all(one.is_contiguous() for one in state.values())
    assert not isinstance(model["up"], ME.MinkowskiConvolution)  # initializers ask
    assert model["block"].conv2.kernel_generator.kernel_stride == [2, 2, 2]

    model = nn.Sequential(*model.values())
    x = cloud("cpu", channels=4)
    synced = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model.eval()))
    assert isinstance(synced[0].norm1.bn, nn.SyncBatchNorm)
    for other in (synced, pickle.loads(pickle.dumps(model))):
        assert_close(other(x).F, model(x).F)


@pytest.mark.parametrize("rows", [60, 0])
@pytest.mark.parametrize("kind", [BasicBlock, Bottleneck])
def test_a_fused_block_is_the_one_that_hooks_see(device, kind, rows):
    x, calls = cloud(device, rows), []
    shortcut = ME.MinkowskiConvolution(3, 2 * kind.expansion, 1, 2, dimension=3)
    fused = kind(3, 2, 2, downsample=shortcut, dimension=3).to(device)
    watched = copy.deepcopy(fused)
    for layer in watched.modules():
        layer.register_forward_hook(lambda layer, *_: calls.append(layer))
    results = []
    for block in (fused, watched):
        out = block(x).F
        gradients = torch.autograd.grad(out.sin().sum(), [x.F, *block.parameters()])
        statistics = [one for one in block.buffers() if one.is_floating_point()]
        results.append([out, gradients, statistics])
    assert_close(*results, rtol=1e-3, atol=1e-3)
    assert set(calls) == set(watched.modules())


def test_a_basic_block_under_autocast(device):
    x, block = cloud(device), BasicBlock(3, 3, dilation=2, dimension=3).to(device)
    hidden = block.norm1(block.conv1(x))
    expected = (block.norm2(block.conv2(ME.MinkowskiFunctional.relu(hidden))).F + x.F).relu()
    assert_same_function(block(x).F, expected, [x.F, *block.parameters()])
    with torch.autocast(device, torch.bfloat16):
        assert block.conv1(x).dtype == torch.bfloat16
        assert_close(block(x).F.float(), expected, rtol=0.05, atol=0.05)


def test_what_is_missing_is_named():
    cross = {"region_type": ME.RegionType(1), "dimension": 3}
    for make, text in [
        (lambda: ME.MinkowskiConvolution(1, 1, 3, dimension=4), "dimension is 4"),
        (lambda: ME.MinkowskiMaxPooling(2, 2, dimension=2), "dimension is 2"),
        (lambda: ME.SparseTensor(torch.ones(1, 1), torch.ones(1, 3)), "coordinates is 2"),
        (lambda: ME.KernelGenerator(3, **cross), "HYPER_CROSS"),
        (lambda: ME.KernelGenerator(3, region_offsets=torch.ones(2, 3), dimension=3), "custom"),
        (lambda: cloud("cpu").sparse(), r"SparseTensor.sparse\(\)"),
    ]:
        with pytest.raises(NotImplementedError, match=text):
            make()
    with pytest.raises(ValueError, match="kernel_size is -1"):
        ME.MinkowskiConvolution(1, 1, dimension=3)
    layer = ME.MinkowskiConvolution(2, 1, 3, dimension=3)
    with pytest.raises(ValueError, match="input has 3 channels; this layer takes 2"):
        layer(cloud("cpu"))
    with pytest.raises(TypeError, match="input is of type Tensor; it must be a SparseTensor"):
        layer(torch.ones(3, 2))
