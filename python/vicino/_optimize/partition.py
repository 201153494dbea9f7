"""Splits an ATen graph into stages: the engine runs the even ones, and torch the odd ones.

Each node goes to the first stage of its kind that follows its inputs. Views, sizes and kernel maps
belong to no stage: they are made again wherever they are read. So results share memory as the
model's do, since torch makes each view that it sees.
"""

import functools
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from vicino._optimize.builder import NeedsTrueRows, Unsupported
from vicino._optimize.constants import Constants, detach_fills
from vicino._optimize.graphs import (
    Size,
    atoms_of,
    has_effect,
    is_atom,
    is_item,
    is_map,
    is_scalar,
    name_of,
    producer_of,
    shape_of,
    size_of,
    sizes_in,
    tensors_of,
    value_of,
)
from vicino._optimize.lower import rule_for
from vicino._optimize.lower.ours import FINDERS
from vicino._optimize.lowering import Lowering

FIRST = -1  # the stage of the graph's inputs


def evaluator(size: Size, symbols: list[Size]) -> Callable[..., int]:
    @functools.lru_cache(64)
    def evaluate(*numbers: int) -> int:
        return int(size.xreplace(dict(zip(symbols, map(sympy.Integer, numbers), strict=True))))

    return evaluate


class Partition:
    def __init__(
        self,
        module: GraphModule,
        device: torch.device,
        settings: dict[str, bool],
        fixed: dict[Node, Tensor],
    ) -> None:
        """`fixed` has the values of any inputs that will never change."""
        self.module, self.device, self.settings = module, device, settings
        detach_fills(module)
        self.sources: dict[Size, Node] = {}  # of each symbol: an integer node
        self.finders: dict[Size, Node] = {}
        self.name_sizes()
        kept = set(self.sources.values())
        module.graph.eliminate_dead_code(
            lambda node: node.op != "call_function" or has_effect(node) or node in kept
        )
        self.constants = Constants(module, fixed)
        self.floating: set[Node] = set()
        self.stage: dict[Node, int] = {}  # after which torch has it
        self.reasons: dict[Node, str] = {}  # why it is in torch
        self.needs_true_rows: set[Node] = set()
        self._inner: dict[Node, int] = {}  # from which the engine has it
        self._last_effect = FIRST
        for node in module.graph.nodes:
            self.place(node)

    def name_sizes(self) -> None:
        """Each symbol is read from its first tensor, and so keeps no other in torch's hands."""
        graph = self.module.graph
        integers = [n for n in graph.find_nodes(op="placeholder") if is_scalar(n)]
        for node in [*integers, *graph.nodes]:
            value = value_of(node)
            if isinstance(value, torch.SymInt) and is_atom(size_of(value)):
                source = self.sources.setdefault(size_of(value), node)
                if source is not node:
                    node.replace_all_uses_with(source)
            for axis, size in enumerate(shape_of(value) if isinstance(value, Tensor) else ()):
                if size in self.sources or not is_atom(size):
                    continue
                with graph.inserting_after(node):
                    source = graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
                # One such as int(1.5 * width) is no formula of the engine's, so Python computes it.
                known = sorted(size.free_symbols, key=str)
                if not size.is_Symbol and all(symbol in self.sources for symbol in known):
                    source.target = evaluator(size, known)
                    source.args = tuple(self.sources[symbol] for symbol in known)
                    node.prepend(source)
                source.meta["val"], self.sources[size] = value.shape[axis], source
                maker = producer_of(node)
                if name_of(maker).removeprefix("vicino::") in FINDERS:
                    self.finders[size] = maker

    def is_in_engine(self, node: Node) -> bool:
        return self.stage[node] % 2 == 0

    def place(self, node: Node) -> None:
        after_inputs = max((self.stage[one] for one in node.all_input_nodes), default=FIRST)
        in_torch = after_inputs | 1
        if is_item(node) and node not in self.constants:
            (maker,) = node.all_input_nodes
            self.stage[node], self._inner[node] = self.stage[maker], self._inner[maker]
            if maker in self.floating:
                self.floating.add(node)
            return
        if has_effect(node):
            in_torch = self._last_effect = max(in_torch, self._last_effect)
        self.stage[node] = self._inner[node] = in_torch
        if node.op != "call_function" or is_scalar(node) or node in self.constants:
            return
        try:
            inner = self.first_stage_in_engine(node)
        except Exception as reason:  # torch can run what a rule did not foresee
            if tensors_of(node):
                is_foreseen = isinstance(reason, Unsupported)
                self.reasons[node] = str(reason) if is_foreseen else f"Vicino met {reason!r}"
            return
        rule = rule_for(node)
        if is_map(node) or (rule is not None and rule.kind == "view"):
            self.floating.add(node)
            self._inner[node] = inner
        else:
            self.stage[node] = self._inner[node] = inner + inner % 2

    def first_stage_in_engine(self, node: Node) -> int:
        """It lowers the node by itself, to learn whether it can, and what it reads."""
        if has_effect(node) and rule_for(node) is None:
            raise Unsupported("it draws random numbers, or may have effects of its own")
        if any(tensor.device != self.device for tensor in tensors_of(node)):
            raise Unsupported("it is on another device")
        exact: set[Size] = set()
        while True:
            padded = set(self.finders) - exact
            trial = Lowering(
                lambda one: one is node,
                self.constants.__contains__,
                padded,
                self.device,
                self.settings,
            )
            try:
                trial.ref(node)
                break
            except NeedsTrueRows as needed:
                exact |= needed.symbols
                self.needs_true_rows.add(node)
        stages = [FIRST, *(self._inner[one] for one in trial.inputs)]
        sizes = [*trial.builder.symbols, *(atom for s in sizes_in(node) for atom in atoms_of(s))]
        for symbol in {*sizes, *exact}:
            if (finder := self.finders.get(symbol)) is node:
                continue
            if finder is not None:
                stages.append(self.stage[finder] + (symbol in exact))
            elif (source := self.sources.get(symbol)) in self.stage:
                stages.append(self.stage[source])
            elif source is not None and source.all_input_nodes == [node]:
                raise Unsupported("the size of its result depends on the data")
            else:
                raise Unsupported("Vicino cannot tell one of its sizes")
        return max(stages)

    def lower(self, stage: int, results: list[Node]) -> Lowering:
        """Its sparse inputs are padded too, unless some node needs their true rows."""

        def is_inside(node: Node) -> bool:
            return self.stage[node] == stage or node in self.floating

        def attempt(padded: set[Size]) -> Lowering:
            lowering = Lowering(
                is_inside, self.constants.__contains__, padded, self.device, self.settings
            )
            for node in [*nodes, *results]:  # in order, so that long chains need no deep recursion
                lowering.ref(node)
            return lowering

        nodes = self.needed_for(stage, results)
        found = {size for size, finder in self.finders.items() if self.stage[finder] == stage}
        lowering = attempt(found)
        if not any(is_map(node) or node in self.finders.values() for node in lowering.refs):
            return lowering
        rows = {size for node in lowering.inputs for size in sizes_in(node)[:1]} & set(self.sources)
        while rows:
            try:
                return attempt(found | rows)
            except NeedsTrueRows as needed:
                rows -= needed.symbols
        return lowering

    def needed_for(self, stage: int, results: list[Node]) -> list[Node]:
        needed: set[Node] = set(results)
        for node in reversed(self.module.graph.nodes):
            if node in needed and (self.stage[node] >= stage or node in self.floating):
                needed.update(node.all_input_nodes)
        return [
            node for node in self.module.graph.nodes if node in needed and self.stage[node] == stage
        ]


def typical_device(inputs: Any) -> torch.device:
    devices = [one.device for one in inputs if isinstance(one, Tensor)]
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))
