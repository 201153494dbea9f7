"""SparseMap and sparse_conv, against dense conv3d. On small integers both are exact."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import conv3d
from torch.testing import assert_close

import vicino

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def on_grid(rows, sites, shape):
    grid = rows.new_zeros(2, *shape, rows.shape[1])
    return grid.index_put(sites.long().unbind(1), rows).movedim(-1, 1)


def at_sites(grid, sites):
    return grid.movedim(1, -1)[sites.long().unbind(1)]


def random_window(rng, submanifold):
    kernel = rng.choice([1, 3, 3, 5, 7] if submanifold else [1, 2, 3, 3, 4, 7], 3)
    dilation = rng.choice([1, 1, 2], 3)
    stride = np.ones(3, int) if submanifold else rng.choice([1, 2, 2, 3], 3)
    padding = kernel // 2 * dilation if submanifold else rng.integers(0, 3, 3)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    shape = dilation * (kernel - 1) + rng.integers(1, 7, 3)
    return kernel.tolist(), {name: v.tolist() for name, v in options.items()}, shape.tolist()


@pytest.mark.parametrize("seed", range(36))
def test_outputs_and_gradients_equal_conv3d(device, seed):
    rng = np.random.default_rng(seed)
    dtype, submanifold, inverse = DTYPES[seed % 3], seed // 3 % 2 == 0, seed // 6 % 3 == 0
    kernel, window, shape = random_window(rng, submanifold)
    used = torch.tensor(rng.random((2, *shape)) < rng.choice([0.05, 0.4]))
    sites = used.nonzero().int()[rng.permutation(int(used.sum()))]
    pairs = vicino.SparseMap(
        sites.to(device), kernel, submanifold=submanifold, shape=shape, **window
    )
    found = pairs.sites.cpu()
    reached = conv3d(used[:, None].float(), torch.ones(1, 1, *kernel), **window)[:, 0]
    assert pairs.shape == reached.shape[1:]
    assert pairs.needed == len(found)
    if not submanifold:
        assert sorted(found.tolist()) == reached.nonzero().tolist()

    def dense(rows, weight):
        if not inverse:
            return at_sites(
                conv3d(on_grid(rows, sites, shape), weight.movedim(-1, 1), **window), found
            )
        size, grid = (2, len(weight), *shape), on_grid(rows, found, pairs.shape)
        return at_sites(
            torch.nn.grad.conv3d_input(size, weight.movedim((-1, 0), (0, 1)), grid, **window), sites
        )

    channels, filters = rng.choice([1, 3, 8, 16, 40, 70], 2).tolist()
    inputs, outputs = (len(found), len(sites)) if inverse else (len(sites), len(found))
    sizes = (inputs, channels), (filters, *kernel, channels), (filters,), (outputs, filters)
    plain = [torch.tensor(rng.integers(-2, 3, size)).float().requires_grad_() for size in sizes]
    ours = [t.detach().to(device, dtype).requires_grad_() for t in plain]
    slopes = torch.tensor(rng.integers(-2, 3, sizes[-1])).float()
    expected = (dense(*plain[:2]) + plain[2] + plain[3]).relu()
    expected.backward(slopes)

    def sparse():
        options = {"activation": "relu", "residual": ours[3], "inverse": inverse}
        return vicino.sparse_conv(*ours[:2], pairs, ours[2], **options)

    sparse().backward(slopes.to(device, dtype))
    with torch.no_grad():
        results = [sparse(), *(t.grad for t in ours)]
    for result, right in zip(results, [expected, *(t.grad for t in plain)], strict=True):
        assert_close(result.cpu(), right.detach().to(dtype), rtol=0, atol=0)


def with_ones(sites, features, device, kernel=3, **options):
    pairs = vicino.SparseMap(torch.tensor(sites, device=device).int(), kernel, **options)
    weight = torch.ones(1, kernel, kernel, kernel, 1, device=device)
    out = vicino.sparse_conv(torch.tensor(features, device=device)[:, None].float(), weight, pairs)
    return pairs.sites.tolist(), out[:, 0].tolist()


def test_clouds_do_not_meet_on_a_large_grid(device):
    sites, shape = [[0, 0, 0, 0], [1, 0, 0, 1]], (1024, 2048, 2048)
    assert with_ones(sites, [1, 10], device, submanifold=True, shape=shape)[1] == [1, 10]


def test_a_grid_without_a_shape_has_negative_and_far_cells(device):
    far = 2**30 - 1
    sites = [[0, -1, 0, 0], [0, 0, 0, 0], [7, far, -far, far], [7, far, -far - 1, far - 1]]
    assert with_ones(sites, [1, 10, 2, 20], device, submanifold=True)[1] == [11, 11, 22, 22]
    halves = [[0, -1, 0, 0], [0, 0, 0, 0]], [3, 4]
    assert (
        with_ones([[0, -2, 0, 0], [0, -1, 1, 0], [0, 0, 0, 1]], [1, 2, 4], device, 2, stride=2)
        == halves
    )


def test_padding_moves_a_kernel_of_one(device):
    assert with_ones([[0, 0, 25, 2]], [5], device, 1, padding=(1, 0, 1)) == ([[0, 1, 25, 3]], [5])


@pytest.mark.parametrize("sites", [[], [[0, 1, 1, 1]]])
def test_no_output_sites_give_zero_gradients(device, sites):
    sites = torch.tensor(sites, device=device).int().view(-1, 4)
    sizes = (len(sites), 3), (5, 1, 1, 1, 3), (5,)
    features, weight, bias = (torch.ones(s, device=device, requires_grad=True) for s in sizes)
    pairs = vicino.SparseMap(sites, 1, stride=2, shape=4)
    out = vicino.sparse_conv(features, weight, pairs, bias)
    assert (out.shape, pairs.sites.shape) == ((0, 5), (0, 4))
    out.sum().backward()
    assert not any(t.grad.any() for t in (features, weight, bias))


def scene(device, count=600):
    points = torch.rand(count, 3, generator=torch.Generator().manual_seed(0))
    return vicino.voxelize(points.to(device), 0.1)[0]


def test_a_capacity_pads_or_cuts_and_changes_nothing_else(device):
    sites = scene(device)
    whole = vicino.SparseMap(sites, 3, stride=2)
    count = len(whole.sites)
    features, weight = torch.ones(len(sites), 2).to(device), torch.ones(3, 3, 3, 3, 2).to(device)
    bias = torch.ones(3, device=device)
    expected = vicino.sparse_conv(features, weight, whole, bias)
    for capacity in (count - 9, count + 9):
        pairs = vicino.SparseMap(sites, 3, stride=2, capacity=capacity)
        out = vicino.sparse_conv(features, weight, pairs, bias)
        assert (pairs.needed, len(out)) == (count, capacity)
        assert torch.equal(pairs.sites[:count], whole.sites[:capacity])
        assert torch.equal(out[:count], expected[:capacity])
        assert (pairs.sites[count:] == -1).all()
        assert not out[count:].any()


@pytest.mark.parametrize("submanifold", [False, True])
def test_padding_rows_reach_no_value_or_gradient(device, submanifold):
    def results(sites, nans):
        pairs = vicino.SparseMap(sites, 3, submanifold=submanifold)
        features = torch.ones(len(sites), 2, device=device)
        features[len(sites) - nans :] = torch.nan
        leaves = features, torch.ones(4, 3, 3, 3, 2).to(device), torch.ones(4).to(device)
        out = vicino.sparse_conv(
            *(t.requires_grad_() for t in leaves[:2]), pairs, leaves[2].requires_grad_()
        )
        out.backward(torch.ones_like(out).where(pairs.sites[:, :1] >= 0, torch.nan))
        return out, *(t.grad for t in leaves)

    sites = scene(device)
    padding = sites[:5] - torch.tensor([1, 0, 0, 0], device=device).int()
    for padded, plain in zip(
        results(torch.cat([sites, padding]), 5), results(sites, 0), strict=True
    ):
        assert torch.equal(padded[: len(plain)], plain)
        assert not padded[len(plain) :].any()


@pytest.mark.parametrize(
    ("kernel", "stride"), [((9, 9, 9), 1), ((32, 1, 2), 1), ((1, 3, 32), 3), ((16, 16, 16), 16)]
)
def test_wide_kernels(device, kernel, stride):
    torch.manual_seed(0)
    present = torch.rand(1, 34, 17, 35) < 0.02
    sites = present.nonzero().int().to(device)
    sizes = (len(sites), 8), (8, *kernel, 8)
    leaves = [torch.randint(-1, 2, size).float().requires_grad_() for size in sizes]
    window = {"submanifold": True} if kernel == (9, 9, 9) else {"stride": stride}
    pairs = vicino.SparseMap(sites, kernel, shape=present.shape[1:], **window)
    grid = torch.zeros(*present.shape, 8).index_put((present,), leaves[0]).movedim(-1, 1)
    dense = torch.conv3d(grid, leaves[1].movedim(-1, 1), None, stride, 4 * ("stride" not in window))
    expected = dense.movedim(1, -1)[pairs.sites.cpu().unbind(1)]
    slopes = torch.randint(-1, 2, expected.shape).float()
    wanted = expected, *torch.autograd.grad(expected, leaves, slopes)
    for dtype in (torch.float32, torch.float16):
        out = vicino.sparse_conv(*(leaf.to(device, dtype) for leaf in leaves), pairs).float().cpu()
        assert_close((out, *torch.autograd.grad(out, leaves, slopes)), wanted, rtol=0, atol=0)


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (32, 32), (64, 64), (96, 160)])
@pytest.mark.parametrize("window", [{"submanifold": True}, {"stride": 2, "padding": 1}])
def test_a_gpu_gives_the_cpus_integers_on_a_large_scene(channels, filters, window):
    torch.manual_seed(0)
    sites = vicino.voxelize(torch.randn(60_000, 3) * torch.tensor([1, 1, 0.05]), 0.03)[0]
    sizes = (len(sites), channels), (filters, 3, 3, 3, channels)
    given = [torch.randint(-1, 2, size).half() for size in sizes]

    def results(device):
        # The map reuses this memory, so an entry that it leaves unwritten names a real row.
        torch.zeros(2**24, dtype=torch.int32, device=device)
        pairs = vicino.SparseMap(sites.to(device), 3, **window)
        leaves = [t.to(device).requires_grad_() for t in given]
        out = vicino.sparse_conv(*leaves, pairs)
        return pairs.sites, out, *torch.autograd.grad(out, leaves, out.sign())

    assert_close(results("cuda"), results("cpu"), rtol=0, atol=0, check_device=False)


FRAMES = """
import os, pathlib, numpy as np, vicino
from vicino._core import SparseConvCall, upload
from vicino._ops import eager
def layer(count):
    sites = np.insert(np.indices((1, 100, count // 100)).reshape(3, -1).T, 0, 0, axis=1)
    pairs = vicino.SparseMap(upload(sites.astype("i"), 0), 3, submanifold=True)
    x, weight = (upload(np.ones(size, "e"), 0) for size in [(count, 64), (64, 27, 64)])
    assert eager.sparse_conv(x, weight, **pairs._pairs(False)).numpy().max() == 9 * 64
    return SparseConvCall(x, weight, **pairs._pairs(False))
files = lambda kind: len(list(pathlib.Path(os.environ["VICINO_CACHE_DIR"], kind).glob("*")))
"""


@pytest.mark.gpu
def test_one_compile_and_one_tuning_serve_frames_of_any_size(run_python, tmp_path):
    code = """
layer(300)
before = files("kernels")
call = layer(40_000)
assert files("kernels") == before
trials, stored = call.tune( lambda *_: None)
assert stored and len(trials) > 1 and {trial.verdict for trial in trials} == {"right"}
"""
    run_python(FRAMES + code, VICINO_CACHE_DIR=str(tmp_path))
    code = "n = files('kernels'); layer(50_000); print(files('kernels') - n, files('tuning'))"
    assert run_python(FRAMES + code, VICINO_CACHE_DIR=str(tmp_path)) == "0 1"


def test_tuning_takes_a_layers_arguments(device):
    pairs = vicino.SparseMap(scene(device), 2, stride=2)
    features = torch.ones(len(pairs.sites), 8, device=device)
    tune = partial(vicino.tune_sparse_conv, features, features.new_ones(4, 2, 2, 2, 8), pairs)
    if device == "cpu":
        with pytest.raises(ValueError, match="only a CUDA GPU"):
            tune(inverse=True)
    else:
        assert isinstance(tune(inverse=True, verbose=False), vicino.TileConfig)


@pytest.mark.parametrize("activation", ["silu", "gelu"])
def test_numpy_with_any_strides_and_an_activation(activation):
    rng = np.random.default_rng(0)
    sites = np.asfortranarray(scene("cpu").numpy())[::-1]
    features = rng.standard_normal((10, len(sites)), np.float32).T[:, ::2]
    weight = rng.standard_normal((5, 3, 1, 3, 20), np.float32).T
    pairs = vicino.SparseMap(sites, (3, 1, 3), submanifold=True)
    same = vicino.SparseMap(torch.tensor(sites.copy()), (3, 1, 3), submanifold=True)
    plain = vicino.sparse_conv(torch.tensor(features.copy()), torch.tensor(weight.copy()), same)
    fused = vicino.sparse_conv(features, weight, pairs, activation=activation)
    assert_close(torch.tensor(fused), getattr(torch.nn.functional, activation)(plain))
    assert pairs.needed == len(sites)


def test_half_floats_are_summed_in_float32(device):
    torch.manual_seed(0)
    pairs = vicino.SparseMap(scene(device, 3000), 3, submanifold=True)
    features = torch.randn(len(pairs.sites), 256).to(device).half()
    weight = torch.randn(32, 3, 3, 3, 256).to(device).half()
    exact = vicino.sparse_conv(features.float(), weight.float(), pairs)
    error = vicino.sparse_conv(features, weight, pairs) - exact
    assert error.abs().max() < 5e-4 * exact.abs().max()


def test_rows_that_are_over_two_gibibytes_apart(device):
    """Only the rows in use are ever touched."""
    memory = torch.empty(3, 2**29, device=device)
    features = memory[:, :16].copy_(torch.tensor([[1.0], [10], [100]]))
    sites = torch.tensor([[0, 0, 0, k] for k in range(3)], device=device).int()
    pairs = vicino.SparseMap(sites, (1, 1, 3), submanifold=True)
    out = vicino.sparse_conv(features, torch.ones(1, 1, 1, 3, 16, device=device), pairs)
    assert (out[:, 0] / 16).tolist() == [11, 111, 110]


def test_results_do_not_depend_on_the_threads(run_python):
    code = """
import hashlib, numpy as np, vicino
rng = np.random.default_rng(0)
sites, _ = vicino.voxelize(rng.random((60_000, 3)), 0.02)
pairs = vicino.SparseMap(sites, 3, stride=2)
x = rng.random((len(sites), 8), np.float32)
out = vicino.sparse_conv(x, rng.random((8, 3, 3, 3, 8), np.float32), pairs)
slopes = vicino._ops.eager.sparse_weight_gradient(x, out, **pairs._pairs(False))
print(hashlib.sha1(b"".join(a.tobytes() for a in (sites, pairs.sites, out, slopes))).hexdigest())
"""
    assert run_python(code, OMP_NUM_THREADS="1") == run_python(code, OMP_NUM_THREADS="5")


SITES = np.array([[0, 1, 2, 3], [0, 1, 2, 4]], np.int32)
MAP = vicino.SparseMap(SITES, (1, 1, 3), submanifold=True)
X, WEIGHT = np.ones((2, 5), np.float32), np.ones((7, 1, 1, 3, 5), np.float32)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (
            lambda: vicino.SparseMap(SITES, 3, shape=4),
            ValueError,
            r"\[1\] is \(0, 1, 2, 4\), outside",
        ),
        (lambda: vicino.SparseMap(SITES[[0, 1, 0]], 2), ValueError, r"so is sites\[0\]"),
        (lambda: vicino.SparseMap(SITES[[1, 1]], 3, submanifold=True), ValueError, "come twice"),
        (lambda: vicino.SparseMap(SITES - 2, 3), ValueError, "-1 for padding"),
        (lambda: vicino.SparseMap(SITES + 2**30, 3), ValueError, "cells must be within"),
        (lambda: vicino.SparseMap(SITES.astype(int), 3), TypeError, "sites is int64"),
        (lambda: vicino.SparseMap(SITES[:, 1:], 3), ValueError, r"must be \(V, 4\)"),
        (lambda: vicino.SparseMap(SITES, (1, 33, 1)), ValueError, "kernel is 33"),
        (lambda: vicino.SparseMap(SITES, 17), ValueError, "4913 taps; the limit is 4096"),
        (lambda: vicino.SparseMap(SITES, 3, stride=0), ValueError, "stride is 0"),
        (lambda: vicino.SparseMap(SITES, 7, shape=5), ValueError, "leaves no output"),
        (lambda: vicino.SparseMap(SITES, 2, submanifold=True), ValueError, "needs odd sides"),
        (
            lambda: vicino.SparseMap(SITES, 3, submanifold=True, capacity=9),
            ValueError,
            "keeps its 2",
        ),
        (
            lambda: vicino.SparseMap(np.broadcast_to(SITES[0], (10**8, 4)), 3),
            ValueError,
            "limit is",
        ),
        (lambda: vicino.sparse_conv(X, WEIGHT, SITES), TypeError, "must be a SparseMap"),
        (lambda: vicino.sparse_conv(X[:1], WEIGHT, MAP), ValueError, r"must be \(2, C\)"),
        (
            lambda: vicino.sparse_conv(X, WEIGHT.swapaxes(2, 3), MAP),
            ValueError,
            r"\(F, 1, 1, 3, 5\)",
        ),
        (lambda: vicino.sparse_conv(X, WEIGHT.astype("e"), MAP), TypeError, "weight is float16"),
        (lambda: vicino.sparse_conv(X.astype("d"), WEIGHT, MAP), TypeError, "features is float64"),
        (lambda: vicino.sparse_conv(X, WEIGHT, MAP, X[0]), ValueError, "bias has shape"),
        (lambda: vicino.sparse_conv(X, WEIGHT, MAP, residual=X), ValueError, "residual has shape"),
        (lambda: vicino.sparse_conv(X, WEIGHT, MAP, activation="tanh"), ValueError, "'tanh'"),
        (lambda: vicino.sparse_conv(torch.tensor(X), WEIGHT, MAP), TypeError, "of one kind"),
    ],
)
def test_bad_input_is_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        mistake()
