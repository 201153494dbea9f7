"""`torch.compile(model, backend="vicino")`. Dynamo passes the weights as inputs."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from vicino._optimize.programs import MOST_PROGRAMS, Programs
from vicino._optimize.replay import CAPTURING
from vicino._optimize.state import TRACING, version_of


def is_weight(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or TRACING.is_buffer(value)


class Compiled:
    def __init__(self, graph: GraphModule, examples: Sequence[Any]) -> None:
        self.graph = graph
        self.held = [*graph.parameters(), *graph.buffers()]  # torch 2.4 passes none as inputs
        self.weights = [number for number, value in enumerate(examples) if is_weight(value)]
        self.others = [number for number in range(len(examples)) if number not in self.weights]
        # All models of one class come through here, and so does one whose weights have changed.
        self.by_weights: OrderedDict[Any, tuple[Any, Programs]] = OrderedDict()

    def programs_for(self, passed: Sequence[Any]) -> tuple[Programs, bool]:
        """And whether they are the first for these tensors."""
        weights: list[Tensor] = [*self.held, *(passed[number] for number in self.weights)]
        owners = tuple(map(id, weights))
        stamp = [(version_of(weight), weight.data_ptr()) for weight in weights]
        known = self.by_weights.get(owners)
        if known is not None and known[0] == stamp:
            return known[1], False
        frozen = {number: passed[number] for number in self.weights}

        def function(*others: Any) -> Any:
            values = frozen | dict(zip(self.others, others, strict=True))
            return self.graph(*(values[number] for number in range(len(values))))

        programs = Programs(lambda: (function, lambda: True))
        with CAPTURING:
            is_first = not self.by_weights
            self.by_weights[owners] = stamp, programs
            if len(self.by_weights) > MOST_PROGRAMS:
                self.by_weights.popitem(last=False)
        return programs, is_first

    def __call__(self, *passed: Any) -> Any:
        if torch.is_grad_enabled() and any(
            getattr(one, "requires_grad", False) for one in (*passed, *self.held)
        ):
            warnings.warn(
                "Vicino's backend is for inference, so this graph runs unchanged; "
                "call the model under torch.no_grad()",
                stacklevel=2,
            )
            return self.graph(*passed)
        programs, is_first = self.programs_for(passed)
        others = tuple(passed[number] for number in self.others)
        return programs.call(lambda _: self.graph(*passed), others, {}, at_once=is_first)


def compile_graph(graph: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    return graph if TRACING.missing else Compiled(graph, examples)
