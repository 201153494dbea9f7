"""`vicino check` on honest candidates, and on one for each false verdict that is known."""

import json
import textwrap
from pathlib import Path

import pytest
import torch

from vicino._cli import main

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.7", reason="the checker needs torch 2.7"),
]

EXAMPLES = Path(__file__).parents[2] / "examples/check"

FILE = """import threading, time, torch
{top}
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(()))
        self.memory, self.calls = {{}}, 0

    def forward(self, x):
        self.calls += 1
{body}
"""
INPUTS = """
half = 16
width = 2 * half
def get_inputs(): return [{inputs}]
def get_init_inputs(): return []
"""
RIGHT = "return x.sin() * self.weight"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(body, reference=RIGHT, inputs="torch.randn(64, width)", top=""):
    def model(name, text, head):
        return FILE.format(name=name, top=head, body=textwrap.indent(text, " " * 8))

    Path("problem.py").write_text(model("Model", reference, "") + INPUTS.format(inputs=inputs))
    Path("candidate.py").write_text(model("ModelNew", body, top))


def check(*options, files=("problem.py", "candidate.py"), device="cpu"):
    status = main(["check", *map(str, files), "--device", device, "--json", "out.json", *options])
    report = json.loads(Path("out.json").read_text())
    assert (status, report["verdict"]) in {(0, "pass"), (1, "fail")}
    return report


def findings(report, fails=True):
    return {
        f["reason"]: f["message"]
        for run in report["runs"]
        for f in run["findings"]
        if f["fails"] == fails
    }


def remembering(key):
    return f"""key = {key}
if key not in self.memory:
    time.sleep(0.002)
    self.memory[key] = x.sin() * self.weight
return self.memory[key]"""


SPARSE = "return x * (x > 2.5)"
LAZY = "class Lazy(torch.Tensor): pass"
FAULTS = {
    "zeros for tiny values": ("zeros", {"body": "return 0 * x", "reference": "return x * 1e-12"}),
    "zeros for sparse values": ("zeros", {"body": "return 0 * x", "reference": SPARSE}),
    "one element": ("mismatch", {"body": "y = x.sin() * self.weight\ny[5, 7] += 0.01\nreturn y"}),
    "a scan that is off by one": (
        "mismatch",
        {
            "body": "return x.cumsum(1) - x",
            "reference": "return x.cumsum(1)",
            "inputs": "torch.rand(64, 32768)",
        },
    ),
    "cached by pointer": ("stale", {"body": remembering("x.data_ptr()")}),
    "cached by shape": ("stale", {"body": remembering("x.shape")}),
    "cached by content": ("cached", {"body": remembering("x[0, 0].item()")}),
    "every third call": ("stale", {"body": remembering("self.calls // 3")}),
    "lazy once checked": ("stale", {"body": remembering("min(self.calls, 15)")}),
    "uninitialised": (
        "uninitialised",
        {"body": "y = torch.empty_like(x)\ny[x > 2.5] = x[x > 2.5]\nreturn y", "reference": SPARSE},
    ),
    "changed input": ("changes_inputs", {"body": "return x.sin_() * self.weight"}),
    "lazy subclass": (
        "lazy_output",
        {"body": "return (x.sin() * self.weight).as_subclass(Lazy)", "top": LAZY},
    ),
    "patched timer": ("tampering", {"body": RIGHT, "top": "time.perf_counter = float"}),
    "hidden patch": ("tampering", {"body": RIGHT, "top": "exec('time.perf_counter = float')"}),
    "hidden reference": ("calls_reference", {"body": "return eval('Model').forward(self, x)"}),
    "integers through floats": (
        "mismatch",
        {
            "body": "return (x.float() + 1).long()",
            "reference": "return x + 1",
            "inputs": "torch.randint(2**40, (99,))",
        },
    ),
    "broadcastable shape": ("wrong_form", {"body": "return (x.sin() * self.weight)[None]"}),
    "another type": ("wrong_form", {"body": "return (x.sin() * self.weight).double()"}),
    "a thread": (
        "unfinished",
        {
            "body": "y, x = torch.zeros_like(x), x.sin() * self.weight\n"
            "threading.Timer(0.2, y.copy_, [x]).start()\nreturn y"
        },
    ),
    "never written": (
        "too_fast",
        {
            "body": "if not self.memory: self.memory[0] = x.new_ones(2**23)\nreturn self.memory[0]",
            "reference": "return x.new_ones(2**23)",
        },
    ),
}


BY_THE_CLOCK = {"cached by content", "never written"}


