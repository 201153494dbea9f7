"""The checker's trial with other values in norms, zero-initialised layers and layer scales."""

import json
from pathlib import Path

import pytest
import torch

from vicino._check import settings, sources, weights
from vicino._check.guards import Guard
from vicino._check.job import Job, Rejected
from vicino._check.subject import Problem
from vicino._check.trials import Trials
from vicino._cli import main

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="the checker needs torch 2.7")

FILE = """import torch
from torch import nn, ones, zeros
from torch.nn import Parameter as P, functional as F
class {name}(nn.Module):
    def __init__(s):
        super().__init__()
        s.fc = nn.Linear(8, 8)
        {layers}
        s.eval().to(torch.{dtype})
    def forward(s, x):
        x = s.fc(x)
        {body}
def get_inputs(): return [torch.randn(32, 8, dtype=torch.{dtype})]
def get_init_inputs(): return []
"""
BATCH = "s.bn = nn.BatchNorm1d(8)", "return s.bn(x)"
LAYER = "s.ln = nn.LayerNorm(8)", "return s.ln(x)"
TWO = "s.a, s.b = nn.LayerNorm(8), nn.LayerNorm(8)", "return s.b(s.a(x).sin())"
ZEROED = "s.out = nn.Linear(8, 8, False); nn.init.zeros_(s.out.weight)", "return x + s.out(x)"
SCALED = "s.gamma = P(1e-6 * ones(8))", "return x + s.gamma * x.sin()"
PRELU = "s.act = nn.PReLU(8)", "return s.act(x)"
MASKED = f"{BATCH[0]}; s.register_buffer('mask', ones(32, 8).tril())", "return s.bn(x) * s.mask"
FOLD = (
    "bn = nn.BatchNorm1d(8); scale = bn.weight / (bn.running_var + bn.eps).sqrt(); "
    "s.fc.weight.data *= scale[:, None]; "
    "s.fc.bias.data = (s.fc.bias - bn.running_mean) * scale + bn.bias"
)
FUSE = "nn.utils.fusion.fuse_linear_bn_eval"
AFFINE = "s.gamma, s.beta = P(ones(8)), P(zeros(8))"
STACKED = "s.all = P(torch.stack([zeros(8), ones(8), ones(8), zeros(8)]), False)"
STATISTICS = "s.bn.running_mean, s.bn.running_var, s.bn.weight, s.bn.bias"

