"""An optimized model gives the model's own result, whatever its code and however it is called."""

import copy
import dataclasses
import gc
import itertools
import pickle
import threading
import weakref
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from optimized import Net, assert_same, assert_whole, checked, needs_dynamo, trained, unit, where  # noqa: F401

pytestmark = needs_dynamo


@pytest.fixture
def x(where):  # noqa: F811
    return torch.randn(2, 8, 6, 10, device=where)


def deep():
    return nn.Sequential(*(unit() for _ in range(2)))


def net(function, x, **members):
    return trained(Net(function, a=deep(), b=unit(), **members), x.device)


def fused_step(model):
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.AdamW(model.parameters(), 0.05, fused=True).step()


def replaces_a_weight(model):
    model[1][0].weight = nn.Parameter(model[1][0].weight.detach().flip(0))


CHANGES = [
    fused_step,
    replaces_a_weight,
    lambda model: model[0][0].weight.data[3, 2, 1, 0].add_(1),
    lambda model: setattr(model[0][1].bias, "data", model[0][1].bias.data + 1),
    lambda model: model.train()(torch.rand(2, 8, 3, 3).to(model[0][0].weight)),  # new statistics
    lambda model: model.load_state_dict(trained(deep()).state_dict()),
]


@pytest.mark.parametrize("how", ["optimize", "compile"])
def test_weights_are_live(x, how):
    model = trained(nn.Sequential(unit()[:2], unit()[:2]), x.device)
    fast = checked(model, x) if how == "optimize" else torch.compile(model, backend="vicino")
    before = assert_same(fast, model, x)
    for change in CHANGES:
        change(model)
        model.eval()
        after = assert_same(fast, model, x)
        assert not torch.equal(before, after)
        before = after


def test_it_is_the_model_itself(x):
    model = net(lambda m, x: m.a(x).clamp(min=m.least), x, least=0.0)
    fast = checked(model, x)
    fast.least = 0.5
    assert model.least == 0.5
    assert fast.a is model.a
    assert list(fast.state_dict()) == list(model.state_dict())
    assert assert_same(fast, model, x).min() == 0.5
    assert fast.double() is fast
    assert model.b[0].weight.dtype == torch.float64
    assert fast.train().training
    assert model.a.training


def test_a_copy_is_frozen(x):
    model = trained(deep(), x.device)
    fast = vicino.optimize(model, x)
    expected, copies = fast(x), [copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))]
    fused_step(model)
    for one in copies:
        assert_close(one(x), expected)
        assert_whole(one)


def test_what_the_model_holds_is_never_copied(x):
    checked(net(lambda m, x: m.b(x), x, lock=threading.Lock()), x)


def test_results_share_memory_as_the_models_do(x):
    def forward(self, x):
        y = self.b(x)
        return y, y[:, 2:], y.clone(), x.flatten(1)

    whole, part, separate, flat = vicino.optimize(net(forward, x), x)(x)
    whole.fill_(-1)
    assert (part == -1).all()
    assert (separate >= 0).all()
    assert flat.data_ptr() == x.data_ptr()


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
    assert f"it ends at {__file__}:" in str(fast)
    assert "conv2d (2)" in str(fast)
    assert "conv2d (1)" in str(fast)


def test_a_number_from_the_data_is_not_frozen(x):
    checked(net(lambda m, x: m.b(x) * x.max().item() + float(x.min().cpu().numpy()), x), x)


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
    assert_whole(fast)
    for pair, gain in [(Pair(-x, x), 2.0), (Pair(x, x), 2.0), (Pair(x, -x), 3.0)] * 2:
        frames = {"pair": pair, "name": "n"}
        with torch.no_grad():
            result, expected = (one(frames, gain=gain) for one in (fast, model))
        assert result["all"][0] is result["all"][1][0]
        assert_close(result["all"], expected["all"], rtol=1e-3, atol=1e-4)
        assert_close(result["found"].scores, expected["found"].scores, rtol=1e-3, atol=1e-4)
        assert result["found"].label == "n"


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


def counts(self, x):
    self.calls += 1
    self.counted += 1
    return self.b(x) * self.calls * (-1 if self.counted[0] % 2 else 1) + next(self.turns)


def remembers(self, x):
    self.history.append(self.b(x))
    return sum(self.history)


def moves_a_buffer(self, x):
    self.b[1].running_mean.mul_(0.5).add_(x.mean())
    return self.b(x)


