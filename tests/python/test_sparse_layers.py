"""`vicino.nn.SparseConv` and the spconv adapter's fusion, against separate layers in float64."""

import copy
import gc
import pickle
import random
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import vicino
from vicino import _sparse_block
from vicino.compat.spconv import pytorch as sp
from vicino.nn import SparseConv, SparseTensor

ACTIVATIONS = [None, "relu", "silu", "gelu", "relu6", "leaky_relu", "hardswish"]


def scene(rows, channels, device="cpu", padding=0):
    cells = torch.randperm(2 * 9**3)[:rows]
    sites = torch.stack(torch.unravel_index(cells, (2, 9, 9, 9)), 1).int()
    sites[torch.randperm(rows)[:padding]] = -1
    return torch.randn(rows, channels).to(device).requires_grad_(), sites.to(device)


def randomized(model):
    for norm in model.modules():
        for name, values in [*norm.named_parameters(recurse=False), *norm.named_buffers()]:
            if isinstance(norm, nn.BatchNorm1d) and values.is_floating_point():
                nn.init.uniform_(values, 0.5 if name == "running_var" else -1, 1.5)
    return model


def by_hand(layer, features, map, residual=None):
    """On the CPU, with a table of rows for the convolution, and torch's own norm on the sites."""
    table = map._pairs(layer.inverse)["written"].long().T
    gathered = functional.pad(features, (0, 0, 0, 1))[table.clamp(min=-1)]
    kept = (table[:, 0] != -2).nonzero()[:, 0]
    x = functional.linear(gathered.flatten(1), layer.weight.flatten(1), layer.bias)[kept]
    x = x if layer.norm is None else layer.norm(x)
    x = x if residual is None else x + residual[kept]
    if layer.activation is not None:
        x = getattr(functional, layer.activation)(x)
    return x.new_zeros(len(table), x.shape[1]).index_copy(0, kept, x)


class Network(nn.Module):
    def __init__(self, seed, channels):
        super().__init__()
        draw = random.Random(seed)

        def layer(inputs, outputs, kernel, **window):
            settings = {"momentum": draw.choice([0.1, None]), "affine": draw.random() < 0.8}
            norm = nn.BatchNorm1d(outputs, track_running_stats=draw.random() < 0.8, **settings)
            return SparseConv(
                inputs,
                outputs,
                kernel,
                norm=draw.random() < 0.8 and norm.train(draw.random() < 0.8),
                activation=draw.choice(ACTIVATIONS),
                bias=draw.random() < 0.5,
                **window,
            )

        fine, coarse = draw.choice([5, 16, 40]), draw.choice([1, 8, 70])
        self.window = {"stride": 2, "padding": seed % 2, "capacity": draw.choice([None, 260])}
        self.stem = layer(channels, fine, 3, submanifold=True)
        self.down = layer(fine, coarse, 2 + seed % 2, **self.window)
        self.body = layer(coarse, coarse, (3, 1, 3), submanifold=True)
        self.up = layer(coarse, fine, 2 + seed % 2, inverse=True)
        randomized(self)

    def forward(self, features, sites):
        x = self.stem(SparseTensor(features, sites))
        y = self.down(x)
        return self.up(self.body(y, residual=y), residual=x).features

    def by_hand(self, features, sites):
        halve = vicino.SparseMap(sites, self.down.kernel, **self.window)
        x = by_hand(self.stem, features, vicino.SparseMap(sites, 3, submanifold=True))
        y = by_hand(self.down, x, halve)
        y = by_hand(self.body, y, vicino.SparseMap(halve.sites, (3, 1, 3), submanifold=True), y)
        return by_hand(self.up, y, halve, x)


def everything(model, run, features, *others, order=1):
    """The values, all gradients, and the buffers afterwards."""
    leaves = [features, *model.parameters()]
    out = run(features, *others)
    loss = (out * torch.arange(out.numel(), device=out.device).view_as(out).cos()).sum()
    found = torch.autograd.grad(loss, leaves, create_graph=order == 2)
    if order == 2:
        found = torch.autograd.grad(found[0].square().sum(), leaves, materialize_grads=True)
    return [one.detach().cpu().double() for one in (out, *found, *model.buffers())]


def assert_all_close(found, expected, share):
    # A bias before a norm has a gradient of zero, which rounding hides in the others' scale.
    floor = max(float(one.abs().max()) for one in expected if one.numel()) * 1e-2
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        scale = max(float(theirs.abs().max()) if theirs.numel() else 0, floor)
        assert_close(ours, theirs, rtol=0, atol=share * scale, msg=lambda m, n=number: f"{n}: {m}")


