"""An optimized model gives the model's own result, whatever its code and however it is called."""

import copy
import dataclasses
import random
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from optimized import Net, assert_same, checked, trained, unit, where  # noqa: F401
from vicino._optimize import programs
from vicino._optimize.layers import Convolution


@pytest.fixture
def x(where):  # noqa: F811
    return torch.randn(2, 8, 6, 10, device=where)


def deep():
    return nn.Sequential(*(unit() for _ in range(4)))


def net(function, x, **members):
    return trained(Net(function, a=deep(), b=unit(), **members), x.device)


def test_the_model_is_left_alone_and_later_changes_are_not_seen(x):
    model = trained(deep(), x.device)
    before = copy.deepcopy(model)
    fast = checked(model, x)
    assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0, check_stride=True)
    assert all(weight.requires_grad for weight in model.parameters())
    assert not any("forward" in vars(module) for module in model.modules())
    model[0][0].weight.data.zero_()
    for other in (x, x[:1], x[:1]):
        assert_same(fast, before, other)


def test_an_output_stays_valid(x):
    fast = checked(trained(deep(), x.device), x)
    first = fast(x)
    kept = first.clone()
    fast(-x)
    assert torch.equal(first, kept)


def test_a_branch_on_the_data(x):
    model = net(lambda m, x: m.a(x) if x.mean() > 0 else m.b(x), x)
    fast = vicino.optimize(model, x + 1)
    for shift in (1, -1, -1, -1, 1):
        assert_same(fast, model, x + shift)
    assert "its own code runs in torch, because its Python code depends on the data" in str(fast)
    assert "in Vicino: convolution (4)" in str(fast)
    assert "in Vicino: convolution (1)" in str(fast)


@pytest.mark.parametrize(
    "read", [lambda t: t.item(), lambda t: t.tolist(), lambda t: float(t.cpu().numpy())]
)
def test_a_number_from_the_data_is_not_frozen(x, read):
    checked(net(lambda m, x: m.a(x) * read(x.max()), x), x)


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Found:
    scores: torch.Tensor
    label: str


def test_nested_inputs_and_outputs(x):
    def forward(self, frames, *, gain, more=None):
        left, right = frames["pair"]
        out = self.a(left) * gain + (left is right)
        return {"all": [out, (out, None)], "found": Found(self.b(right), frames["name"])}

    model = net(forward, x)
    fast = vicino.optimize(model, {"pair": Pair(x, -x), "name": "n"}, gain=2.0)
    assert "its own code" not in str(fast)
    for pair, gain in [(Pair(-x, x), 2.0), (Pair(x, x), 2.0), (Pair(x, -x), 3.0)] * 2:
        frames = {"pair": pair, "name": "n"}
        with torch.no_grad():
            result, expected = (one(frames, gain=gain) for one in (fast, model))
        assert result["all"][0] is result["all"][1][0]
        assert_close(result["all"], expected["all"], rtol=1e-3, atol=1e-4)
        assert_close(result["found"].scores, expected["found"].scores, rtol=1e-3, atol=1e-4)
        assert result["found"].label == "n"
    assert_same(
        lambda *a, **k: fast(*a, **k)["all"],
        lambda *a, **k: model(*a, **k)["all"],
        frames,
        gain=1,
        more=object(),
    )


def test_an_input_that_is_changed_in_place(x):
    model = net(lambda m, x, y: m.a(x.relu_()) + y, x)
    example = x.clone()
    fast = vicino.optimize(model, example, -x)
    assert torch.equal(example, x)
    for second in (lambda _: -x, lambda own: own[:]):
        ours, theirs = x.clone(), x.clone()
        with torch.no_grad():
            assert_close(
                fast(ours, second(ours)), model(theirs, second(theirs)), rtol=1e-3, atol=1e-4
            )
        assert torch.equal(ours, x.relu())