def steers_its_child(self, x):
    try:
        self.b[2] = nn.Identity() if x.mean() > 0 else self.a[0][2]
    except RuntimeError:
        self.b[2] = nn.Tanh()
    return self.b(x)


def prunes_itself(self, x):
    weight = self.b[0].weight
    weight.data = weight.data * (weight.data.abs() > weight.data.abs().mean())
    return self.b(x)


@pytest.mark.parametrize(
    "forward", [counts, remembers, moves_a_buffer, steers_its_child, prunes_itself]
)
def test_a_model_with_a_state_counts_the_examples_as_one_call(x, forward):
    def new():
        torch.manual_seed(0)
        return net(
            forward, x, calls=0, counted=np.zeros(1, int), turns=itertools.count(), history=[]
        )

    fast, model = vicino.optimize(new(), x + 1), new()
    with torch.no_grad():
        model(x + 1)
    for shift in (1, -1, 1):
        assert_same(fast, model, x + shift)


GAIN = 1


def test_a_function_that_never_settles_runs_in_torch_and_is_counted(x, monkeypatch):
    monkeypatch.setattr("vicino._optimize.dynamo.MOST_COMPILES", 2)
    model = Net(lambda _, x: x * len(str(GAIN)))
    fast = vicino.optimize(model, x)
    for digits in range(1, 8):
        monkeypatch.setitem(globals(), "GAIN", "1" * digits)
        assert_close(fast(x), x * digits)
    assert "missed, because the function at" in str(fast)


def test_hooks_are_called_whenever_they_were_added(x):
    def forward(self, x):
        self.a(x)
        return list(self.kept.values())

    def keep(name):
        return lambda _module, _inputs, out: model.kept.update({name: out})

    model = net(forward, x, kept={})
    model.a[0].register_forward_hook(keep("early"))
    fast = checked(model, x)
    model.a[1].register_forward_hook(keep("late"))
    assert len(assert_same(fast, model, -x)) == 2


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_reparametrised_weights_and_a_graph_module(x):
    norms = nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm
    layers = [*(norm(nn.Conv2d(8, 8, 1)) for norm in norms), torch.fx.symbolic_trace(unit())]
    checked(trained(nn.Sequential(*layers), x.device), x)


def test_dropout_that_is_left_on_draws_the_models_numbers(x):
    model = net(lambda m, x: m.b(m.drop(m.a(x))), x, drop=nn.Dropout())
    model.drop.train()
    fast, results = vicino.optimize(model, x), []
    assert not torch.equal(fast(x), fast(x))
    for one in (fast, model):
        torch.manual_seed(1)
        results.append(one(x))
    assert_close(*results, rtol=1e-3, atol=1e-4)


@torch.library.custom_op("vicino_tests::double_into", mutates_args=["out"])
def double_into(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(2 * x)


def test_an_extension_that_fills_new_memory(x):
    def forward(self, x):
        y = self.a(x)
        out = torch.empty_like(y)
        double_into(y, out)
        return self.b(out)

    model = net(forward, x)
    assert_same(torch.compile(model, backend="vicino"), model, x)


def test_other_sizes_compile_once_more(x):
    model = trained(nn.Sequential(unit(), nn.MaxPool2d(2), nn.Flatten(2), nn.Softmax(2)), x.device)
    fast = vicino.optimize(model, x)
    for batch, height, width in [
        (2, 6, 4),
        (1, 6, 4),
        (3, 9, 9),
        (2, 6, 4),
        (2, 6, 10),
        (5, 4, 17),
    ]:
        assert_same(fast, model, torch.randn(batch, 8, height, width, device=x.device))
    # torch 2.11 chooses a CPU's convolution by the batch's size while it traces.
    assert_whole(fast, 3 if x.is_cpu and torch.__version__.startswith("2.11.") else 2)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "forward",
    [
        lambda x, rows: x.new_zeros(3) if rows == 0 else x.amax() + 1,
        lambda x, rows: x.sum() / max(rows, 1),
        lambda x, _: kept.mean() if len(kept := x[x[..., 0] > 0]) else x.new_ones(()),
    ],
)
def test_a_branch_for_empty_frames_is_taken(where, forward, axis):  # noqa: F811
    torch.manual_seed(0)
    model = Net(lambda _, x: forward(x, x.shape[axis]))
    frames = [torch.randn((2,) * axis + (n, 3), device=where) for n in (37, 25, 0, 1, 19)]
    fast = vicino.optimize(model, frames[0])
    for frame in frames:
        assert_same(fast, model, frame)


