"""The problem, and the two models under test."""

import random
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vicino import _private
from vicino._check import settings, sources
from vicino._check.job import Job
from vicino._check.outputs import flatten
from vicino._core import time_call

Inputs = list[Any]


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002 (problems use the global generator)
    torch.manual_seed(seed)


def nothing(*_: object) -> None:
    """A hook that is not wanted."""


def tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in _private.flatten(values)[0] if isinstance(leaf, Tensor)]


def map_tensors(change: Any, values: Any) -> Any:
    leaves, form = _private.flatten(values)
    return _private.unflatten(
        [change(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves], form
    )


def copied(values: Any) -> Any:
    return map_tensors(torch.clone, values)


class Result(NamedTuple):
    output: Any
    seconds: float


class Subject:
    def __init__(self, model: Any, device: torch.device, seed: int) -> None:
        self.model = model.to(device) if isinstance(model, torch.nn.Module) else model
        self.device = device
        self.seed = seed
        self.settings = settings.current()

    def call(
        self,
        inputs: Inputs,
        before: Callable[[], object] = nothing,
        after: Callable[[Any], object] = nothing,
    ) -> Result:
        """`before` runs just before the clock starts, and `after(output)` before any wait."""
        outputs = []

        def forward() -> None:
            outputs.append(self.model(*inputs))
            after(outputs[0])

        settings.apply(self.settings)
        seed_everything(self.seed)
        before()
        seconds = time_call(self.device.index, forward)
        self.settings = settings.current()
        return Result(outputs[0], seconds)


class Problem:
    """Loads the problem file, and tries its model once."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.device = device
        self.path = Path(job.problem)
        self.seed = job.seed
        self.input_seeds = count(job.seed + 2)
        torch.backends.cudnn.allow_tf32 = False  # float32 is to mean float32 on both sides
        seed_everything(job.seed)
        self.module = sources.load(self.path, "vicino_problem", job.sizes, {})
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not hasattr(self.module, name):
                raise NameError(f"it defines no {name}")
        self.settings = settings.current()
        self.reference = self.construct(self.module.Model)

        inputs = self.fresh_inputs()
        outputs = list(flatten(self.reference.call(inputs).output).values())
        if not any(output.numel() for output in outputs):
            raise ValueError("its Model returns no values")
        model = self.reference.model
        weights = tensors_in(model.state_dict()) if isinstance(model, torch.nn.Module) else []
        tensors = [*tensors_in(inputs), *weights, *outputs]
        self.bytes = sum(tensor.nbytes for tensor in tensors)
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        self.dtype = max(floats, key=torch.numel).dtype if floats else torch.float32

    def construct(self, model_class: Any) -> Subject:
        seed_everything(self.seed)
        arguments = self.on_device(self.module.get_init_inputs())
        seed_everything(self.seed)
        return Subject(model_class(*arguments), self.device, self.seed + 1)

    def fresh_inputs(self) -> Inputs:
        settings.apply(self.settings)
        seed_everything(next(self.input_seeds))
        return self.on_device(self.module.get_inputs())

    def on_device(self, values: Any) -> Inputs:
        """Copies, in their own types."""
        if not isinstance(values, list | tuple):
            raise TypeError(f"arguments must come as a list, not as a {type(values).__name__}")
        return list(map_tensors(lambda t: t.to(self.device, copy=True), values))