def fills_its_dict(self, batch):
    batch["out"] = self.a(batch["x"])


def test_a_dict_that_is_filled(x):
    model, batch = net(fills_its_dict, x), {"x": x}
    vicino.optimize(model, batch)(batch)
    assert_close(batch["out"], model.a(x), rtol=1e-3, atol=1e-4)


def counts(self, x):
    self.calls += 1
    return self.a(x) * self.calls


def remembers(self, x):
    self.history.append(self.a(x))
    return sum(self.history)


def moves_a_buffer(self, x):
    self.a[0][1].running_mean += x.mean()
    return self.a(x)


def steers_its_child(self, x):
    self.a[3][2] = nn.Identity() if x.mean() > 0 else self.b[2]
    return self.a(x)


@pytest.mark.parametrize("forward", [counts, remembers, moves_a_buffer, steers_its_child])
def test_a_model_with_a_state(x, forward):
    model = net(forward, x, calls=0, history=[])
    fast = vicino.optimize(model, x + 1)
    for shift in (1, 1, -1, -1, -1, -1, 1, 1, -1, 1, -1, 1, -1, 1):
        assert_same(fast, model, x + shift)


def takes_a_gain(self, x, gain=None):
    if gain is not None:
        self.gain = gain
    return self.a(x) * self.gain


def test_a_state_that_only_other_calls_change(x):
    model = net(takes_a_gain, x, gain=1)
    fast = vicino.optimize(model, x)
    for gain in (None, 2, None, None, None, 3, None):
        assert_same(fast, model, x, *([gain] if gain else []))


def branches_on_wide_images(self, x):
    if x.shape[-1] > 5:
        self.gain = 1 if x.sum() > 0 else 2
    return self.a(x) * self.gain


def test_a_module_without_programs_is_not_searched_for_changes(x):
    model, x = net(branches_on_wide_images, x, gain=1), x.abs()
    fast = vicino.optimize(model, x)
    for sign in (-1, 1, -1):
        assert_same(fast, model, sign * x)
    assert fast.parts[0].changes == 0

    # A program is made with a gain of 2. Then the gain is again what `optimize` first saw.
    for one in (*[x[..., :5]] * 3, x, *[x[..., :5]] * 3):
        assert_same(fast, model, one)
    assert fast.parts[0].changes == 1


def test_hooks_are_called(x):
    model, seen = trained(nn.Sequential(deep(), unit()), x.device), []
    model[1][0].register_forward_hook(lambda _module, _inputs, out: seen.append(out.clone()))
    fast = vicino.optimize(model, x)
    assert_same(fast, model, -x)
    assert_close(seen[-2], seen[-1], rtol=1e-3, atol=1e-4)
    assert "a module in it has a hook" in str(fast)


