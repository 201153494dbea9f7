"""`torch_scatter`, beside a loop over the groups."""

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


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
def test_all_of_it_is_torchscript():
    scripted = {n: torch.jit.script(getattr(torch_scatter, n)) for n in torch_scatter.__all__}
    found = scripted["segment_csr"](torch.arange(8.0), torch.tensor(POINTERS), None, "max")
    assert found.tolist() == [2, 0, 3, 7, 0]
