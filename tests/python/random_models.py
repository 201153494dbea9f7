"""Seeded random models, and streams of calls on which `optimize` must agree with eager torch.

As a program, it takes seeds, and runs the engine's GPU path on tensors in host memory. That works
under the test driver, whose GPU is the CPU.
"""

import copy
import math
import random
import sys
import warnings

import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import vicino
from optimized import trained
from vicino._optimize import segment, verify
from vicino.compat.spconv import pytorch as sp

WIDTH = 8
SHAPE = [6, 20, 20]


def writes_a_part(_, a, b):
    a[:, :3] = b[:, 5:] * 2
    return a


def remembers(model, a, _):
    model.memory.mul_(0.5).add_(a.sum().tanh())
    return a + model.memory


# Each takes two tensors of one shape, with the channels second, and gives a third.
STEPS = [
    lambda _, a, b: a + b,
    lambda _, a, b: a.add_(b.sigmoid()),
    lambda _, a, _b: a.relu_(),
    lambda _, a, _b: a.view_as(a),
    lambda _, a, b: torch.where(a > -9, a.tanh(), b) * 2,
    lambda _, a, b: torch.cat([b[:, 4:], a[:, :4]], 1),
    lambda _, a, b: a * b.softmax(1),
    lambda _, a, b: a - b.sum(0, True) / 100,
    lambda _, a, _b: a.cumsum(1) / 4,
    lambda m, a, _: m.linear(a.movedim(1, -1)).movedim(-1, 1),
    lambda m, a, b: functional.silu(m.norm(a) + b),
    writes_a_part,
    remembers,
]


class RandomModel(nn.Module):
    """Every layer may be called several times, and every value read, changed or returned."""

    def __init__(self, draws, is_sparse):
        super().__init__()
        self.is_sparse = is_sparse
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.norm = (nn.BatchNorm1d if is_sparse else nn.BatchNorm2d)(WIDTH)
        self.register_buffer("memory", torch.zeros(1))
        if is_sparse:
            self.conv = sp.SubMConv3d(WIDTH, WIDTH, 3)
            self.down = sp.SparseConv3d(WIDTH, WIDTH, 2, 2, indice_key="down")
            self.up = sp.SparseInverseConv3d(WIDTH, WIDTH, 2, "down")
        else:
            self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        kinds = [*range(len(STEPS)), *["conv"] * 4, *["detour"] * 2]
        self.steps = [
            (draws.choice(kinds), -draws.randint(1, min(n, 2)), draws.randrange(n))
            for n in range(1, 10)
        ]
        self.steps[0] = "conv", 0, 0
        self.returned = [-1, draws.randrange(10), draws.randrange(10)]

    def step(self, kind, x, a, b):
        if kind == "conv":
            return self.norm(
                self.conv(x.replace_feature(a)).features if self.is_sparse else self.conv(a)
            )
        if kind != "detour":
            return STEPS[kind](self, a, b)
        if self.is_sparse:
            coarse = self.conv(self.down(x.replace_feature(a)))
            return self.up(coarse.replace_feature(coarse.features.cos())).features + b
        return functional.interpolate(self.conv(functional.max_pool2d(a, 2)), a.shape[2:]) + b

    def forward(self, x):
        values = [x.features if self.is_sparse else x]
        for kind, first, second in self.steps:
            values.append(self.step(kind, x, values[first], values[second]))
        return [values[number] for number in self.returned]


def frame(rows, device):
    cells = torch.randperm(2 * math.prod(SHAPE))[:rows]
    sites = torch.stack(torch.unravel_index(cells, (2, *SHAPE)), 1).int()
    return sp.SparseConvTensor(torch.randn(rows, WIDTH).to(device), sites.to(device), SHAPE, 2)


@torch.no_grad()
def check(seed, device):
    """Odd seeds give sparse models."""
    draws = random.Random(seed)
    torch.manual_seed(seed)
    model = trained(RandomModel(draws, is_sparse=seed % 2 == 1), device)
    if model.is_sparse:
        frames = [
            frame(rows, device) for rows in [60, 60, 50, *draws.sample([0, 1, 55, 57, 200, 600], 6)]
        ]
    else:
        sizes = [(2, 6, 6)] * 3 + [(draws.randint(1, 3), draws.randint(4, 9), 7)] * 3
        frames = [torch.randn(batch, WIDTH, *sides).to(device) for batch, *sides in sizes]
    twin = copy.deepcopy(model)
    fast = vicino.optimize(twin, frames[0])
    model(copy.deepcopy(frames[0]))
    for x in frames[1:]:
        seen = []
        for one, called in (model, model), (twin, fast):
            one.conv.weight.data.mul_(-1.01)
            given = copy.deepcopy(x)
            results = called(given)
            results[0].add_(1)  # whatever shares its memory changes too
            seen.append([results, getattr(given, "features", given), one.memory])
        assert_close(seen[1], seen[0], rtol=2e-3, atol=2e-3)
    assert "missed: 0." in str(fast)
    assert "steps stay in torch" not in str(fast)


if __name__ == "__main__":
    warnings.filterwarnings("error", "a part of this model stays in torch")
    segment.ordinal_of, verify.SLOWER = lambda _: 0, math.inf
    for argument in sys.argv[1:]:
        check(int(argument), "cpu")