def test_a_graph_module_keeps_its_hook(x):
    model = torch.fx.symbolic_trace(trained(deep(), x.device)).eval()
    model.register_forward_hook(lambda _module, _inputs, out: out + 1)
    assert "its own code" not in str(checked(model, x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_reparametrised_weights(x):
    norms = nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm
    checked(trained(nn.Sequential(*(norm(nn.Conv2d(8, 8, 1)) for norm in norms)), x.device), x)


def test_random_numbers_stay_random(x):
    fast = vicino.optimize(net(lambda m, x: m.a(x) + torch.rand(10, device=x.device), x), x)
    assert not torch.equal(fast(x), fast(x))


def test_another_result_on_the_examples_is_an_error(x):
    draws = random.Random(0)
    model = net(lambda m, x: m.a(x) * draws.uniform(1, 9), x)
    with pytest.raises(RuntimeError, match="gives another result: tensor 0 has a norm of"):
        vicino.optimize(model, x)


def test_other_sizes_share_the_weights_and_few_are_kept(x, monkeypatch):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 2)
    model = trained(unit(), x.device)
    fast = vicino.optimize(model, x)
    for width in (3, 4, 5, 3, 4, 5, 6, 6, 10):
        assert_same(fast, model, x[..., :width])
    assert_same(fast, model, x[:0])
    known = list(fast.parts[0].programs.known.values())
    assert len(known) == 2
    layers = [next(program.module.children()) for program in known]
    assert layers[0].weights.weight is layers[1].weights.weight
    assert layers[0].kept is layers[1].kept


def test_threads_and_streams(x):
    model = trained(deep(), x.device)
    fast = vicino.optimize(model, x)
    inputs = [torch.randn_like(x)[: 1 + number % 2] for number in range(6)]
    expected = [model(one).detach() for one in inputs]
    streams = [torch.cuda.Stream() if x.is_cuda else None for _ in inputs]
    if x.is_cuda:
        torch.cuda.synchronize()

    def work(number):
        with torch.cuda.stream(streams[number]) if x.is_cuda else nullcontext():
            return [fast(inputs[number]).cpu() for _ in range(40)]

    with ThreadPoolExecutor(6) as pool:
        for results, wanted in zip(pool.map(work, range(6)), expected, strict=True):
            assert_close(results, [wanted.cpu()] * 40, rtol=1e-3, atol=1e-4)


def test_inference_mode(x):
    model = trained(deep(), x.device)
    with torch.inference_mode():
        fast = checked(model, x.clone())
    assert_same(fast, model, x)


@pytest.mark.gpu
def test_within_the_callers_own_graph():
    model, x = trained(deep(), "cuda"), torch.randn(2, 8, 6, 10, device="cuda")
    fast, graph = vicino.optimize(model, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = fast(x)
    x.neg_()
    graph.replay()
    assert torch.equal(out, fast(x))


def test_what_is_refused():
    model, x = trained(deep()), torch.randn(1, 8, 4, 4)
    fast = vicino.optimize(model, x)
    for call in (fast, lambda given: vicino.optimize(model, given)):
        with pytest.raises(ValueError, match="an input needs a gradient"):
            call(x.clone().requires_grad_())
    with pytest.raises(RuntimeError, match="cannot be trained"):
        fast.train()
    with pytest.raises(RuntimeError, match="cannot be moved or converted"):
        fast.half()
    assert fast.to("cpu").float().eval() is fast
    with pytest.raises(TypeError, match="cannot be saved or copied"):
        copy.deepcopy(fast)
    with pytest.raises(TypeError, match="needs example inputs"):
        vicino.optimize(model)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        vicino.optimize(torch.relu, x)
    with pytest.raises(RuntimeError, match="to have 8 channels"):
        fast(x[:, :5])
    model[2][1].train()
    with pytest.raises(ValueError, match=r"model\.2\.1 is in training mode"):
        vicino.optimize(model, x)


def test_the_backend_follows_the_weights(x, monkeypatch):
    torch.compiler.reset()
    calls, run = [], Convolution.in_vicino
    monkeypatch.setattr(Convolution, "in_vicino", lambda *given: calls.append(1) or run(*given))
    models = [net(lambda m, x: m.a(x) if x.mean() > 0 else m.b(x), x) for _ in range(2)]
    for model in models:
        fast = torch.compile(model, backend="vicino")
        for shift in (1, 1, -1):
            assert_same(fast, model, x + shift)
        with torch.no_grad():
            model.a[0][0].weight.neg_()
            model.a[1][1].running_mean.add_(1)
        for _ in range(3):
            assert_same(fast, model, x + 1)
    assert len(calls) > 8
    with pytest.warns(UserWarning, match="is for inference"):
        fast(x + 1).sum().backward()
    assert model.a[0][0].weight.grad is not None


@torch.no_grad()
def test_the_backend_under_autocast(x):
    torch.compiler.reset()
    model = trained(deep(), x.device)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_close(torch.compile(model, backend="vicino")(x), model(x), rtol=0.03, atol=0.03)
