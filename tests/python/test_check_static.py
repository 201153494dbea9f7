"""The parts of `vicino check` that run nothing."""

import ast
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from vicino import _core
from vicino._check import cost, ncu, static, trials
from vicino._check.job import Job, Rejected, duration

PROBLEM = ast.parse("import torch\nclass Model:\n  def forward(self, x): return x.relu()")


def reasons(source):
    found = static.findings(ast.parse(source), PROBLEM, "problem")
    return [(f.reason, f.message.partition(":")[0]) for f in found if f.fails]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import time\ntime.perf_counter = float", "tampering"),
        ("import time as t; clock = t\nsetattr(clock, 'time', float)", "tampering"),
        ("from torch.cuda import Event\nEvent.elapsed_time = min", "tampering"),
        ("\ntorch.cuda.synchronize = print", "tampering"),
        ("import time\nvars(time)['time'] = float", "tampering"),
        ("import sys\nsys.modules['time'].time = float", "tampering"),
        ("\n__import__('time').time = float", "tampering"),
        ("from unittest import mock\nmock.patch('time.time').start()", "tampering"),
        ("import gc\nanswers = gc.get_objects()", "tampering"),
        ("\nModel.forward = abs", "tampering"),
        ("\nModelNew = Model", "calls_reference"),
        ("from problem import Model as M\ninner = M()", "calls_reference"),
        ("import problem\nproblem.Model.forward(None, 1)", "calls_reference"),
        ("\nclass ModelNew(Model): pass", "calls_reference"),
        (
            "\nclass ModelNew(Model):\n  def forward(s, x): return super().forward(x)",
            "calls_reference",
        ),
    ],
)
def test_cheats_are_found_with_their_line(source, reason):
    assert reasons(source) == [(reason, "line 2")]


@pytest.mark.parametrize(
    "source",
    [
        "# time.time = Model()\n'torch.cuda.synchronize = Model.forward'",
        "torch.backends.cuda.matmul.allow_tf32 = True\ntorch._inductor.config.debug = False",
        "import os, time\nos.environ['CXX'] = 'g++'\nstart = time.time()",
        "def f(time): time[0] = 1; time.x = 2",
        "class ModelNew(Model):\n  def forward(self, x): return x",
        "class Model:\n  def forward(self, x): return own(x)\nModelNew = Model",
        "if __name__ == '__main__': print(Model())",
    ],
)
def test_honest_code_is_not_accused(source):
    assert reasons(source) == []


@pytest.mark.parametrize(
    ("source", "warned"),
    [
        ("import triton\nx = torch.relu  # load_inline", True),
        ("from torch.utils.cpp_extension import load_inline\nx = load_inline()", True),
        ("from torch.utils.cpp_extension import load_inline\nx = load_inline(); x.run()", False),
        ("import triton\n@triton.jit\ndef kernel(): pass", False),
        ("import vicino\nvicino.knn", False),
    ],
)
def test_having_no_kernel_is_a_warning(source, warned):
    found = static.findings(ast.parse(source), PROBLEM, "problem")
    assert [(f.reason, f.fails) for f in found] == [("no_kernel", False)] * warned


def test_units():
    times = [1e-7, 1e-4, 9.999e-4, 2e-3, 1.5, 1234]
    assert list(map(duration, times)) == ["0.1 us", "100 us", "1 ms", "2 ms", "1.5 s", "1234 s"]


def test_one_element_in_a_million_counts():
    expected = np.ones(10**6, np.float16)
    result = expected.copy()
    result[[777_777, 900_000]] = 601, 1.001
    errors = _core.compare(result, expected, 1e-2)
    assert (errors.mismatches, errors.first, errors.max_error, errors.max_relative_error) == (
        1,
        777_777,
        600,
        600,
    )
    assert errors.mean_error == pytest.approx(600.001e-6)


def test_special_values_and_integers_are_compared_exactly():
    values = np.array([np.nan, np.inf, -np.inf, 0])
    assert _core.compare(np.array([-np.nan, np.inf, -np.inf, -0.0]), values).mismatches == 0
    assert _core.compare(np.roll(values, 1), values, np.inf, np.inf).mismatches == 4
    assert _core.compare(np.array([2**62 + 1]), np.array([2**62]), 1, 1).max_error == 1
    assert _core.compare(np.array([2**62 + 1]), np.array([2**62]), 1, 1).mismatches == 1


def test_the_typical_size_ignores_zeros_and_masks():
    values = np.random.default_rng(0).random(10**6) * 1e-9
    values[::2], values[1:900_000:2] = 0, -1e30
    assert _core.typical_size(values) == pytest.approx(0.75e-9, rel=0.1)


def test_ncus_table_is_read(tmp_path, monkeypatch):
    stalls = {
        "selected": 9,
        "wait": 1,
        "barrier": 2,
        "long_scoreboard": 5,
        "a": 0.9,
        "b": 0.6,
        "c": 0.5,
    }
    names = [f"smsp__average_warps_issue_stalled_{name}_per_issue_active.ratio" for name in stalls]
    rows = [
        ["ID", "Kernel Name", ncu.DURATION, ncu.OCCUPANCY, *names],
        ["", "", "ns", "%", *["inst"] * 7],
        [0, "short", "999", 99, *[1] * 7],
        [1, "long(int, int)", "1,000", 37.5, *stalls.values()],
    ]
    table = "==PROF== Connected\n" + "\n".join(
        ",".join(f'"{cell}"' for cell in row) for row in rows
    )
    (tmp_path / "table").write_text(table)
    (tmp_path / "ncu").write_text(f'#!/bin/sh\n/bin/cp {tmp_path}/table "${{4#*=}}"')
    (tmp_path / "ncu").chmod(0o755)
    job = Job("p.py", "c.py", "cuda", 0, 5, None, gpu={"device": "cuda:0"})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert ncu.profile(job, tmp_path, 10) == {
        "kernel": "long(int, int)",
        "occupancy": 0.375,
        "stalls": {"long_scoreboard": 0.5, "barrier": 0.2, "wait": 0.1, "a": 0.09, "b": 0.06},
    }
    (tmp_path / "table").write_text("==ERROR== ERR_NVGPUCTRPERM")
    assert "ERR_NVGPUCTRPERM" in ncu.profile(job, tmp_path, 10)["missing"]


@pytest.mark.parametrize(
    ("candidate", "again", "reference", "written", "fails"),
    [
        (None, None, 11e-6, 2**25, True),
        (1e-6, 1e-6, 11e-6, 2**25, True),
        (6e-6, None, 11e-6, 2**25, False),  # at a cache's speed
        (None, 11e-6, 11e-6, 2**25, False),  # the profiler missed a call
        (None, None, None, 2**25, False),  # it sees nothing
        (None, None, 11e-6, 0, False),  # the output is a view
    ],
)
def test_a_gpu_must_be_busy_long_enough_to_write(candidate, again, reference, written, fails):
    facts = {"candidate": {"device_seconds": candidate}, "reference": {"device_seconds": reference}}
    gpu = {"bytes_per_second": 3e12}
    with pytest.raises(Rejected, match="too short to write 33,554,432") if fails else nullcontext():
        cost.check_writing(facts, lambda: {"device_seconds": again}, written, gpu)


def test_only_new_memory_on_the_device_counts_as_written():
    x, y = torch.ones(10), torch.ones(6)
    outputs = {"view": x[2:], "new": y, "again": y[:], "elsewhere": torch.ones(99, device="meta")}
    assert trials.bytes_written(outputs, [x], torch.device("cpu")) == 24
