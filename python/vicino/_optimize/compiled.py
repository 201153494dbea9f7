"""An ATen graph as a program of engine segments, with torch's operators between them."""

import operator
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from vicino._optimize.graphs import TRACING, has_effect, is_item, is_map, name_of, tensors_of
from vicino._optimize.partition import Partition, typical_device
from vicino._optimize.report import Record
from vicino._optimize.segment import Segment
from vicino._optimize.verify import Objection


def allows_tf32(kind: Any, older: Any) -> bool:
    """From torch 2.9 on, reading the older switch raises once anyone has set the newer."""
    precision = getattr(kind, "fp32_precision", None)
    return bool(older.allow_tf32) if precision is None else bool(precision == "tf32")


def convolutions_in_tf32() -> bool:
    return allows_tf32(getattr(torch.backends.cudnn, "conv", None), torch.backends.cudnn)


def settings_for(device: torch.device) -> dict[str, bool]:
    products, on_gpu = torch.backends.cuda.matmul, device.type == "cuda"
    return {
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "products_in_tf32": on_gpu and allows_tf32(products, products),
        "convolutions_in_tf32": on_gpu and convolutions_in_tf32(),
    }


class Assembly:
    """From the last stage to the first, each learns which of its values are read later."""

    def __init__(self, partition: Partition, weights: set[Node], record: Record) -> None:
        self.partition, self.nodes = partition, list(partition.module.graph.nodes)
        self.needed: set[Node] = set()
        self.segments: dict[int, tuple[Segment, list[Node]]] = {}
        output = self.nodes[-1]
        # A kernel map leaves without its tables, and makes them again if it is used.
        self.dropped = {
            node for node in output.all_input_nodes if is_map(node) and node in partition.floating
        }
        self.need([node for node in output.all_input_nodes if node not in self.dropped])
        self.need([node for node in self.nodes if has_effect(node) and not is_trivial_check(node)])
        for stage in reversed(range(0, max(partition.stage.values()) + 1, 2)):
            results = [
                node
                for node in self.nodes
                if node in self.needed and partition.stage[node] == stage
            ]
            if results:
                segment = Segment(partition, stage, results, weights, record)
                self.segments[stage] = segment, results
                self.need(list(segment.arguments))
        inside = {node for segment, _ in self.segments.values() for node in segment.reference.nodes}
        record.note(
            sum(not is_item(node) and node not in partition.floating for node in inside),
            {node: why for node, why in partition.reasons.items() if node in self.needed},
        )

    def need(self, nodes: list[Node]) -> None:
        while nodes:
            node = nodes.pop()
            if node not in self.needed and not self.partition.is_in_engine(node):
                nodes.extend(node.all_input_nodes)
            self.needed.add(node)

    def module(self) -> GraphModule:
        graph, partition = Graph(), self.partition
        made: dict[Node, Node] = {}
        root: dict[str, Any] = {}

        def held(name: str, value: Any) -> Node:
            root[name] = value
            return graph.get_attr(name)

        for node in self.nodes:
            if node.op == "placeholder":
                made[node] = graph.placeholder(node.name)
        for stage in range(-1, max(partition.stage.values()) + 1):
            if stage in self.segments:
                segment, results = self.segments[stage]

                called = held(f"segment{stage}", segment)
                found = graph.call_method(
                    "__call__", (called, *(made[node] for node in segment.arguments))
                )
                for number, node in enumerate(results):
                    made[node] = graph.call_function(operator.getitem, (found, number))
            for node in self.nodes:
                if node in self.needed and node not in made and partition.stage[node] == stage:
                    made[node] = graph.node_copy(node, made.__getitem__)
                    if node.op == "get_attr":
                        root[node.target] = operator.attrgetter(node.target)(partition.module)
        if self.dropped:
            nothing = held("no_table", torch.empty(0, dtype=torch.int32, device=partition.device))
            made |= dict.fromkeys(self.dropped, nothing)
        graph.node_copy(self.nodes[-1], made.__getitem__)
        return GraphModule(root, graph)


def is_trivial_check(node: Node) -> bool:
    """torch asserts that each size that the data gave is not negative."""
    if name_of(node) == "sym_constrain_range_for_size":
        return not any(bound for bound in node.kwargs.values())
    test: Any = node.args[0] if name_of(node) == "_assert_scalar" else None
    if not isinstance(test, Node) or test.target is not operator.ge or test.args[1] != 0:
        return False
    return isinstance(test.args[0], Node) and name_of(test.args[0]) == "sym_size"


class Compiled:
    """It is lowered at its first call, when its tensors are real."""

    def __init__(self, module: GraphModule, record: Record) -> None:
        self.module, self.record = module, record
        self.plain = module.forward
        self.programs: dict[bool, Callable[..., Any]] = {}
        self.lock = threading.Lock()
        # Dynamo guards torch's other settings, but not this one.
        self.asks_for_tf32 = any(
            name_of(node) == "convolution" and out.is_cuda and out.dtype == torch.float32
            for node in module.graph.nodes
            for out in tensors_of(node)
        )

    def __call__(self, arguments: list[Any]) -> Any:
        if self.record.objection is not None:
            return self.plain(*arguments)
        key = self.asks_for_tf32 and convolutions_in_tf32()
        if (program := self.programs.get(key)) is None:
            if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
                return self.plain(*arguments)
            with self.lock:
                program = self.programs.get(key) or self.programs.setdefault(
                    key, self.lower(arguments)
                )
        return program(*arguments)

    def lower(self, arguments: list[Any]) -> Callable[..., Any]:
        device = typical_device(arguments)
        inputs = zip(self.module.graph.find_nodes(op="placeholder"), arguments, strict=True)
        weights = {
            node for node, value in inputs if isinstance(value, Tensor) and TRACING.is_weight(value)
        }
        try:
            partition = Partition(self.module, device, settings_for(device), {})
            return Assembly(partition, weights, self.record).module().forward
        except Exception as error:
            self.record.give_up(Objection(f"lowering it raised {error!r}", is_wrong=True))
            return self.plain

    def release(self) -> None:
        self.programs.clear()
        self.record.release()
