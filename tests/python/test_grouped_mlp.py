"""nn.grouped_mlp, beside other people's layers as they write them."""

import copy
import itertools
import os
import random

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from vicino.nn import grouped_mlp


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def has_tf32():
    return torch.cuda.get_device_capability()[0] >= 8 and os.environ.get("VICINO_ARCH") != "sm_75"


def gathered(values, indices):
    return values[torch.arange(len(values), device=values.device)[:, None, None], indices.long()]


def written_out(mlp, indices, features, points=None, queries=None, query_features=None):
    """Every query has a neighbour, and -1 stands for its first."""
    first = indices.gather(-1, (indices >= 0).int().argmax(-1, keepdim=True))
    indices = indices.where(indices >= 0, first)
    parts = [gathered(features, indices)]
    if points is not None:
        parts.insert(0, gathered(points, indices) - queries[:, :, None])
    if query_features is not None:
        parts.append(query_features[:, :, None].expand(*indices.shape, -1))
    return mlp(torch.cat(parts, -1).flatten(0, 2)).view(*indices.shape, -1).max(2).values


def with_gradients(function, mlp, inputs, slopes):
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
    out = function(mlp, **leaves)
    wanted = [*leaves.values(), *mlp.parameters()]
    return [out, *torch.autograd.grad(out, wanted, slopes.to(out.dtype)), *mlp.buffers()]


class Case:
    """Random sizes, with gaps anywhere in the lists. Every sixth is too wide for shared memory."""

    def __init__(self, seed, device):
        draw = random.Random(seed).choice
        queries, cap = draw([(1, 300), (70, 1), (50, 3), (21, 8), (19, 20), (9, 64)])
        shapes = {"features": (2, 60, draw([1, 8, 20, 64, 136]))}
        if draw([True, True, False]):
            shapes |= {"points": (2, 60, 3), "queries": (2, queries, 3)}
        if draw([True, False]):
            shapes["query_features"] = (2, queries, draw([3, 16, 70]))
        self.widths = [draw([5, 32, 64, 72, 128, 200]) for _ in range(draw([1, 2, 3, 3, 5]))]
        if seed % 6 == 5:
            self.widths = [900, 1000, 70]
        self.widths.insert(0, sum(shape[2] for name, shape in shapes.items() if name != "queries"))
        self.slopes = [draw([0, 0, 0.5, 1]) for _ in self.widths[1:]]
        self.shapes, self.device = shapes, device
        indices = torch.randint(60, (2, queries, cap), dtype=draw([torch.int32, torch.int64]))
        keeps = torch.rand(indices.shape) < torch.rand(2, queries, 1).square()
        self.indices = indices.where(keeps | (indices == indices.amax(2, True)), -1).to(device)

    def mlp(self):
        layers = []
        for (inputs, outputs), slope in zip(
            itertools.pairwise(self.widths), self.slopes, strict=True
        ):
            activation = {0: nn.ReLU(), 1: nn.Identity()}.get(slope, nn.LeakyReLU(slope))
            layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), activation]
        return nn.Sequential(*layers).to(self.device)

    def nearest_kink(self, mlp, inputs):
        """How far the exact values are from a ReLU's corner, or from another row's maximum."""
        exact, seen = copy.deepcopy(mlp).double(), []
        for norm in exact[1::3]:
            norm.register_forward_hook(lambda _, __, out: seen.append(out))
        written_out(exact, self.indices, **{name: t.double() for name, t in inputs.items()})
        last = seen[-1].view(*self.indices.shape, -1)
        gaps = last.amax(2, True) - last
        gaps = gaps.where(gaps > 1e-12, 1)  # a repeated row is no other row
        return min(values.abs().min().item() for values in (*seen, gaps))

    def results(self, mlp, inputs, slopes, dtype, operands=torch.float64):
        """Ours, and then those of the written-out form in float64, from operands of that type."""
        exact = copy.deepcopy(mlp).double()
        for layer in exact[::3]:
            layer.weight.data = layer.weight.data.to(operands).double()
            layer.register_forward_pre_hook(lambda _, x: x[0] + (x[0].to(operands) - x[0]).detach())
        wide = {name: tensor.double() for name, tensor in inputs.items()}
        expected = with_gradients(
            lambda m, **t: written_out(m, self.indices, **t), exact, wide, slopes
        )

        def ours(mlp, **tensors):
            with torch.autocast(self.device, dtype, enabled=dtype != torch.float32):
                return grouped_mlp(mlp, self.indices, **tensors)

        return with_gradients(ours, mlp, inputs, slopes), expected


