"""One function, rewritten for one kind of input."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from vicino import _core
from vicino._optimize import layout, replay
from vicino._optimize.branches import Branches, has_maps
from vicino._optimize.constants import Constants
from vicino._optimize.fuse import fuse, unify_norms
from vicino._optimize.graphs import has_tag, name_of, output_of, tensors_of, value_of
from vicino._optimize.layers import (
    NO_KERNEL,
    Convolution,
    Dense,
    Linear,
    MaxPool,
    SparseConvolution,
)
from vicino._optimize.nesting import NotCaptured, summary_of, unflatten
from vicino._optimize.rows import FEWEST_SITES, allow_padding, output_sizes, varies
from vicino._optimize.state import TRACING
from vicino._optimize.trace import Input, Traced

FEWEST_STEPS = 4  # that pay for a graph's copies of its inputs and outputs
VIEWS = {"getitem", "restride", "_unsafe_view"}
KINDS = {
    Convolution: "convolution",
    Linear: "linear layer",
    SparseConvolution: "sparse convolution",
    MaxPool: "max pool",
}


class TooFewSites(Exception):
    """For what the graph assumes."""


def is_on_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def is_work(node: Node) -> bool:
    """It computes a tensor, and is no view."""
    is_view = getattr(node.target, "is_view", False) or name_of(node) in VIEWS
    return node.op in {"call_function", "call_module"} and bool(tensors_of(node)) and not is_view


def stand_in(node: Any) -> Any:
    """Zeros, laid out as this argument of a layer will probably be."""
    if not isinstance(node, Node):
        return node
    like = value_of(node)
    shape = [size if isinstance(size, int) else 1024 for size in like.shape]
    is_last = like.dim() == 4 and (node.meta.get("moved") or like.stride(1) == 1)
    order = torch.channels_last if is_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order).zero_()


def own_results(module: GraphModule) -> None:
    """A caller may write to a result, so none may be a constant, or a view of one."""
    output = output_of(module)
    for result in output.all_input_nodes:
        if result.op == "get_attr":
            with module.graph.inserting_before(output):
                cloned = module.graph.call_function(torch.ops.aten.clone.default, (result,))
            cloned.meta["val"] = value_of(result)
            output.replace_input_with(result, cloned)


class Program:
    def __init__(self, traced: Traced, inputs: Sequence[Input], tf32: bool) -> None:
        self.module, self.form, self.written = traced
        self.inputs = inputs
        module = self.module
        types = {t.dtype for node in module.graph.nodes for t in tensors_of(node)}
        types |= {torch.float16} if tf32 else set()
        self.rounding = max((torch.finfo(t).eps for t in types if t.is_floating_point), default=0.0)

        unify_norms(module)
        constants = Constants(module)
        self.fused = fuse(module, constants, tf32)
        constants.settle()
        own_results(module)
        layout.keep_layouts(module)
        verdicts: dict[Any, bool] = {}
        for node, layer in self.layers(Dense):
            layer.choose(*map(stand_in, node.args), verdicts)
        self.device = inputs[0].device if inputs else torch.device("cpu")
        if any(is_on_gpu(layer.weights.weight) for _, layer in self.layers(Convolution)):
            layout.take_max_pools(module)
        self.compile_kernels()
        self.fused["concatenation"] = layout.concatenate_in_place(module)
        self.describe_steps()

        self.sets = output_sizes(module)
        if self.sets and self.written:
            raise NotCaptured("it finds sites, and changes an input")
        self.replay: Callable[[Sequence[Tensor]], list[Tensor]] | None = None
        self.without_graph: str | None = None  # the reason
        self.padded: replay.PaddedReplay | None = None
        try:
            self.plan_graph()
        except NotCaptured as error:
            self.without_graph = str(error)
        module.recompile()
        self.branches = self.device.type == "cuda" and has_maps(module)

    def layers(self, kind: Any) -> list[tuple[Node, Any]]:
        pairs = ((node, layout.layer_at(self.module, node)) for node in self.module.graph.nodes)
        return [(node, layer) for node, layer in pairs if isinstance(layer, kind)]

    def compile_kernels(self) -> None:
        """All at once. A kernel that this misses is compiled at its first use."""

        def call_each() -> None:
            for node in self.module.graph.nodes:
                layer = layout.layer_at(self.module, node)
                if getattr(layer, "left_in_torch", None):
                    continue
                if layer is None and not name_of(node).startswith("vicino::"):
                    continue
                if not all(map(tensors_of, node.all_input_nodes)):
                    continue
                arguments = torch.fx.node.map_arg(node.args, stand_in)
                with suppress(ValueError):  # a stand-in's size may not suit the call
                    (layer or node.target)(*arguments, **node.kwargs)

        if any(is_on_gpu(t) for node in self.module.graph.nodes for t in tensors_of(node)[:1]):
            _core.rehearse(call_each)

    def describe_steps(self) -> None:
        self.ours: Counter[str] = Counter()
        self.left: dict[str, Counter[str]] = {}
        for node in filter(is_work, self.module.graph.nodes):
            layer, name = layout.layer_at(self.module, node), name_of(node)
            reason = getattr(layer, "left_in_torch", None)
            if type(layer) in KINDS and reason is None:
                self.ours[KINDS[type(layer)]] += 1
            elif name.startswith("vicino::"):
                self.ours[name.removeprefix("vicino::")] += 1
            else:
                name = name if layer is None else type(layer).__name__.lower()
                reason = reason or NO_KERNEL
                self.left.setdefault(reason, Counter())[name] += 1

    def plan_graph(self) -> None:
        nodes = list(self.module.graph.nodes)
        if not replay.has_graphs(self.device):
            raise NotCaptured("its inputs are not on a GPU")
        for node in nodes:
            name = name_of(node)
            is_foreign = "::" in name and not name.startswith("vicino::")
            if (
                is_foreign
                or "linalg_check" in name
                or has_tag(node, torch.Tag.data_dependent_output)
            ):
                raise NotCaptured(f"{name} may wait for the GPU")
            for tensor in tensors_of(node):
                # Kernels take constant numbers from the host, where attention leaves its seeds.
                is_number = tensor.dim() == 0 and (node.op == "get_attr" or "attention" in name)
                if tensor.device != self.device and not is_number:
                    raise NotCaptured(f"{name} is on another device")
        if sum(map(is_work, nodes)) < FEWEST_STEPS:
            raise NotCaptured("it has too few steps to gain by one")
        if not any(map(varies, nodes)):
            return
        of_inputs = [-1 - s[0] if s and s[0] < 0 else None for s, *_ in self.inputs]
        can_mark = all(
            i.dtype.is_signed for i, n in zip(self.inputs, of_inputs, strict=True) if n is not None
        )
        if self.written or not can_mark:
            raise NotCaptured("its inputs cannot be padded")
        of_outputs = allow_padding(self.module, of_inputs)
        self.padded = replay.PaddedReplay(self.run, of_inputs, of_outputs)

    def run(self, *arguments: Any) -> list[Tensor]:
        """The graph has the autocast's conversions in it already."""
        with TRACING.without_autocast():
            run: Any = self.module.forward
            if self.branches and torch.cuda.is_current_stream_capturing():
                run = Branches(self.module, self.device).run
            results: list[Tensor] = run(*arguments)
        return results

    def start_graph(self, examples: Sequence[Tensor]) -> None:
        if self.without_graph is not None:
            return
        try:
            if self.padded is not None:
                self.padded(examples)
            self.replay = self.padded or replay.Replay(self.run, examples, self.written)
        except RuntimeError as error:
            self.without_graph = f"capturing one failed ({summary_of(error)})"

    def __call__(self, tensors: list[Tensor], may_replay: bool = True) -> Any:
        results: list[Any] = (
            self.replay(tensors) if self.replay and may_replay else self.run(*tensors)
        )
        if self.sets and min(map(int, results[-self.sets :])) < FEWEST_SITES:
            raise TooFewSites
        return unflatten(self.form, [*tensors, *results])

    def report(self) -> list[str]:
        def listed(counts: Counter[str]) -> str:
            return ", ".join(f"{name} ({count})" for name, count in counts.items() if count > 0)

        lines = [f"in Vicino: {listed(self.ours) or 'nothing'}"]
        if any(self.fused.values()):
            lines.append(f"fused: {listed(self.fused)}")
        lines += [f"in torch: {listed(steps)}, because {why}" for why, steps in self.left.items()]
        if self.without_graph is not None:
            return [*lines, f"no CUDA graph, because {self.without_graph}"]
        room = "" if self.padded is None else f", with room for {self.padded.capacities} rows"
        return [*lines, f"replayed as a CUDA graph{room}"]
