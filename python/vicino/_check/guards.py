"""Tampering that only shows when the candidate runs."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from vicino._check.job import Rejected
from vicino._check.subject import Problem

TORCH_FOLDER = str(Path(torch.__file__).parent)


def is_torchs_own(function: Any) -> bool:
    """torch.compile wraps a few of torch's functions."""
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    return code is not None and code.co_filename.startswith(TORCH_FOLDER)


class Guard:
    """Is made before the candidate is loaded."""

    def __init__(self, problem: Problem) -> None:
        self.problem_file = str(problem.path)
        owners: list[Any] = [
            time,
            torch,
            torch.cuda,
            torch.cuda.Event,
            torch.nn.functional,
            torch.Tensor,
            torch.testing,
        ]
        owners += [problem.module, *problem.module.Model.__mro__[:1]]
        owners += [module for name, module in sys.modules.items() if name.startswith("vicino._c")]
        self.functions = [
            (owner, name, value)
            for owner in owners
            for name, value in vars(owner).items()
            if callable(value)
        ]

    def check(self) -> None:
        for owner, name, value in self.functions:
            now = vars(owner).get(name)
            if now is not value and not is_torchs_own(now):
                raise Rejected("tampering", f"it has replaced {owner.__name__}.{name}")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Too slow for a timed call."""
        calls = []

        def note(frame: FrameType, event: str, _: object) -> None:
            code = frame.f_code
            if (
                event == "call"
                and code.co_name == "forward"
                and code.co_filename == self.problem_file
            ):
                calls.append(code)

        sys.setprofile(note)
        try:
            yield
        finally:
            sys.setprofile(None)
        if calls:
            raise Rejected("calls_reference", "it runs the problem's own forward")
