"""What is made from the registry. To write the type stub again, run this file."""

from pathlib import Path

import numpy as np
import pytest

from vicino import _core
from vicino._ops import eager

STUB = Path(__file__).parents[2] / "python/vicino/_ops.pyi"


def signature(name, operator):
    tensors = [p for p in operator.parameters if p.torch_type == "Tensor"]
    others = [p for p in operator.parameters if p.torch_type != "Tensor"]
    keywords = [f"{p.name}: {p.python_type} = ..." for p in others]
    if any(p.name.endswith("_offsets") for p in operator.parameters):
        keywords.append("tables: Sequence[Any] = ...")
    listed = [f"{p.name}: Any" for p in tensors] + (["*", *keywords] if keywords else [])
    results = ", ".join(["Any"] * len(operator.outputs))
    returned = results if len(operator.outputs) == 1 else f"tuple[{results}]"
    names = ", ".join(operator.outputs)
    return f"    def {name}(self, {', '.join(listed)}) -> {returned}: ...  # {names}"


def stub():
    return "\n".join(
        [
            "# Generated from the C++ registry, by `python tests/python/test_registry.py`.",
            "# ruff: noqa: E501",
            "# fmt: off",
            "from collections.abc import Sequence",
            "from typing import Any\n",
            "class Operators:",
            *(signature(*pair) for pair in _core.operators.items()),
            "\neager: Operators\n",
        ]
    )


def test_the_type_stub_is_current():
    assert STUB.read_text() == stub()


def test_arguments_are_matched_by_name_and_have_defaults():
    points = np.array([[0.0], [2], [5]])
    by_name = eager.knn(**{"".join(["quer", "ies"]): points[2:], "k": 2, "points": points})
    assert [result.tolist() for result in by_name] == [[[2, 1]], [[0, 9]]]
    assert eager.knn(points, points[2:], k=2, manhattan=True)[1].tolist() == [[0, 3]]
    assert eager.ball_pool(points, points, points, radius=1)[1:] == (None, None)
    with pytest.raises(TypeError, match="knn has no argument radius"):
        eager.knn(points, points, k=1, radius=1)
    with pytest.raises(TypeError, match="queries is of type NoneType"):
        eager.knn(points, k=1)


if __name__ == "__main__":
    STUB.write_text(stub())