def in_float64(model, features, sites, **options):
    exact = copy.deepcopy(model).cpu().double()
    wide = features.detach().cpu().double().requires_grad_()
    return everything(exact, exact.by_hand, wide, sites.cpu(), **options)


@pytest.fixture
def calls(monkeypatch):
    """The names of the fused operators that ran."""
    names = []
    for name in ("sparse_block", "sparse_norm"):
        run = getattr(_sparse_block.eager, name)
        counted = lambda *a, name=name, run=run, **k: (names.append(name), run(*a, **k))[1]  # noqa: E731
        monkeypatch.setattr(_sparse_block.eager, name, counted)
    return names


@pytest.mark.parametrize("seed", range(16))
def test_random_networks_match_separate_layers(seed, device, calls):
    torch.manual_seed(seed)
    features, sites = scene([40, 700][seed // 2 % 2], 3, device, padding=seed % 3 * 7)
    model, order = Network(seed, 3).to(device), 1 + (seed % 4 == 1)
    expected = in_float64(model, features, sites, order=order)
    assert_all_close(everything(model, model, features, sites, order=order), expected, 2e-4)
    assert calls == ["sparse_block"] * 4
    with torch.no_grad():
        exact = copy.deepcopy(model.eval()).cpu().double()
        expected = exact.by_hand(features.cpu().double(), sites.cpu())
        assert_all_close([model(features, sites).cpu().double()], [expected], 1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("norm", [False, True])
def test_autocast_rounds_the_weights_inside_and_gives_float32_gradients(dtype, norm, device):
    torch.manual_seed(0)
    features, sites = scene(500, 12, device, padding=9)
    layer = SparseConv(12, 12, 3, submanifold=True, norm=norm, bias=True, activation="silu")
    layer, rounded = layer.to(device), copy.deepcopy(layer).to(device)
    for values in rounded.parameters(recurse=False):
        values.data = values.data.to(dtype)

    def results(model, autocast):
        def run(features):
            x = SparseTensor(features if autocast else features.to(dtype), sites)
            with torch.autocast(device, dtype, enabled=autocast):
                out = model(x, residual=x).features
            assert out.dtype == dtype
            return out

        return everything(model, run, features)

    found, expected = results(layer, True), results(rounded, False)
    assert torch.equal(found[0], expected[0])
    assert_all_close(found, expected, torch.finfo(dtype).eps)
    assert not torch.equal(found[2], found[2].to(dtype).double())


@pytest.mark.parametrize("rows", [50, 70_000])
def test_statistics_are_accurate_far_from_zero_and_skip_padding(rows, device):
    torch.manual_seed(0)
    x = torch.randn(rows, 3) + torch.tensor([0, 3e4, -1e5])
    sites = torch.zeros(rows, 4, dtype=torch.int32)
    sites[:3] = sites[rows // 2 : rows * 3 // 4] = -1
    kept = sites[:, 0] == 0
    x[~kept] = torch.nan
    norm = nn.BatchNorm1d(3, momentum=1.0).to(device)
    given = sp.SparseConvTensor(x.to(device), sites.to(device), [1] * 3, 1)
    out = sp.SparseSequential(norm)(given).features.cpu()
    assert_close(norm.running_var.cpu().double(), x[kept].double().var(0), rtol=2e-6, atol=0)
    assert_close(norm.running_mean.cpu(), x[kept].double().mean(0).float(), rtol=2e-7, atol=1e-7)
    assert_close(out[kept].std(0, correction=0), torch.ones(3))
    assert not out[~kept].any()


@pytest.mark.parametrize("rows", [0, 1])
def test_too_few_sites_move_no_running_statistic(rows, device):
    features, sites = scene(rows, 3, device)
    layer = SparseConv(3, 4, 3, submanifold=True, norm=True, activation="silu", device=device)
    layer(SparseTensor(features, sites)).features.sum().backward()
    assert not layer.weight.grad.any()
    assert not features.grad.any()
    assert layer.norm.bias.grad.tolist() == [0.5 * rows] * 4
    assert layer.norm.running_var.tolist() == [1] * 4


def test_every_run_and_number_of_threads_gives_the_same_bits(device):
    torch.manual_seed(0)
    (features, sites), model = scene(1400, 3, device), Network(4, 3).to(device)
    threads, runs = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            runs.append(everything(fresh := copy.deepcopy(model), fresh, features, sites))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *runs))


@pytest.mark.parametrize("form", ["hooked", "compiled"])
def test_the_written_out_form_agrees(form, device, calls):
    torch.manual_seed(0)
    (features, sites), model = scene(300, 3, device, padding=11), Network(7, 3).to(device)
    expected, seen, run = in_float64(model, features, sites), [], model
    if form == "hooked":
        model.stem.norm.register_forward_hook(lambda _layer, _x, out: seen.append(len(out)))
    else:
        run = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert_all_close(everything(model, run, features, sites), expected, 2e-4)
    assert (seen, len(calls)) == (([289], 3) if form == "hooked" else ([], 0))


def test_a_network_goes_through_optimize_and_export_whole(tmp_path):
    torch.manual_seed(0)
    layers = [SparseConv(3, 8, 3, submanifold=True, norm=True, activation="relu")]
    layers += [SparseConv(8, 8, 2, stride=2, norm=True), SparseConv(8, 4, 2, inverse=True)]

    class Model(nn.Sequential):
        def forward(self, features, sites):
            return super().forward(SparseTensor(features, sites)).features

    model = randomized(Model(*layers)).eval()
    example, later = ([one.detach() for one in scene(rows, 3, padding=5)] for rows in (200, 333))
    fast = vicino.optimize(model, *example)
    vicino.export(model, tmp_path / "model.vicino", *example)
    with torch.no_grad():
        assert_close(fast(*later), model(*later))
        assert_close(vicino.load(tmp_path / "model.vicino")(*later), model(*later))
    assert "100%" in str(fast)


def test_layers_share_maps_which_go_with_their_tensors():
    x = SparseTensor(*scene(50, 3), shape=9)
    main, shortcut = SparseConv(3, 4, 2, stride=2), SparseConv(3, 4, 2, stride=2)
    y = main(x, residual=shortcut(x))
    assert (y.shape, int(y.needed), y.dense(2).shape) == ((4,) * 3, len(y.sites), (2, 4, 4, 4, 4))
    ((map, _),) = x._level.maps.values()
    table, loss = weakref.ref(map._tables[0]), y.features.sum()
    gc.disable()
    try:
        loss.backward()
        del x, y, map
        assert table() is None
    finally:
        gc.enable()
    assert pickle.loads(pickle.dumps(main)).state_dict().keys() == {"weight", "bias"}


def test_a_layer_without_a_norm_has_a_bias():
    biases = [SparseConv(3, 4, 3, norm=norm).bias for norm in (False, None, True)]
    assert [bias is not None for bias in biases] == [True, True, False]


def test_mistakes_are_named():
    x = SparseTensor(*scene(50, 3))
    coarse = SparseConv(3, 3, 2, stride=2)(x)
    for message, call in {
        "features has 3 channels; this layer takes 4": lambda: SparseConv(4, 4, 1)(x),
        "no strided layer": lambda: SparseConv(3, 3, 2, inverse=True)(x),
        "that of the strided layer": lambda: SparseConv(3, 3, 3, inverse=True)(coarse),
        "give only a kernel": lambda: SparseConv(3, 3, 2, stride=2, inverse=True),
        "other sites": lambda: SparseConv(3, 3, 1, stride=2)(x, residual=coarse),
        "kernel": lambda: SparseConv(3, 3, 2, submanifold=True),
        "activation is 'tanh'": lambda: SparseConv(3, 3, 3, activation="tanh"),
        "norm's weight has shape": lambda: SparseConv(3, 3, 1, norm=nn.BatchNorm1d(4))(x),
        "no shape": lambda: x.dense(2),
        r"\(V, C\) and \(V, 4\)": lambda: SparseTensor(x.features, x.sites[:, :3]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.gpu
def test_a_training_step_with_capacities_is_one_cuda_graph():
    torch.manual_seed(0)
    model = Network(7, 3).cuda()
    model.down.capacity = 260
    twin, (features, sites) = copy.deepcopy(model), scene(300, 3, "cuda", padding=40)

    def step(network):
        network.zero_grad()
        network(features.detach(), sites).square().mean().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step(copy.deepcopy(model))
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(model)
    for padding in (0, 100):
        for static, new in zip((features, sites), scene(300, 3, "cuda", padding), strict=True):
            static.detach().copy_(new.detach())
        graph.replay()
        step(twin)
    assert_close(model.state_dict(), twin.state_dict())


# The spconv adapter


def backbone():
    torch.manual_seed(0)
    model = randomized(
        sp.SparseSequential(
            *(sp.SubMConv3d(3, 8, 3, indice_key="same"), nn.BatchNorm1d(8), nn.SiLU(inplace=True)),
            *(sp.SubMConv3d(8, 6, 1, bias=False), sp.SparseBatchNorm(6), sp.SparseReLU()),
            *(sp.SparseConv3d(6, 9, 3, 2, indice_key="down"), nn.BatchNorm1d(9, 1e-3, 0.01)),
            *(sp.SparseInverseConv3d(9, 4, 3, "down"), nn.BatchNorm1d(4), nn.GELU("tanh")),
            *(nn.BatchNorm1d(4), nn.LeakyReLU(0.3)),
        )
    )
    # After a gain near zero, the next norm would magnify the last bit of torch's own mean.
    gain = model[9].weight.data
    gain += gain.sign() / 2
    return model


def on_sites(model, sites):
    return lambda features: model(sp.SparseConvTensor(features, sites, [9] * 3, 2)).features


def separate(model):
    model = copy.deepcopy(model)
    for layer in model.modules():
        layer.register_forward_pre_hook(lambda *_: None)
    return model


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_sequential_fuses_with_the_same_results(training, repeats, device, calls):
    model = backbone().to(device).train(training)
    features, sites = scene(400, 3, device)
    sites[:30] = sites[30:60] if repeats else sites[:30]
    plain = separate(model)
    expected = everything(plain, on_sites(plain, sites), features)
    calls.clear()
    assert_all_close(everything(model, on_sites(model, sites), features), expected, 2e-4)
    # The layers that read repeated sites, or write them, take their gradients in parts.
    assert (calls.count("sparse_block"), len(calls)) == (0 if repeats else 3, 5)


class Block(sp.SparseModule):
    """It calls torch's norm itself, as OpenPCDet's and Pointcept's blocks do."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = sp.SubMConv3d(4, 4, 3, indice_key="block"), nn.BatchNorm1d(4)

    def forward(self, x):
        out = self.conv(x)
        return out.replace_feature(torch.relu(self.norm(out.features) + x.features))


def test_a_training_pass_compiles_as_one_graph(device, data_dependent_sizes):
    model = backbone()
    model.add(sp.SparseSequential(Block(), sp.SparseConv3d(4, 4, 2, 2), Block()))
    model[-1][2].conv.indice_key = None
    model, (features, sites) = model.to(device), scene(400, 3, device)
    twin = copy.deepcopy(model)
    compiled = torch.compile(on_sites(model, sites), backend="aot_eager", fullgraph=True)
    expected = everything(twin, on_sites(twin, sites), features)
    assert_all_close(everything(model, compiled, features), expected, 2e-4)


def in_two_processes(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    results = []
    for model in (backbone(), separate(backbone())):
        parallel = nn.parallel.DistributedDataParallel(model)
        torch.manual_seed(rank)
        for _ in range(2):
            features, sites = scene(200 + 50 * rank, 3)
            on_sites(parallel, sites)(features).cos().sum().backward()
        results.append([*(one.grad for one in model.parameters()), *model.buffers()])
    assert_all_close(*[[one.double() for one in result] for result in results], 2e-4)
    torch.distributed.destroy_process_group()


def test_distributed_training_matches_the_separate_layers(tmp_path):
    torch.multiprocessing.spawn(in_two_processes, (tmp_path,), nprocs=2)


def test_a_synchronized_norm_is_called_as_it_is(calls, monkeypatch):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(backbone(), Network(7, 3)))
    seen, forward = [], nn.SyncBatchNorm.forward
    monkeypatch.setattr(nn.SyncBatchNorm, "forward", lambda *a: (seen.append(1), forward(*a))[1])
    features, sites = scene(100, 3)
    on_sites(model[0], sites)(features)
    model[1](features, sites)
    assert len(seen) == sum(isinstance(one, nn.SyncBatchNorm) for one in model.modules()) > 5
    assert "sparse_norm" not in calls


def test_maps_from_inference_mode_serve_training(device):
    features, sites = scene(300, 8, device)
    model = nn.Sequential(
        SparseConv(8, 8, 3, submanifold=True, norm=True),
        SparseConv(8, 8, 3, stride=2, activation="relu"),
        SparseConv(8, 8, 3, inverse=True),
    ).to(device)
    used = SparseTensor(features, sites)
    with torch.inference_mode():
        model(used)
    inputs = [features, *model.parameters()]
    found, expected = (
        torch.autograd.grad(model(x).features.square().sum(), inputs)
        for x in (used, SparseTensor(features, sites))
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
