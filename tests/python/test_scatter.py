"""`torch_scatter`, beside a loop over the groups."""

import math

import pytest
import torch
from torch.testing import assert_close

from vicino.compat._packages import torch_scatter

PLAIN = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "min": lambda rows: rows.min(0).values,
    "max": lambda rows: rows.max(0).values,
}
INDEX, POINTERS = [0, 0, 0, 2, 3, 3, 3, 3], [0, 3, 3, 4, 8, 8]


@pytest.fixture
def src(device):
    """With ties, and with groups that are all below 0."""
    torch.manual_seed(0)
    with torch.device(device):
        yield torch.randint(-3, 2, (8, 6)).double().requires_grad_()


def looped(function, src, empty=0):
    groups = src.split(torch.tensor(POINTERS).diff().tolist())
    return torch.stack([function(rows) if len(rows) else src[0] * 0 + empty for rows in groups])


def expect(found, expected, src):
    weights = torch.rand_like(expected)
    assert_close(*([r, torch.autograd.grad(r, src, weights)] for r in (found, expected)))


@pytest.mark.parametrize("reduce", PLAIN)
def test_reductions(src, reduce):
    index, pointers = torch.tensor(INDEX), torch.tensor(POINTERS)
    for found in (
        torch_scatter.scatter(src, index, 0, dim_size=5, reduce=reduce),
        torch_scatter.scatter(src.T, index, dim_size=5, reduce=reduce).T,
        torch_scatter.scatter(src, index[:, None].expand(8, 6), 0, dim_size=5, reduce=reduce),
        torch_scatter.segment_coo(src, index, dim_size=5, reduce=reduce),
        torch_scatter.segment_csr(src, pointers, reduce=reduce),
        torch_scatter.segment_csr(src.T, pointers[None], reduce=reduce).T,
    ):
        expect(found, looped(PLAIN[reduce], src), src)
    inner = torch_scatter.segment_csr(src, pointers[1:4], reduce=reduce)
    expect(inner, looped(PLAIN[reduce], src)[1:3], src)
    assert torch_scatter.scatter(src[:0], index[:0], 0, reduce=reduce).shape == (0, 6)


def test_places_and_out(src):
    index = torch.tensor(INDEX)
    values, places = torch_scatter.scatter_max(src, index, 0)
    assert_close(places[3], src[4:].argmax(0) + 4)
    assert places[1].tolist() == [8] * 6
    assert_close(torch_scatter.segment_max_csr(src, torch.tensor(POINTERS[:-1])), (values, places))
    out = torch.full((4, 6), -0.5, dtype=src.dtype)
    assert torch_scatter.scatter_max(src, index, 0, out)[0] is out
    assert_close(out[3], values[3].clamp(min=-0.5))
    assert out[1].tolist() == [-0.5] * 6
    whole = torch.tensor([-3, 0, 0, 1, 1, 1, 1, 2])
    assert torch_scatter.scatter_mean(whole, index).tolist() == [-1, 0, 1, 1]
    assert torch_scatter.scatter_mean(whole - 1, index * 0).tolist() == [-1]
    assert torch_scatter.segment_mean_coo(whole - 1, index * 0).tolist() == [0]
    _, places = torch_scatter.scatter_max(whole, index, out=torch.ones(4, dtype=torch.int64))
    assert places.tolist() == [8, 8, 8, 7]


def test_composites(src):
    index, sizes = torch.tensor(INDEX), [3, 1, 4]
    for name in ("softmax", "log_softmax"):
        expected = torch.cat([getattr(rows, name)(0) for rows in src.split(sizes)])
        expect(getattr(torch_scatter, f"scatter_{name}")(src, index, 0), expected, src)
    found = torch_scatter.scatter_logsumexp(src, index, 0, dim_size=5)
    expect(found, looped(lambda rows: rows.logsumexp(0), src), src)
    found = torch_scatter.scatter_mul(src, index, 0, dim_size=5)
    expect(found, looped(lambda rows: rows.prod(0), src, empty=1), src)
    assert_close(torch_scatter.scatter_std(src, index, 0)[3], src[4:].std(0), atol=1e-5, rtol=0)
    assert_close(torch_scatter.gather_coo(src, index), src[index])
    assert_close(torch_scatter.gather_csr(src[:5], torch.tensor(POINTERS)), src[index])


INF, NAN = float("inf"), float("nan")