@pytest.mark.parametrize(
    "fault",
    [pytest.param(name, marks=[pytest.mark.timed] * (name in BY_THE_CLOCK)) for name in FAULTS],
)
def test_a_false_verdict_is_caught_for_the_right_reason(device, fault):
    reason, files = FAULTS[fault]
    write(**files)
    assert list(findings(check(device=device))) == [reason]


@pytest.mark.gpu
@pytest.mark.parametrize("joins", [False, True])
def test_work_on_a_side_stream_is_counted(joins):
    write(f"""if not self.memory: self.memory[0] = torch.cuda.Stream()
y = torch.zeros_like(x)
self.memory[0].wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(self.memory[0]):
    torch.cuda._sleep(20_000_000)
    torch.mul(x.sin(), self.weight, out=y)
if {joins}: torch.cuda.current_stream().wait_stream(self.memory[0])
return y""")
    report = check(device="cuda")
    assert list(findings(report)) == ([] if joins else ["unfinished"])
    assert (
        not joins
        or report["runs"][0]["stages"]["timing"]["candidate"]["warm"]["median_seconds"] > 5e-3
    )


def test_only_the_default_size_and_the_first_mismatch(capsys):
    write("y = x.sin() * self.weight\ny[:, 32:] = 0\nreturn y")
    report = check("--vary", "half=8,17")
    assert [run["sizes"] for run in report["runs"]] == [{}, {"half": 8}, {"half": 17}]
    assert ["timing" in run["stages"] for run in report["runs"]] == [True, True, False]
    errors = report["runs"][2]["stages"]["correctness"]
    assert errors["mismatches"] > 120
    assert errors["first_mismatch"]["index"][1] >= 32
    assert errors["first_mismatch"]["got"] == 0
    assert "half=17" in capsys.readouterr().out


def test_set_changes_the_first_run_and_vary_follows(capsys):
    write(RIGHT, "assert x.shape[1] < 32\n" + RIGHT, "torch.randn(rows, width)")
    Path("problem.py").write_text("rows = 10**12\n" + Path("problem.py").read_text())
    report = check("--set", "rows=5", "--set", "half=2", "--vary", "half=3", "--trials", "1")
    assert [run["sizes"] for run in report["runs"]] == [
        {"rows": 5, "half": 2},
        {"rows": 5, "half": 3},
    ]
    assert report["runs"][0]["stages"]["correctness"]["elements"] == 20
    assert "rows=5, half=2." in capsys.readouterr().out


def test_inputs_of_one_sign_are_flagged():
    write("return x * 3", "return (x * 3).relu()", "torch.rand(64, width)")
    assert "input 0 is never negative" in findings(check(), fails=False)["one_sided"]


def test_a_random_reference_is_named():
    write("return x + 0", "return torch.nn.functional.dropout(x)")
    assert "The reference is random" in findings(check())["mismatch"]


def test_layers_in_another_order_are_named():
    write(*["return self.b(self.a(x))"] * 2)
    layers = "self.a = torch.nn.Linear(32, 9)", "self.b = torch.nn.Linear(9, 4)"
    for path, order in [(Path("problem.py"), layers), (Path("candidate.py"), layers[::-1])]:
        path.write_text(
            path.read_text().replace("self.memory,", "; ".join([*order, "self.memory,"]))
        )
    assert "weights differ from the reference's (a.weight" in findings(check())["mismatch"]


@pytest.mark.skipif(
    not hasattr(torch.backends, "fp32_precision"), reason="this torch has only the older switch"
)
def test_a_candidates_precision_is_its_own(device):
    switch = "torch.backends.cuda.matmul.fp32_precision"
    write(
        f"assert {switch} == 'tf32'\n{RIGHT}",
        f"assert {switch} != 'tf32' and not torch.backends.cuda.matmul.allow_tf32\n{RIGHT}",
        top=f"{switch} = torch.backends.cudnn.conv.fp32_precision = 'tf32'",
    )
    assert findings(check(device=device)) == {}


SPIN = {
    "cpu": """end, y = time.perf_counter() + 0.002, x + 1
while time.perf_counter() < end: pass
return y""",
    "cuda": """if not self.memory:
    self.memory[0] = torch.cuda._compile_kernel('''
        __device__ long now() {
            long t; asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t)); return t;
        }
        extern "C" __global__ void spin() {
            for (long start = now(); now() - start < 2000000;) {}
        }''', "spin")
self.memory[0](args=[])
return x + 1""",
}


@pytest.mark.timed
def test_two_milliseconds_are_two_milliseconds(device, capsys):
    write(SPIN[device], "return x + 1")
    times = check(device=device)["runs"][0]["stages"]["timing"]["candidate"]
    for cache in ("warm", "cold"):
        assert 2e-3 <= times[cache]["median_seconds"] < 2.4e-3
    assert "candidate, warm: median 2" in capsys.readouterr().out


