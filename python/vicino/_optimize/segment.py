"""One stage of a graph, as the engine runs it."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from vicino import _core
from vicino._optimize.graphs import is_static, order_of, value_of
from vicino._optimize.partition import Partition
from vicino._optimize.reference import Reference
from vicino._optimize.report import Record
from vicino._optimize.verify import objection_to, slowness


def ordinal_of(device: torch.device) -> int:
    return device.index if device.type == "cuda" else -1


class Segment:
    """It is called with the values of the nodes in `arguments`: tensors, and then sizes."""

    def __init__(
        self,
        partition: Partition,
        stage: int,
        results: list[Node],
        weights: set[Node],
        record: Record,
    ) -> None:
        lowering = partition.lower(stage, results)
        constants, device = partition.constants, partition.device
        builder, graph = lowering.builder, lowering.builder.graph
        self.inputs = [node for node in lowering.inputs if node not in constants]
        held = [node for node in lowering.inputs if node in constants]
        # A graph of fills alone still needs a tensor, to show its device.
        self.held = [constants[node].to(device) for node in held] or [torch.empty(0, device=device)]
        self.record, self.is_verified = record, False

        refs = [lowering.refs[node] for node in held] or [builder.value(self.held[0].dtype, [0])]
        for ref in refs:
            graph.input(ref.value, True, "")
        for node in self.inputs:
            graph.input(lowering.refs[node].value, node in weights, "")
        shown = {size for node in self.inputs for size in lowering.refs[node].shape}
        self.all_symbols = list(builder.symbols)
        self.symbols = [s for s in builder.symbols if s not in shown and s not in builder.counts]
        self.arguments = [*self.inputs, *(partition.sources[symbol] for symbol in self.symbols)]
        for symbol in self.symbols:
            graph.integer(builder.symbols[symbol])
        for node in results:
            ref, order = lowering.refs[node], order_of(value_of(node))
            if builder.is_padded(ref):  # so that cutting off its padding leaves no gaps
                order.sort(key=bool)
            graph.output(ref.value, order)
        # Dynamo's guards hold the strides of a graph's own inputs.
        fixed = [node.op == "placeholder" and is_static(value_of(node)) for node in self.inputs]
        self.engine = _core.Engine(
            graph, ordinal_of(device), [True] * len(refs) + fixed, record.arenas
        )
        literals = {node: constants[node] for node in held}
        self.reference = Reference(
            list(lowering.refs), literals, self.inputs, self.symbols, results, partition.settings
        )
        self.is_weight = [node in weights for node in self.inputs]
        record.engines.append(self.engine)

    def __call__(self, *arguments: Any) -> list[Tensor]:
        if self.is_verified:
            results = self.engine.run(*self.held, *arguments)
            if type(results) is list:
                return results
            self.record.miss(str(results))
        # Comparing would wait for the GPU, which a capture does not allow.
        elif not (self.held[0].is_cuda and torch.cuda.is_current_stream_capturing()):
            expected, sizes = self.reference.with_sizes(arguments)
            self.engine.expect([sizes.get(symbol, 0) for symbol in self.all_symbols])
            objection = objection_to(self.run, self.reference, arguments, self.is_weight, expected)
            objection = objection or slowness(self.run, self.reference, arguments)
            if objection is not None:
                self.record.give_up(objection)
                return expected
            self.is_verified = True
            return self(*arguments)
        return self.reference(arguments)

    def run(self, arguments: Any) -> list[Tensor] | str:
        return self.engine.run(*self.held, *arguments)