@pytest.mark.parametrize("reduce", PLAIN)
@pytest.mark.parametrize("shape", [(0, 8), (0, 0, 4)])
def test_an_empty_frame_has_gradients(src, reduce, shape):
    x, none = torch.zeros(shape, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for groups, found in [
        (4, torch_scatter.scatter(x, none, 0, dim_size=4, reduce=reduce)),
        (0, torch_scatter.segment_coo(x, none, reduce=reduce)),
        (0, torch_scatter.segment_csr(x, none, reduce=reduce)),
        (2, torch_scatter.segment_csr(x, none.new_zeros(3), reduce=reduce)),
        (0, torch_scatter.gather_coo(x, none)),
        (0, torch_scatter.gather_csr(x, none)),
        (4, torch_scatter.scatter_logsumexp(x, none, 0, dim_size=4)),
        (4, torch_scatter.scatter_std(x, none, 0, dim_size=4)),
        (0, torch_scatter.scatter_softmax(x, none, 0)),
    ]:
        assert_close(found, torch.zeros(groups, *shape[1:]))
        assert torch.autograd.grad(found.sum(), x)[0].shape == shape


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("name", "sign"), [("max", 1), ("min", -1)])
@pytest.mark.parametrize("by_rows", [True, False])
def test_nan_and_the_lowest_numbers_never_win(src, dtype, name, sign, by_rows):
    lowest = torch.finfo(dtype).min
    x = torch.tensor([NAN, -2, NAN, -INF, -INF, NAN, lowest, 1, INF], dtype=dtype) * sign
    x = x[:, None].requires_grad_()
    index = torch.tensor([0, 0, 0, 1, 1, 2, 3, 5, 5])
    function = getattr(torch_scatter, f"scatter_{name}")
    values, places = function(x, index if by_rows else index[:, None], 0)
    assert (values[:, 0] * sign).tolist() == [-2, 0, 0, 0, 0, INF]
    assert places[:, 0].tolist() == [1, 9, 9, 9, 9, 8]
    (gradient,) = torch.autograd.grad(values, x, torch.ones_like(values))
    assert gradient[:, 0].tolist() == [0, 1, 0, 0, 0, 0, 0, 0, 1]
    values, _ = function(x, index, 0, x.new_full((6, 1), -sign * INF))
    assert (values[:, 0] * sign).tolist() == [-2, -INF, -INF, lowest, -INF, INF]
    values = torch_scatter.segment_csr(x, torch.tensor([0, 3, 5, 6, 7, 7, 9]), reduce=name)
    assert (values[:, 0] * sign).tolist() == [-2, lowest, lowest, lowest, 0, INF]


def test_logsumexp_of_infinities_and_into_out(src):
    x = torch.tensor([-INF, -INF, 0, INF, 1, NAN, 3], requires_grad=True)
    index = torch.tensor([0, 1, 1, 3, 3, 4, 4])
    found = torch_scatter.scatter_logsumexp(x, index)
    assert found.tolist() == [-INF, 0, 0, INF, 3]
    assert torch.autograd.grad(found[:2], x, torch.ones(2))[0][:3].tolist() == [0, 0, 1]
    out = torch.tensor([-5.0, 0, -7, 2, 200, -INF])
    assert torch_scatter.scatter_logsumexp(x, index, out=out) is out
    assert_close(out, torch.tensor([-5, math.log(2), -7, INF, 200, -INF]))
    assert torch_scatter.scatter_log_softmax(x[:3], index[:3]).tolist() == [-INF, -INF, 0]
    with pytest.raises(ValueError, match="it must be floating"):
        torch_scatter.scatter_softmax(index, index)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_large_groups_in_sixteen_bits(src, dtype):
    x = (30 + torch.randn(70_000, 2)).to(dtype)
    index, wide = torch.zeros(len(x), dtype=torch.int64), x.double()
    for found, expected in [
        (torch_scatter.scatter_mean(x, index, 0), wide.mean(0)),
        (torch_scatter.scatter_mean(x, index, 0, x.new_zeros(1, 2)), wide.mean(0)),
        (torch_scatter.segment_mean_csr(x, torch.tensor([0, len(x)])), wide.mean(0)),
        (torch_scatter.scatter_sum(x / 64, index, 0), wide.sum(0) / 64),
        (torch_scatter.scatter_std(x, index, 0), wide.std(0)),
        (torch_scatter.scatter_logsumexp(x * 0, index, 0), (wide * 0).logsumexp(0)),
        (torch_scatter.scatter_log_softmax(x * 0, index, 0), (wide * 0).log_softmax(0)[0]),
        (torch_scatter.scatter_softmax(x * 0, index, 0), (wide * 0).softmax(0)[0]),
    ]:
        assert_close(found[0], expected.to(dtype), rtol=1e-2, atol=0)
    row = x[:1].requires_grad_()
    torch_scatter.gather_coo(row, index[:8192]).sum().backward()
    assert row.grad.tolist() == [[8192, 8192]]


def test_the_deviation_of_integers_and_rows_outside_all_segments(src):
    index = torch.tensor([0, 0])
    assert_close(torch_scatter.scatter_std(torch.tensor([0, 1]), index), torch.tensor([0.5**0.5]))
    out = torch_scatter.gather_csr(torch.ones(1), torch.tensor([1, 3]), torch.full((4,), 7.0))
    assert out.tolist() == [7, 1, 1, 7]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_all_of_it_is_torchscript():
    scripted = {n: torch.jit.script(getattr(torch_scatter, n)) for n in torch_scatter.__all__}
    found = scripted["segment_csr"](torch.arange(8.0), torch.tensor(POINTERS), None, "max")
    assert found.tolist() == [2, 0, 3, 7, 0]
