"""benchmarks/sweep.py, on one small draw of each operator."""

import re
import subprocess
import sys
from pathlib import Path

import vicino

SWEEP = Path(__file__).parents[2] / "benchmarks/sweep.py"
TOOLS = {"conv_configs", "export", "load", "optimize", "synchronize"}


def test_every_operator_agrees_with_a_peer():
    functions = {name for name in vicino.__all__ if name.islower()}
    operators = {name for name in functions - TOOLS if not name.startswith("tune_")}
    options = "--draws", str(len(operators)), "--scale", "0.02", "--budget", "0", "--device", "cpu"
    tables = subprocess.check_output([sys.executable, SWEEP, *options], text=True)
    rows = re.findall(r"^\| \d+ \| (\w+) \|.* ([\d.]+) \|$", tables, re.MULTILINE)
    assert {name for name, _ in rows} == operators
    ratios = [float(ratio) for _, ratio in rows]
    assert ratios == sorted(ratios)
    assert "differ" not in tables
