import subprocess
import sys
from pathlib import Path

import numpy as np

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_ball_pool_on_a_folder_of_cases(tmp_path):
    points = np.random.default_rng(0).random((2, 300, 3), np.float32)
    np.savez(tmp_path / "mine", points=points, queries=points[:, :9], features=points, radius=0.3)
    command = [sys.executable, BENCHMARKS / "ball_pool.py", "--cases", tmp_path, "--device", "cpu"]
    table = subprocess.check_output(command, text=True)
    assert "| mine | 2, 300, 9, 3 |" in table
    assert "Speed-up over SciPy" in table
    assert "differ" not in table


def test_conv_on_the_cpu():
    command = [sys.executable, BENCHMARKS / "conv.py", "--only", "rgbd-stem", "--device", "cpu"]
    assert "| rgbd-stem |" in subprocess.check_output([*command, "--fused"], text=True)
