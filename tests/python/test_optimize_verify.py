"""The comparison with torch catches a wrong lowering, which then stays in torch."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import vicino
from optimized import Net, needs_dynamo, trained, unit, where  # noqa: F401
from vicino._optimize import verify
from vicino._optimize.lower import rules
from vicino._optimize.segment import Segment

pytestmark = needs_dynamo


def assert_caught(model, x):
    with pytest.warns(UserWarning, match="stays in torch, because through Vicino a result"):
        fast = vicino.optimize(model, x)
    with torch.no_grad():
        assert torch.equal(fast(x + 1), model(x + 1))
    assert "(0%) run in Vicino" in str(fast)


@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float16, 0.02), (torch.bfloat16, 0.15), (torch.float32, 1e-4)]
)
def test_a_dropped_residual_branch(where, monkeypatch, dtype, share):  # noqa: F811
    monkeypatch.setitem(rules.RULES, "add", rules.Rule(lambda call: call[0], "rounded"))
    model = trained(Net(lambda m, x: (y := m.a(x)) + share * m.b(y), a=unit(), b=unit()), where)
    assert_caught(model.to(dtype), torch.randn(2, 8, 6, 6, device=where).to(dtype))


def test_a_wrong_stem_with_zeros_as_the_example(where, monkeypatch):  # noqa: F811
    lower = rules.RULES["convolution"].lower

    def mirrored(call):
        weight, convert = call.builder.transpose(call["weight"]), call.convert
        call.convert = lambda item: weight if item is call.named["weight"] else convert(item)
        return lower(call)

    monkeypatch.setitem(rules.RULES, "convolution", rules.Rule(mirrored, "sum"))
    assert_caught(trained(unit(), where), torch.zeros(1, 8, 6, 6, device=where))


@pytest.mark.parametrize("error", [RuntimeError, ValueError])
def test_only_a_bad_value_is_excused_on_the_perturbed_inputs(where, monkeypatch, error):  # noqa: F811
    x, run = torch.randn(4, 4, device=where), Segment.run

    def failing(self, arguments):
        if not any(torch.equal(one, x) for one in arguments):
            raise error("planted")
        return run(self, arguments)

    monkeypatch.setattr(Segment, "run", failing)
    is_fault = error is RuntimeError
    with pytest.warns(UserWarning, match="planted") if is_fault else nullcontext():
        fast = vicino.optimize(nn.Linear(4, 4).to(where), x)
    assert ("(0%)" if is_fault else "(100%)") in str(fast)


def test_ties_and_near_ties_are_no_fault(where):  # noqa: F811
    def forward(self, x):
        best = self.a(x).flatten().topk(100)[1]
        return x.flatten()[best], x.round().flatten().topk(50)[1], self.a(x).argmax(1)

    model = trained(Net(forward, a=unit()), where).bfloat16()
    assert "(100%)" in str(
        vicino.optimize(model, torch.randn(2, 8, 16, 16, device=where).bfloat16())
    )


def test_a_graph_that_torch_runs_faster_stays_there(where, monkeypatch):  # noqa: F811
    monkeypatch.setattr(verify, "SLOWER", 0)
    x = torch.randn(4, 4, device=where)
    assert "because torch runs it faster" in str(vicino.optimize(nn.Linear(4, 4).to(where), x))


def test_a_sum_whose_terms_cancel_is_no_objection():
    for seed in range(4):
        x = torch.randn(300, 3, generator=torch.Generator().manual_seed(seed))
        x -= x.mean()
        fast = vicino.optimize(Net(lambda _, x: (x.sum(), x.mean())), x)
        assert "differs" not in str(fast)
