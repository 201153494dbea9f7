"""Bundles are made on the CPU. tests/cpp/bundle_test.cpp covers their format."""

import sys

import pytest

from vicino import _core
from vicino._cli import main

# Without torch, which would bring its own NVRTC.
PROGRAM = """
import sys, numpy as np, vicino
from vicino import _core
def pipeline(put, side):
    rng = np.random.default_rng(0)
    points = vicino.lift(put(rng.integers(900, 1100, (side, side), np.uint16)), (99, 99, 0, 0), 1e3)
    features = put(rng.random((side * side, 8), np.float32))
    centres = vicino.group(points, vicino.farthest_points(points, 16))
    return vicino.ball_pool(points, centres, features, 0.05, max_neighbors=200)
"""
ON_GPU = """
for side in (8, 40, 200):
    print((pipeline(lambda a: _core.upload(a, 0), side).numpy() == pipeline(np.array, side)).all())
print("libnvrtc" in open("/proc/self/maps").read())
on_gpu = _core.upload(np.eye(3), 0)
try:
    vicino.knn(on_gpu, on_gpu, 1)
except RuntimeError as error:
    print(error)
"""


def precompile(arch, bundle, code=PROGRAM + "pipeline(np.array, 8)"):
    return main(["precompile", "--arch", arch, "-o", str(bundle), "--", sys.executable, "-c", code])


def test_a_bundle_is_made_without_a_gpu_and_opened_without_nvrtc(tmp_path, run_python):
    conv = "\nx = np.ones((1, 8, 9, 9), np.float16); vicino.conv2d(x, x)"
    assert precompile("sm_87", tmp_path / "app", PROGRAM + "pipeline(np.array, 8)" + conv) == 0
    data = (tmp_path / "app").read_bytes()
    assert data.startswith(b"vicino bundle 1\n")
    assert data.split(b"\n")[2].startswith(b"87 ")
    # A cloud of 64 points needs neither the grid nor the cap, but larger ones will.
    for part in (b"lift_pixels", b"grid_balls", b".queue = 1024", b"TiledConv"):
        assert part in data
    info = "from vicino._cli import main; main(['info'])"
    report = run_python(info, VICINO_BUNDLE=str(tmp_path / "app"), VICINO_NVRTC="/none")
    assert "kernels for sm_87" in report


@pytest.mark.parametrize(
    ("arch", "code", "status", "message"),
    [
        ("sm_60", "", 2, "arch is sm_60"),
        ("sm_80", "pass", 2, "called no operator"),
        ("sm_80", "raise SystemExit(3)", 1, "status 3"),
    ],
)
def test_a_failure_keeps_the_old_bundle(tmp_path, capsys, arch, code, status, message):
    (tmp_path / "app").write_text("old")
    assert precompile(arch, tmp_path / "app", code) == status
    assert message in capsys.readouterr().err
    assert (tmp_path / "app").read_text() == "old"


@pytest.mark.gpu
def test_a_bundle_serves_every_size_without_nvrtc(tmp_path, run_python):
    assert precompile(f"sm_{_core.gpus()[0].arch}", tmp_path / "app") == 0
    settings = {"VICINO_BUNDLE": str(tmp_path / "app"), "VICINO_NVRTC": "/none", "VICINO_ARCH": ""}
    *results, miss = run_python(PROGRAM + ON_GPU, **settings).splitlines()
    assert results == ["True", "True", "True", "False"]
    assert "no such call was recorded" in miss


EMPTY_CALLS = """
import torch, vicino
vicino.box_iou(torch.ones(2, 7), torch.ones(0, 7))
model = torch.compile(lambda x: (x.sum(0), x.topk(0).values, x.softmax(1)), backend="vicino")
model(torch.ones(5, 0))
"""


def test_empty_calls_give_their_kernels(tmp_path):
    assert precompile("sm_80", tmp_path / "app", EMPTY_CALLS) == 0
    assert b"overlap_tiles" in (tmp_path / "app").read_bytes()