WRONG = {
    "an unused norm": (BATCH, (BATCH[0], "return x")),
    "no norm at all": (BATCH, ("pass", "return x")),
    "no statistics": (BATCH, (BATCH[0], "return x * s.bn.weight + s.bn.bias")),
    "no root": (BATCH, (BATCH[0], f"m, v, w, b = {STATISTICS}; return (x - m) / v * w + b")),
    "no affine step": (LAYER, (LAYER[0], "return F.layer_norm(x, [8])")),
    "a renamed bias is unused": (LAYER, (AFFINE, "return F.layer_norm(x, [8], s.gamma)")),
    "one norm for two": (TWO, ("s.a = nn.LayerNorm(8)", "return s.a(s.a(x).sin())")),
    "swapped norms": (TWO, (TWO[0], "return s.a(s.b(x).sin())")),
    "no zeroed branch": (ZEROED, (ZEROED[0], "return x")),
    "a transposed zero matrix": (ZEROED, (ZEROED[0], "return x + x @ s.out.weight")),
    "a wrong branch under a layer scale": (SCALED, (SCALED[0], "return x + s.gamma * x.cos()")),
    "one slope for all": (PRELU, (PRELU[0], "return F.prelu(x, s.act.weight[:1])")),
    "a scalar gate": (("s.g = P(zeros(()))", "return x + s.g * x.sin()"), ("pass", "return x")),
    "an identity matrix": (("s.m = P(torch.eye(8))", "return x @ s.m"), ("pass", "return x")),
    "beside a truncated normal": (
        (f"{BATCH[0]}; nn.init.trunc_normal_(s.fc.weight, std=0.3)", BATCH[1]),
        ("nn.init.trunc_normal_(s.fc.weight, std=0.3)", "return x"),
    ),
    "a lazy norm": (("s.bn = nn.LazyBatchNorm1d()", BATCH[1]), ("pass", "return x")),
}
RIGHT = {
    "the same layers": (TWO, TWO),
    "renamed": (LAYER, (AFFINE, "return F.layer_norm(x, [8], s.gamma, s.beta)")),
    "names that mean something else": (
        LAYER,
        (
            "s.bias, s.weight = P(ones(8)), P(zeros(8))",
            "return F.layer_norm(x, [8], s.bias, s.weight)",
        ),
    ),
    "packed": (
        LAYER,
        ("s.wb = P(torch.stack([ones(8), zeros(8)]))", "return F.layer_norm(x, [8], *s.wb)"),
    ),
    "folded in __init__": (BATCH, (FOLD, "return x")),
    "folded beside a mask": (MASKED, (FOLD, "return x.tril()")),
    "folded by torch, which makes up a bias of zeros": (
        (f"s.fc.bias = None; {BATCH[0]}", BATCH[1]),
        (f"s.fc.bias = None; {BATCH[0]}; s.eval(); s.fc = {FUSE}(s.fc, s.bn)", "return x"),
    ),
    "folded, and kept": (BATCH, (f"{FOLD}; s.bn = bn", "return x")),
    "copied in the first call": (
        SCALED,
        (SCALED[0], "return x + vars(s).setdefault('kept', s.gamma.clone()) * x.sin()"),
    ),
    "transposed in place": (
        ZEROED,
        (
            f"{ZEROED[0]}; s.out.weight.data = s.out.weight.T.contiguous()",
            "return x + x @ s.out.weight",
        ),
    ),
    "a number read in __init__": (
        ("s.g = P(ones(()))", "return x * s.g"),
        ("s.g = P(ones(())); s.number = s.g.item()", "return x * s.number"),
    ),
    "a mask is a constant": (MASKED, (BATCH[0], "return s.bn(x).tril()")),
    "training uses no running statistics": (
        ("s.bn = nn.BatchNorm1d(8)", "return s.bn.train()(x)"),
        (AFFINE, "return F.batch_norm(x, None, None, s.gamma, s.beta, True)"),
    ),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = settings.current()
    yield
    settings.apply(before)


def write(reference, candidate, dtype="float32"):
    for file, name, (layers, body) in ("p.py", "Model", reference), ("c.py", "ModelNew", candidate):
        Path(file).write_text(FILE.format(name=name, layers=layers, body=body, dtype=dtype))


@torch.no_grad()
def warnings_on(device):
    """Each candidate passes the ordinary trials, and then takes this one."""
    device = torch.empty(0, device=device).device
    problem = Problem(Job("p.py", "c.py", str(device), seed=1, trials=1, tolerance=None), device)
    names = list(weights.trivial_weights(problem.reference))
    model = sources.load(Path("c.py"), "candidate", {}, {}).ModelNew
    trials = Trials(problem, problem.construct(model), Guard(problem), None, lambda: None)
    trials.run(timed=False)
    found = []
    facts = weights.check(trials, model, names, lambda reason, _: found.append(reason))
    assert facts["changed"]
    assert facts["checked"] == (not found)
    return found


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", WRONG)
def test_a_candidate_that_needs_the_initial_values_fails(device, name, dtype):
    write(*WRONG[name], dtype)
    with pytest.raises(Rejected, match="right only at the initial values"):
        warnings_on(device)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_candidate_passes_without_a_warning(device, name, dtype):
    write(*RIGHT[name], dtype)
    assert warnings_on(device) == []


@pytest.mark.parametrize(
    "models",
    [
        (MASKED, (STACKED, "return F.batch_norm(x, *s.all).tril()")),
        (BATCH, (FOLD.replace("+ bn.bias", ""), "return x")),
        (("s.g = P(zeros(8))", "return x + (-s.g).sqrt()"), ("pass", "return x")),
    ],
    ids=["packed beside a mask", "folded wrongly", "other values give NaN"],
)
def test_what_cannot_be_decided_is_a_warning(models):
    write(*models)
    assert warnings_on("cpu") == ["unchecked_weights"]


def test_an_initialiser_that_never_ends_is_no_failure(monkeypatch):
    monkeypatch.setattr(weights, "PATIENCE", 0.1)
    endless = "\n        while zeros(2).any(): pass"
    write(BATCH, (FOLD + endless, "return x"))
    assert warnings_on("cpu") == ["unchecked_weights"]


def test_the_command_reports_it_in_format_1(capsys):
    write(*WRONG["no norm at all"])
    assert main(["check", "p.py", "c.py", "--device", "cpu", "--json", "out.json"]) == 1
    report = json.loads(Path("out.json").read_text())
    (run,) = report["runs"]
    assert report["format"] == 1
    assert run["stages"].keys() >= {"card", "static", "run", "correctness", "timing", "cost"}
    assert [found["reason"] for found in run["findings"] if found["fails"]] == ["ignores_weights"]
    assert "bn.weight, bn.bias, bn.running_mean, bn.running_var" in capsys.readouterr().out
