import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[2]
measures_memory = pytest.mark.skipif(
    torch.__version__ < "2.7", reason="it measures memory as the checker does"
)


def run(script, *arguments):
    quick = os.environ | {"VICINO_BENCHMARK_TIME": "0"}
    return subprocess.check_output(
        [sys.executable, ROOT / script, *arguments], text=True, env=quick
    )


@pytest.fixture
def cases(tmp_path):
    points = np.random.default_rng(0).random((2, 300, 3), np.float32)
    np.savez(tmp_path / "mine", points=points, queries=points[:, :9], features=points, radius=0.3)
    return tmp_path


def test_ball_pool_on_a_folder_of_cases(cases):
    table = run("benchmarks/ball_pool.py", "--cases", cases, "--device", "cpu")
    assert "| mine | 2, 300, 9, 3 |" in table
    assert "Speed-up over SciPy" in table
    assert "differ" not in table


def test_searches(cases, device):
    assert (
        run("benchmarks/searches.py", "--cases", cases, "--device", device).count("| mine |") == 3
    )


def test_adapters(cases):
    tables = run("benchmarks/adapters.py", "--cases", cases, "--device", "cpu", "--chamfer", "500")
    assert tables.count("| mine |") == 3


def test_detection(tmp_path, device):
    np.save(tmp_path / "scan.npy", np.random.default_rng(0).random((300, 3)))
    options = "--scan", tmp_path / "scan.npy", "--scale", "0.01", "--budget", "0.01"
    assert run("benchmarks/detection.py", *options, "--device", device).count("| NMS of ") == 4


def test_uneven_clouds(device):
    table = run("benchmarks/uneven.py", "--points", "3000", "--device", device)
    assert table.count("| 16 nearest: ") == 9


def test_a_robots_calls(tmp_path):
    np.random.default_rng(0).random((5000, 4), np.float32).tofile(tmp_path / "sweep.bin")
    table = run("benchmarks/robot.py", "--sweep", tmp_path / "sweep.bin", "--budget", "0")
    assert table.count("| `group`, C = ") == 3


@measures_memory
def test_training(cases, device):
    tables = run("benchmarks/training.py", "--cases", cases, "--device", device, "--batches", "1")
    assert tables.count("| mine |") == 1
    assert "| 1 | training step |" in tables


def test_conv_on_the_cpu():
    assert "| rgbd-stem |" in run(
        "benchmarks/conv.py", "--only", "rgbd-stem", "--device", "cpu", "--fused"
    )


def test_a_gradient_on_the_cpu():
    options = "--only", "depthwise-b1", "--device", "cpu", "--gradient"
    assert "| depthwise-b1 |" in run("benchmarks/conv.py", *options)


@measures_memory
def test_networks(cases, device):
    (cases / "mine.npz").rename(cases / "objects.npz")
    options = "--cases", cases, "--device", device, "--no-compile"
    tables = run("benchmarks/networks.py", *options, "--only", "classifier", "second")
    assert "| classifier | training pass, MB |" in tables
    assert "| second |" in tables


def test_the_example_learns(device):
    report = run("examples/train_pointnet2.py", "--steps", "150", "--device", device)
    assert float(report.partition("accuracy: ")[2].partition("%")[0]) > 90


@measures_memory
def test_sparse_layers():
    tables = run("benchmarks/sparse.py", "--every", "200", "--device", "cpu")
    assert "| 64 to 128, stride 2 |" in tables
    assert "| SECOND's backbone | Vicino |" in tables


def test_minkunet_is_the_same_on_both_adapters():
    table = run("benchmarks/minkowski.py", "--every", "3000", "--rounds", "1", "--device", "cpu")
    assert "| MinkUNet34C | spconv | MinkowskiEngine | Ratio |" in table
    assert "| inference |" in table


def test_the_sparse_example_learns(device, tmp_path):
    options = "--steps", "60", "--device", device, "--picture", tmp_path / "out.png"
    report = run("examples/train_sparse_unet.py", *options)
    assert float(report.partition("accuracy: ")[2].partition("%")[0]) > 85
    assert (tmp_path / "out.png").stat().st_size > 10_000


def test_the_rgbd_example(device, tmp_path):
    report = run("examples/rgbd.py", "--device", device, "--picture", tmp_path / "out.png")
    assert 0 < float(report.partition("(1024, 32) features, mean ")[2].split()[0]) < 10
    assert (tmp_path / "out.png").stat().st_size > 10_000
