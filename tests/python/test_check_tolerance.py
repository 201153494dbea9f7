"""Honest candidates pass the checker's tolerance, and subtly wrong ones do not."""

import pytest
import torch
from torch.nn import functional

from vicino._check import probes
from vicino._check.outputs import Errors, flatten
from vicino._check.subject import Subject


def blocked_scan(x):
    blocks = x.float().unflatten(1, (-1, 64)).cumsum(2)
    before = blocks[..., -1:].cumsum(1) - blocks[..., -1:]
    return (blocks + before).flatten(1)


def softmax(x, skipped=0):
    powers = torch.exp2((x.float() - x.float().amax(1, keepdim=True)) * 1.4426950408889634)
    return powers * powers[:, skipped:].sum(1, keepdim=True).reciprocal()


def layer_norm(x, lost=0):
    x, count = x.float(), x.shape[1]
    mean = x.mean(1, keepdim=True)
    variance = (x.square().mean(1, keepdim=True) - mean.square()) * count / (count - lost)
    return (x - mean) * (variance + 1e-5).rsqrt()


def rms_norm(x, eps=1e-6):
    return x / (x.double().square().mean(1, keepdim=True) + eps).sqrt()


def in_steps(a, b, end=None):
    pairs = zip(a[:, :end].float().split(32, 1), b[:end].float().split(32), strict=True)
    return sum(left @ right for left, right in pairs)


def in_lanes(x):
    return x.float().unflatten(1, (-1, 32)).cumsum(1)[:, -1].sum(1)


def uniform(*shape):
    return lambda: [torch.rand(shape)]


def normal(*shapes, scale=1):
    return lambda: [torch.randn(shape) * scale for shape in shapes]


# name: (inputs, reference, honest, wrong)
CASES = {
    "scan": (uniform(64, 128), lambda x: x.cumsum(1), blocked_scan, lambda x: x.cumsum(1) - x),
    "long scan": (
        uniform(64, 32768),
        lambda x: x.cumsum(1),
        blocked_scan,
        lambda x: x.cumsum(1) - x,
    ),
    "signed scan": (
        normal((16, 4096)),
        lambda x: x.cumsum(1),
        blocked_scan,
        lambda x: x.cumsum(1) - x,
    ),
    "softmax": (
        normal((64, 256), scale=3),
        lambda x: x.softmax(1),
        softmax,
        lambda x: softmax(x, 1),
    ),
    "layer norm": (
        normal((256, 32)),
        lambda x: functional.layer_norm(x, [32]),
        layer_norm,
        lambda x: layer_norm(x, lost=1),
    ),
    "rms norm": (
        normal((64, 256), scale=0.01),
        rms_norm,
        lambda x: x * (x.float().square().mean(1, keepdim=True) + 1e-6).rsqrt(),
        lambda x: rms_norm(x, 1e-5),
    ),
    "gelu": (
        normal((64, 1024), scale=2),
        functional.gelu,
        lambda x: 0.5 * x * (1 + torch.erf(x * 0.5**0.5)),
        lambda x: x * torch.sigmoid(1.702 * x),
    ),
    "product": (normal((48, 512), (512, 40)), torch.matmul, in_steps, lambda *t: in_steps(*t, -1)),
    "running product": (
        lambda: [1 + torch.randn(32, 256) / 20],
        lambda x: x.float().cumprod(1),
        lambda x: x.double().log().cumsum(1).exp(),
        lambda x: x.float().cumprod(1) / x,
    ),
    "cancelling sum": (
        normal((512, 4096)),
        lambda x: x.sum(1),
        in_lanes,
        lambda x: x[:, 1:].sum(1),
    ),
}
# One float16 rounding of a typical output there is more than the fault.
TOO_FINE = {("long scan", torch.float16)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_only_the_honest_candidate_passes(name, dtype):
    make, reference, honest, wrong = CASES[name]
    torch.manual_seed(0)
    inputs = [tensor.to(dtype) for tensor in make()]
    subject = Subject(lambda *t: reference(*t).to(dtype), torch.device("cpu"), 0)
    expected = flatten(subject.call(inputs).output)
    moves = probes.moves(subject, inputs, expected)

    def mismatches(candidate):
        return (
            Errors().add(flatten(candidate(*inputs).to(dtype)), expected, lambda: moves).mismatches
        )

    assert mismatches(honest) == 0
    assert (name, dtype) in TOO_FINE or mismatches(wrong) > 0


def test_weights_are_shaken_too_and_the_reference_keeps_its_own():
    layer = torch.nn.Linear(64, 8)
    before, inputs = layer.bias.clone(), [torch.zeros(4, 64)]
    with torch.no_grad():
        expected = flatten(layer(*inputs))
        moves = probes.moves(Subject(layer, torch.device("cpu"), 0), inputs, expected)["output"]
    assert (moves > 0).all()
    assert (moves.view(4, 8) <= 0.0101 * before.abs()).all()
    assert torch.equal(layer.bias, before)
