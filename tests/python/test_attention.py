"""attention and curve_order from Python, and the flash_attn adapter."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import vicino
from vicino.compat._packages import flash_attn

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def noise(*shape, device="cpu", dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(device, dtype).requires_grad_()


def by_definition(q, k, v, scale=None, allowed=None):
    """On (L, H, D), in float64."""
    q, k, v = (tensor.double().transpose(0, 1) for tensor in (q, k, v))
    k, v = (tensor.repeat_interleave(len(q) // len(k), 0) for tensor in (k, v))
    weights = (q @ k.mT * (scale or q.shape[-1] ** -0.5)).exp()
    weights = weights if allowed is None else weights * allowed.to(q.device)
    return (weights / weights.sum(2, keepdim=True).clamp(min=1e-100) @ v).transpose(0, 1)


def assert_same_with_gradients(result, expected, inputs, tolerance=2e-5):
    assert_close(result.double(), expected, atol=tolerance, rtol=tolerance)
    slope = noise(*result.shape, device=result.device, dtype=result.dtype)
    found, wanted = (torch.autograd.grad(y, inputs, slope.to(y.dtype)) for y in (result, expected))
    assert_close(found, wanted, atol=2 * tolerance, rtol=2 * tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float16, 2e-3)])
def test_patches_that_borrow_rows_from_the_one_before(device, dtype, tolerance):
    qkv = noise(300, 3, 2, 16, device=device, dtype=dtype)
    rows = torch.randperm(300, generator=torch.Generator().manual_seed(0)).to(device)
    order, offsets = torch.cat([rows, rows[172:256]]), [0, 128, 256, 384]
    runs = [by_definition(*qkv[order[slice(*run)]].unbind(1)) for run in pairwise(offsets)]
    result = vicino.attention(qkv, offsets, order=order)
    assert_same_with_gradients(result, torch.cat(runs)[rows.argsort()], qkv, tolerance)


def test_numpy_arrays_and_rows_in_no_run():
    qkv = noise(9, 3, 1, 5).detach()
    result = vicino.attention(qkv.numpy(), [2, 7], scale=2)
    assert_close(torch.from_numpy(result[2:7]), by_definition(*qkv[2:7].unbind(1), 2).float())
    assert not result[:2].any()
    assert not result[7:].any()
    assert not vicino.attention(qkv.numpy(), [0], order=[]).any()
    assert vicino.attention(qkv[:0], [0, 0]).shape == (0, 1, 5)


def test_autocast_lowers_the_type():
    with torch.autocast("cpu", torch.bfloat16):
        qkv, offsets = noise(9, 3, 1, 8), torch.tensor([0, 9])
        assert vicino.attention(qkv, offsets).dtype == torch.bfloat16
        assert flash_attn.flash_attn_varlen_qkvpacked_func(qkv, offsets, 9).dtype == qkv.dtype


@pytest.mark.parametrize(
    ("shape", "offsets", "options", "error", "text"),
    [
        ((4, 2, 1, 8), [0, 4], {}, ValueError, "qkv has shape"),
        ((4, 3, 1, 129), [0, 4], {}, ValueError, "D from 1 to 128"),
        ((4, 3, 1, 8), [], {}, ValueError, "offsets has no entries"),
        ((4, 3, 1, 8), [0.0, 4.0], {}, TypeError, "offsets is float"),
        ((4, 3, 1, 8), [[0, 4]], {}, ValueError, "offsets has shape"),
        ((4, 3, 1, 8), [0, 4], {"order": [0, 1]}, ValueError, "the length of order"),
        ((4, 3, 1, 8), [0, 4], {"scale": float("nan")}, ValueError, "scale is nan"),
    ],
)
def test_bad_arguments_are_named(shape, offsets, options, error, text):
    with pytest.raises(error, match=text):
        vicino.attention(np.zeros(shape, np.float32), offsets, **options)


def sites_up_to(largest):
    steps = np.arange(12)
    cells = np.stack([steps * 5, steps * steps * 3 + 1, steps * 7 + 2], 1) * 911 % (largest + 1)
    cells[0, 0] = largest
    return np.column_stack([steps % 3 // 2, cells]).astype(np.int32)


# What Pointcept's serialization gives. At a largest cell of 7, its cube has a side of 16.
ORDERS = {
    ("z", 300): [1, 9, 3, 4, 10, 6, 0, 7, 8, 2, 11, 5],
    ("z-trans", 300): [1, 4, 9, 3, 10, 0, 6, 7, 8, 2, 11, 5],
    ("hilbert", 6): [7, 3, 10, 6, 9, 1, 4, 0, 2, 5, 8, 11],
    ("hilbert", 7): [3, 4, 10, 7, 0, 1, 9, 6, 11, 5, 2, 8],
    ("hilbert", 300): [1, 4, 3, 9, 10, 6, 7, 0, 11, 2, 8, 5],
    ("hilbert-trans", 65534): [1, 3, 7, 9, 0, 10, 6, 4, 2, 5, 11, 8],
}


@pytest.mark.parametrize(("curve", "largest"), ORDERS)
def test_curves_have_pointcepts_orders(kind, curve, largest):
    sites = sites_up_to(largest)
    order = vicino.curve_order(sites if kind == "numpy" else torch.tensor(sites).to(kind), curve)
    assert order.tolist() == ORDERS[curve, largest]


def test_an_unknown_curve_is_refused():
    with pytest.raises(ValueError, match="curve is 'morton'; it must be one of 'z', "):
        vicino.curve_order(sites_up_to(6), "morton")


def allowed_by(queries, keys, causal=False, window_size=(-1, -1)):
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries)
    before, after = (keys + queries if size < 0 else size for size in window_size)
    return (ahead >= -before) & (ahead <= (0 if causal else after))


MASKS = [{}, {"causal": True}, {"window_size": (2, 1)}, {"causal": True, "window_size": (3, -1)}]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("keys", "key_heads"), [(7, 4), (4, 4), (9, 2)])
def test_flash_attn_with_one_length(mask, keys, key_heads):
    q, kv = noise(2, 7, 4, 8), noise(2, keys, 2, key_heads, 8)
    allowed = allowed_by(7, keys, **mask)
    expected = torch.stack([by_definition(q[i], *kv[i].unbind(1), 0.5, allowed) for i in (0, 1)])
    result = flash_attn.flash_attn_kvpacked_func(q, kv, 0.0, 0.5, **mask)
    assert_same_with_gradients(result, expected, (q, kv))


@pytest.mark.parametrize("mask", MASKS[:2])
@pytest.mark.parametrize("key_ends", [None, [0, 2, 4, 11]])
def test_flash_attn_with_variable_lengths(mask, key_ends):
    q, kv, ends = noise(11, 2, 8), noise(11, 2, 2, 8), [0, 5, 5, 11]
    runs = [
        by_definition(q[a:b], *kv[c:d].unbind(1), None, allowed_by(b - a, d - c, **mask))
        for (a, b), (c, d) in zip(pairwise(ends), pairwise(key_ends or ends), strict=True)
    ]
    of_q = torch.tensor(ends, dtype=torch.int32)
    of_k = of_q if key_ends is None else torch.tensor(key_ends, dtype=torch.int32)
    result = flash_attn.flash_attn_varlen_kvpacked_func(q, kv, of_q, of_k, 6, 7, **mask)
    assert_same_with_gradients(result, torch.cat(runs), (q, kv))


def test_flash_attn_drops_out_and_names_what_it_lacks():
    torch.manual_seed(0)
    qkv = torch.ones(1, 400, 3, 1, 8)
    out = flash_attn.flash_attn_qkvpacked_func(qkv, dropout_p=0.5)
    assert 0.02 < out.std() < 0.1
    assert abs(out.mean() - 1) < 0.02
    for name, value in ("softcap", 1.0), ("alibi_slopes", qkv), ("return_attn_probs", True):
        with pytest.raises(NotImplementedError, match=name):
            flash_attn.flash_attn_qkvpacked_func(qkv, **{name: value})
    with pytest.raises(ValueError, match=r"qkv has shape \(400, 3, 1, 8\); it must be \(B, L, 3"):
        flash_attn.flash_attn_qkvpacked_func(qkv[0])


PROBE = """
import importlib.metadata as metadata, importlib.util, sys
import vicino.compat
vicino.compat.install(["flash_attn"])
print(importlib.util.find_spec("flash_attn").origin)
print([distribution.name for distribution in vicino.compat._finder.FINDER.find_distributions()])
print(list(metadata.distributions(name="flash_attn")), list(metadata.distributions(path=[])))
"""


def test_probes_can_tell_the_adapter_from_flash_attn_and_the_real_one_wins(tmp_path):
    def probe(code):
        command = [sys.executable, "-c", code]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert probe(PROBE) == "vicino\n['vicino-flash-attn-adapter']\n[] []\n"
    real = tmp_path / "site-packages/flash_attn/__init__.py"
    real.parent.mkdir(parents=True)
    real.touch()
    installed = f"import sys; sys.path.append({str(real.parents[1])!r})"
    assert probe(installed + PROBE) == f"{real}\n[]\n[] []\n"