def voxel_means(x):
    sites, voxels = vicino.voxelize(x, 1.0)
    return vicino.voxel_pool(x, voxels, sites.shape[0])


@pytest.mark.parametrize("rows_of", [lambda x: x * 2, lambda x: x[::2] * 2, voxel_means])
def test_a_squeeze_drops_an_axis_that_comes_to_have_one_row(where, rows_of):  # noqa: F811
    model = Net(lambda _, x: (rows_of(x).squeeze(0).sum(0), torch.squeeze(rows_of(x)) + 1))
    fast = vicino.optimize(model, torch.rand(9, 3, device=where) * 4)
    for rows, side in (5, 4), (1, 4), (2, 4), (7, 1), (6, 4):
        assert_same(fast, model, torch.rand(rows, 3, device=where) * side)
    assert not torch.fx.experimental._config.backed_size_oblivious


@pytest.mark.parametrize(
    "write",
    [
        lambda rows: rows[:, 0].contiguous().add_(1),
        lambda rows: (rows[:, 0].contiguous(), torch._dynamo.graph_break())[0].add_(1),
        lambda rows: torch.nn.functional.hardtanh(rows.T.contiguous(), 0.0, 0.1, True),
        lambda rows: torch.neg(rows[:, :2].flatten(), out=rows[:, :2].reshape(-1)),
    ],
)
@pytest.mark.parametrize("rows_of", [lambda x: x * 2, voxel_means])
def test_a_copy_that_is_a_view_of_one_row_is_written_through(where, rows_of, write):  # noqa: F811
    def forward(_, x):
        rows = rows_of(x)
        write(rows)
        return rows + 1

    model = Net(forward)
    fast = vicino.optimize(model, torch.rand(9, 3, device=where) * 4)
    for rows, side in (5, 4), (1, 4), (2, 4), (7, 1), (6, 4):
        assert_same(fast, model, torch.rand(rows, 3, device=where) * side)


def test_sizes_of_one_still_broadcast_once_all_sizes_vary(where):  # noqa: F811
    model = Net(lambda _, x, mask, shift: (x * mask + x[:, :1], x[0] - x[0, :1] + shift))
    frames = [
        [torch.randn(shape, device=where) for shape in ((2, n, 3), (2, n, 1), (1, 3))]
        for n in (9, 5, 7)
    ]
    fast = vicino.optimize(model, *frames[0])
    for frame in frames:
        assert_same(fast, model, *frame)
    assert_whole(fast, 2)


def test_twenty_models_of_one_class_leave_torchs_settings_alone(x):
    def forward(self, x):
        return self.layer(x) if x.sum() > 0 else x  # Dynamo compiles this for each of them

    configs = torch._dynamo.config, torch.fx.experimental._config
    before = [config.get_config_copy() for config in configs]
    for width in range(1, 21):
        fast = vicino.optimize(Net(forward, layer=nn.Linear(10, width).to(x.device)), x.abs())
        assert "linear (1)" in str(fast)
    assert [config.get_config_copy() for config in configs] == before


def test_a_dropped_model_is_freed(x):
    fast = checked(trained(deep(), x.device), x)
    weight = weakref.ref(fast.get_submodule("0.0").weight)
    del fast
    gc.collect()
    assert weight() is None


def test_inference_mode(x):
    model = trained(deep(), x.device)
    with torch.inference_mode():
        fast = checked(model, x.clone())
    assert_same(fast, model, x)


def test_what_is_refused():
    model, x = trained(deep()), torch.randn(1, 8, 4, 4)
    fast = vicino.optimize(model, x)
    for call in (fast, lambda given: vicino.optimize(model, given)):
        with pytest.raises(ValueError, match="an input needs a gradient"):
            call(x.clone().requires_grad_())
    with pytest.raises(TypeError, match="needs example inputs"):
        vicino.optimize(model)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        vicino.optimize(torch.relu, x)
    with pytest.raises(RuntimeError, match="to have 8 channels"):
        fast(x[:, :5])


def test_an_index_out_of_range_raises_the_models_error():
    rows, indices = torch.randn(5, 3), torch.tensor([0, 4])
    fast = vicino.optimize(Net(lambda _, rows, indices: rows[indices] + 1), rows, indices)
    with pytest.raises(IndexError, match="out of bounds"):
        fast(rows, indices + 1)


def test_the_backend_leaves_training_alone(x):
    model = trained(unit(), x.device)
    with pytest.warns(UserWarning, match="is for inference"):
        torch.compile(model, backend="vicino")(x).sum().backward()
    assert model[0].weight.grad is not None