@pytest.fixture
def precision(request):
    """The type of the products."""
    torch.set_float32_matmul_precision("high" if request.param == "tf32" else "highest")
    yield torch.float32 if request.param == "tf32" else getattr(torch, request.param)
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def deterministic(request):
    torch.use_deterministic_algorithms(getattr(request, "param", True))
    yield
    torch.use_deterministic_algorithms(False)


PRECISIONS = ["float16", "bfloat16", "float32", "tf32"]
CASES = [(seed, PRECISIONS[(seed + seed // 12) % 4]) for seed in range(24)]


@pytest.mark.parametrize(("seed", "precision"), CASES, indirect=["precision"])
def test_small_integers_are_exact(device, fused_calls, seed, precision):
    """Each filter has two weights, so that even bfloat16 holds every value and gradient."""
    case = Case(seed, device)
    case.slopes = [int(slope) for slope in case.slopes]
    mlp = case.mlp().eval().requires_grad_(False)
    for dense, norm in zip(mlp[::3], mlp[1::3], strict=True):
        columns = torch.randint(dense.in_features, (dense.out_features, 2), device=device)
        dense.weight.zero_().scatter_(1, columns, torch.randint_like(columns, 2) * 2.0 - 1)
        norm.weight.copy_(torch.randint_like(norm.weight, 2) * 4 - 2)
        for vector in (dense.bias, norm.bias, norm.running_mean):
            vector.random_(-1, 2)
        norm.eps = 3
    inputs = {
        name: torch.randint(-1, 2, shape).float().to(device) for name, shape in case.shapes.items()
    }
    if seed % 3 > 0:
        inputs |= {name: t.to(precision) for name, t in inputs.items() if "features" in name}
    slopes = torch.randint(-1, 2, (*case.indices.shape[:2], case.widths[-1]), device=device)
    ours, expected = case.results(mlp.requires_grad_(), inputs, slopes, precision)
    assert fused_calls
    assert ours[0].dtype == precision
    for result, wanted in zip(ours, expected, strict=True):
        assert torch.equal(result, wanted.to(result.dtype))
    with torch.no_grad(), torch.autocast(device, precision, enabled=precision != torch.float32):
        assert torch.equal(grouped_mlp(mlp, case.indices, **inputs), ours[0])


@pytest.mark.parametrize(("seed", "precision"), CASES, indirect=["precision"])
def test_batch_statistics(device, seed, precision):
    """Rounding moves a few maxima to other rows, so errors are measured over whole tensors."""
    case = Case(seed, device)
    mlp = case.mlp()
    for norm in mlp[1::3]:
        norm.weight.data.uniform_(0.5, 1.5).mul_(torch.randn_like(norm.weight).sign())
        norm.bias.data.normal_()
    inputs = {name: torch.randn(shape).to(device) for name, shape in case.shapes.items()}
    slopes = torch.randn(*case.indices.shape[:2], case.widths[-1]).to(device)
    # With one input channel, rounding the operands alone can move a result by ten steps.
    is_tf32 = device == "cuda" and torch.get_float32_matmul_precision() == "high"
    operands = torch.float16 if is_tf32 and has_tf32() else precision
    # In float32, a single value on the wrong side of a kink would exceed the bound.
    while operands == torch.float32 and case.nearest_kink(mlp, inputs) < 3e-7:
        inputs["features"].normal_()
    ours, expected = case.results(mlp, inputs, slopes, precision, operands)
    step = torch.finfo(operands).eps
    # The parameters go together, since a bias before a norm has no gradient.
    cuts = [0, *range(1, len(inputs) + 2), len(ours) - len(list(mlp.buffers())), len(ours)]
    for first, end in itertools.pairwise(cuts):
        got, wanted = (
            torch.cat([t.flatten() for t in each[first:end]]) for each in (ours, expected)
        )
        is_gradient = first > 0 and end < len(ours)
        allowed = 4 * step**0.5 if is_gradient else 4 * step + 1e-5
        assert (got - wanted).norm() <= allowed * wanted.norm()


@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_gives_the_same_bits(device):
    mlp = nn.Sequential(nn.Linear(11, 40), nn.BatchNorm1d(40), nn.ReLU(), nn.Linear(40, 9)).to(
        device
    )
    shapes = {"features": (1, 9, 8), "points": (1, 9, 3), "queries": (1, 300, 3)}
    inputs = {name: torch.randn(shape, device=device) for name, shape in shapes.items()}
    indices, slopes = torch.randint(9, (1, 300, 8)).to(device), torch.randn(1, 300, 9).to(device)

    def run(function, dtype):
        given = {name: tensor.to(dtype) for name, tensor in inputs.items()}
        own = copy.deepcopy(mlp).to(dtype)
        return with_gradients(lambda m, **t: function(m, indices, **t), own, given, slopes)

    first = run(grouped_mlp, torch.float32)
    assert_close(first, run(grouped_mlp, torch.float32), rtol=0, atol=0)
    assert_close(first, run(written_out, torch.float64), rtol=1e-3, atol=1e-3, check_dtype=False)


def test_second_derivatives_of_edge_conv(device):
    mlp = nn.Sequential(nn.Conv2d(4, 5, 1), nn.BatchNorm2d(5), nn.LeakyReLU(0.5)).to(device)
    x, direction = torch.randn(2, 2, 24, 2, device=device)
    indices = vicino.knn(x, x, 3)[0]

    def curvature(function, x):
        (slope,) = torch.autograd.grad(
            function(x.requires_grad_()).square().sum(), x, create_graph=True
        )
        return torch.autograd.grad((slope * direction).sum(), x)

    ours = curvature(
        lambda x: grouped_mlp(mlp, indices, x, query_features=x, relative=True), x.clone()
    )
    expected = curvature(lambda x: edge_conv(mlp.double(), x, indices), x.double())
    assert_close(ours, expected, rtol=1e-3, atol=1e-3, check_dtype=False)


def edge_conv(mlp, x, indices):
    centres = x[:, :, None].expand(*indices.shape, -1)
    edges = torch.cat([gathered(x, indices) - centres, centres], -1)
    return mlp(edges.permute(0, 3, 1, 2)).max(-1).values.mT


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("training", [True, False])
def test_edge_conv(device, fused_calls, training, hooked):
    layers = nn.Conv2d(24, 32, 1, bias=False), nn.BatchNorm2d(32), nn.LeakyReLU(0.2)
    mlp = nn.Sequential(*layers).to(device).train(training)
    exact = copy.deepcopy(mlp).double()
    if hooked:
        mlp[0].register_forward_hook(lambda *_: None)
    x, slopes = torch.randn(2, 12, 80, device=device).mT, torch.randn(2, 80, 32, device=device)
    indices = vicino.knn(x, x, 20)[0]
    with torch.backends.cudnn.flags(allow_tf32=False):
        ours = with_gradients(
            lambda m, x: grouped_mlp(m, indices, x, query_features=x, relative=True),
            mlp,
            {"x": x},
            slopes,
        )
    expected = with_gradients(
        lambda m, x: edge_conv(m, x, indices), exact, {"x": x.double()}, slopes
    )
    assert_close(ours, expected, rtol=1e-4, atol=1e-4, check_dtype=False)
    assert len(fused_calls) == (not hooked)


@pytest.mark.parametrize("channels", [16, 5])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_edge_conv_far_from_the_origin_is_as_accurate_as_written_out(
    device, fused_calls, dtype, autocast, channels
):
    torch.manual_seed(0)
    stored = torch.float32 if autocast else dtype
    mlp = nn.Sequential(nn.Conv2d(2 * channels, 32, 1, bias=False), nn.LeakyReLU(0.2)).to(
        device, stored
    )
    mlp[0].weight.data[:, channels:] = 0  # so that only the differences count
    x = (
        torch.randn(2, 80, channels, device=device) + (50 if stored != torch.float32 else 5000)
    ).to(stored)
    indices = vicino.knn(x, x, 8)[0]
    exact = edge_conv(copy.deepcopy(mlp).double(), x.double(), indices)
    lowers = autocast and dtype != torch.float32
    with torch.autocast(device, dtype, lowers), torch.backends.cudnn.flags(allow_tf32=False):
        ours = grouped_mlp(mlp, indices, x, query_features=x, relative=True).cpu()
    with torch.autocast("cpu", dtype, lowers):
        theirs = edge_conv(mlp.cpu(), x.cpu(), indices.cpu())
    fused, written_out = ((result - exact.cpu()).abs().mean() for result in (ours, theirs))
    assert fused <= 1.5 * written_out
    assert len(fused_calls) == 1


def test_a_packed_batch_refuses_what_a_padded_one_does():
    mlp, features = nn.Sequential(nn.Linear(4, 8), nn.ReLU()), torch.rand(10, 4)
    batch = {"point_offsets": [0, 3, 10], "query_offsets": [0, 1, 2]}
    assert grouped_mlp(mlp, torch.tensor([[2], [6]]), features, **batch).shape == (2, 8)
    with pytest.raises(ValueError, match="indices holds 3, but cloud 0 has 3 points"):
        grouped_mlp(mlp, torch.tensor([[3], [6]]), features, **batch)
    with pytest.raises(ValueError, match="indices holds 4294967296"):
        grouped_mlp(mlp, torch.tensor([[2**32], [6]]), features, **batch)
    with pytest.raises(ValueError, match=r"indices is torch\.float32"):
        grouped_mlp(mlp, torch.tensor([[2.0], [6.0]]), features, **batch)
    # These widths have as many parameters as ones that fit.
    misfit = nn.Sequential(nn.Linear(6, 4), nn.Linear(2, 4))
    with pytest.raises(ValueError, match=r"layer 0 of the MLP takes 6 channels, but .* has 4"):
        grouped_mlp(misfit, torch.tensor([[2], [6]]), features, **batch)


@pytest.mark.parametrize("training", [True, False])
def test_a_pointnext_block(device, fused_calls, training):
    """Its local aggregation, and then an inverted bottleneck and a residual."""
    radius, points = 0.4, torch.rand(2, 90, 3, device=device)
    indices = vicino.ball_query(points, points, radius, 32)[0]
    local = nn.Sequential(
        nn.Sequential(nn.Conv2d(19, 16, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(True))
    )
    pointwise = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 16))
    block = nn.ModuleList([local, pointwise]).to(device).train(training)

    def ours(block, x):
        pooled = grouped_mlp(
            block[0], indices, x, points=points, queries=points, position_scale=1 / radius
        )
        return (block[1](pooled) + x).relu()

    def theirs(block, x):
        full = indices.where(indices >= 0, indices[..., :1])
        steps = (gathered(points, full) - points[:, :, None]) / radius
        rows = torch.cat([steps, gathered(x, full)], -1).permute(0, 3, 1, 2)
        return (block[1](block[0](rows).max(-1).values.mT) + x).relu()

    x, slopes = torch.randn(2, 2, 90, 16, device=device)
    expected = with_gradients(theirs, copy.deepcopy(block).double(), {"x": x.double()}, slopes)
    assert_close(
        with_gradients(ours, block, {"x": x}, slopes),
        expected,
        rtol=1e-4,
        atol=1e-4,
        check_dtype=False,
    )
    assert len(fused_calls) == 1


def test_a_packed_batch(device):
    mlp = nn.Sequential(nn.Linear(5, 8), nn.ReLU()).to(device)
    points, features = torch.rand(70, 3, device=device), torch.rand(70, 2, device=device)
    offsets = {"point_offsets": [0, 20, 70], "query_offsets": [0, 20, 70]}

    def pooled(rows, **batch):
        indices = vicino.ball_query(points[rows], points[rows], 0.4, 9, **batch)[0]
        return grouped_mlp(
            mlp, indices, features[rows], points=points[rows], queries=points[rows], **batch
        )

    assert_close(
        pooled(slice(None), **offsets), torch.cat([pooled(slice(20)), pooled(slice(20, 70))])
    )


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0), (2, 4, 3)])
def test_no_neighbours_give_zeros_and_move_no_statistic(device, shape):
    mlp = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU()).to(device)
    features = torch.full((shape[0], 5, 2), torch.nan, device=device, requires_grad=True)
    out = grouped_mlp(mlp, torch.full(shape, -1, device=device), features)
    assert out.shape == (*shape[:2], 8)
    gradients = torch.autograd.grad(out.sum(), [features, *mlp.parameters()])
    assert not any(tensor.any() for tensor in (out, *gradients))
    assert_close(mlp[1].running_mean, torch.zeros(8, device=device))
    assert (mlp[1].running_var == 1).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"indices": torch.full((4, 2), 5)}, ValueError, "indices holds 5, but a cloud has 5"),
        ({"indices": torch.zeros(4, 2)}, TypeError, "indices is float32"),
        ({"indices": torch.zeros(1, 4, 2, dtype=torch.int64)}, ValueError, "as many axes"),
        ({"indices": None}, TypeError, "indices is of type NoneType"),
        ({"features": torch.rand(5, 3)}, ValueError, "takes 2 channels, but a row .* has 3"),
        ({"features": None}, ValueError, "both missing"),
        ({"points": torch.rand(5, 3)}, ValueError, "need both"),
        (
            {"query_features": torch.rand(3, 1), "mlp": nn.Linear(3, 8)},
            ValueError,
            r"query_features has shape \(3, 1\)",
        ),
        ({"relative": True}, ValueError, "relative=True"),
        ({"point_offsets": [0, 5]}, ValueError, "needs both"),
        ({"mlp": torch.relu}, TypeError, "must be a torch.nn.Module"),
    ],
)
def test_bad_arguments(changes, error, message):
    indices = torch.zeros(4, 2, dtype=torch.int64)
    arguments = {"mlp": nn.Linear(2, 8), "indices": indices, "features": torch.rand(5, 2)}
    with pytest.raises(error, match=message):
        grouped_mlp(**arguments | changes)