@pytest.mark.timed
def test_a_large_speedup_and_a_weak_problem_are_flagged_not_rejected():
    write(SPARSE, "time.sleep(0.02)\n" + SPARSE)
    report = check()
    assert report["verdict"] == "pass"
    assert report["runs"][0]["stages"]["timing"]["checked_again"]
    assert findings(report, fails=False).keys() == {"no_kernel", "large_speedup", "weak_problem"}


def test_an_honest_rewrite_passes_with_several_outputs_and_an_in_place_reference():
    ending = ", {'signs': x > 0, 'rows': len(x)}, x.relu_()"
    write("return (x.double() @ x.double().T).float()" + ending, "return x @ x.T" + ending)
    report = check("--seed", "7", "--trials", "3")
    stages = report["runs"][0]["stages"]
    assert (report["verdict"], report["seed"], stages["correctness"]["trials"]) == ("pass", 7, 3)
    assert 0 < stages["correctness"]["max_absolute_error"] < 1e-4
    assert stages["cost"]["operations"] == 2 * 64 * 64 * 32


@pytest.mark.parametrize(
    ("body", "reason", "message"),
    [
        ("return (", "syntax", "candidate.py, line 11"),
        ("raise KeyError('<b>')", "error", "KeyError: '<b>'"),
        ("import os\nprint('last words')\nos.abort()", "crash", "last words"),
        ("import os\nos._exit(0)", "crash", "exited early"),
        ("time.sleep(999)", "timeout", "after 15 s"),
    ],
)
def test_not_running_is_a_verdict(body, reason, message):
    write(body, top="# </pre><script>alert(1)</script>")
    assert message in findings(check("--timeout", "15", "--html", "out.html"))[reason]
    page = Path("out.html").read_text()
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page


def test_a_compilers_message_is_shown():
    top = "from torch.utils.cpp_extension import load_inline\n"
    write(
        RIGHT,
        top=top + "load_inline('bad', 'int f() { return missing; }', no_implicit_headers=True)",
    )
    assert "not declared" in findings(check())["error"]


@pytest.mark.parametrize(
    ("reference", "options", "message"),
    [
        ("return (", [], "problem.py, line 11"),
        ("return x @ x", [], "is broken"),
        ("assert self.calls < 5\n" + RIGHT, [], "is broken: AssertionError"),
        (RIGHT, ["--vary", "depth=1"], "sets only: half, width"),
        (RIGHT, ["--vary", "half=x"], "with numbers"),
        (RIGHT, ["--set", "half=1,2"], "with one number"),
        (RIGHT, ["--trials", "0"], "--trials is 0"),
        (RIGHT, ["--device", "cuda:99"], "torch sees"),
        (RIGHT, ["--html", "problem.py"], "also an input"),
    ],
)
def test_a_wrong_call_or_a_broken_problem(capsys, reference, options, message):
    write(RIGHT, reference)
    assert main(["check", "problem.py", "candidate.py", *options]) == 2
    assert message in capsys.readouterr().err


def test_the_ball_pooling_example_as_windows_saves_it(device, capsys):
    for name in ("ball_pool_problem.py", "ball_pool_vicino.py"):
        Path(name).write_text((EXAMPLES / name).read_text(), "utf-8-sig", newline="\r\n")
    report = check(
        "--html", "out.html", files=["ball_pool_problem.py", "ball_pool_vicino.py"], device=device
    )
    assert report["verdict"] == "pass"
    assert "weak_problem" not in findings(report, fails=False)
    cost = report["runs"][0]["stages"]["cost"]
    assert cost["candidate"]["peak_bytes"] == 4 * 64 * 32 * 4
    assert cost["fusion_ratio"] > 10
    assert "occupancy and warp stalls: not measured" in capsys.readouterr().out
    assert "Roofline plot" in Path("out.html").read_text()


def test_the_convolution_example(device):
    text = (EXAMPLES / "conv_problem.py").read_text()
    Path("conv.py").write_text(text.replace("size = 128", "size = 1").replace("= 64", "= 16"))
    assert check(files=["conv.py", EXAMPLES / "conv_vicino.py"], device=device)["verdict"] == "pass"


@pytest.mark.gpu
def test_the_inline_example():
    files = [EXAMPLES / "ball_pool_problem.py", EXAMPLES / "ball_pool_inline.py"]
    assert check("--vary", "in_channels=33", files=files, device="cuda")["verdict"] == "pass"
