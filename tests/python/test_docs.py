"""The manual's Python samples run. Those that only show a signature start with `vicino.`."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = [
    pytest.param(code, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for code in re.findall(r"```python\n(import .*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", SAMPLES)
def test_a_sample_leaves_a_finite_result(code):
    names = {}
    exec(code, names)
    result = list(names.values())[-1]
    assert 0 < abs(result).max() < float("inf")
