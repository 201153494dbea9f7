"""Vicino as a backend of torch's Dynamo, which passes a model's weights as inputs."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from vicino import _core
from vicino._optimize.compiled import Compiled
from vicino._optimize.graphs import TRACING
from vicino._optimize.one_row import sizes_of_written_copies, squeezed_symbols
from vicino._optimize.report import Record, users_line
from vicino._optimize.upsampling import keep_upsampling_whole
from vicino._optimize.verify import Objection
from vicino._private import needs_true_sizes, traced_code


def ending_of(graph: GraphModule) -> str | None:
    """Why Dynamo ended it, if not at the end of a function."""
    cause: Any = getattr(graph, "compile_subgraph_reason", None)
    if not getattr(cause, "graph_break", False):
        return None
    line = users_line([(frame.filename, frame.lineno) for frame in cause.user_stack])
    return f"it ends at {line}, where Python takes over: {str(cause.reason).splitlines()[0]}"


def count_results(graph: GraphModule) -> int:
    return len(graph.graph.find_nodes(op="output")[0].args[0])


def unless_shared(compiled: Any, plain: Any, record: Record) -> Callable[..., Any]:
    """Dynamo does not notice if an input that is changed in place comes to overlap another."""

    def call(*inputs: Any) -> Any:
        tensors = [one for one in inputs if isinstance(one, torch.Tensor) and one.numel() > 0]
        if len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors):
            return compiled(*inputs)
        record.miss("it changes an input in place, and two inputs share memory")
        return plain(*inputs)

    return call


class Backend:
    """The graphs of one model."""

    compiler_name = __name__ = "vicino"

    def __init__(self, owns_settings: bool = False) -> None:
        """With `owns_settings`, its caller restores Dynamo's settings after each compile."""
        self.owns_settings = owns_settings
        self.arenas = _core.Arenas()
        self.misses: Counter[str] = Counter()
        self.records: list[Record] = []
        self.graphs: list[Compiled] = []

    def __call__(self, graph: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        tensors = [*examples, *graph.parameters()]
        if torch.is_grad_enabled() and any(getattr(one, "requires_grad", False) for one in tensors):
            warnings.warn(
                "Vicino's backend is for inference, so this graph runs unchanged; "
                "call the model under torch.no_grad()",
                stacklevel=2,
            )
            return graph.forward
        self.restart_for_sizes_of_one(graph)
        record = Record(self.arenas, self.misses, ending_of(graph))

        results: list[int] = []

        def compile_aten(module: GraphModule, _examples: Any) -> Any:
            results.append(count_results(module))
            self.graphs.append(Compiled(module, record))
            return TRACING.boxed(self.graphs[-1])

        def unchanged(module: GraphModule, _examples: Any) -> Any:
            return TRACING.boxed(lambda arguments: module(*arguments))

        keep_upsampling_whole(graph)
        compiler = TRACING.to_aten(fw_compiler=unchanged, inference_compiler=compile_aten)
        try:
            compiled: Callable[..., Any] = compiler(graph, examples)
        except TRACING.restart:
            raise
        except Exception as error:
            record.note(len(graph.graph.nodes), {})
            record.give_up(Objection(f"torch cannot lower it: {str(error).partition(chr(10))[0]}"))
            compiled = graph.forward
        self.records.append(record)
        # The ATen graph also returns the new value of each input that is changed in place.
        changes_inputs = results not in ([], [count_results(graph)])
        return unless_shared(compiled, graph.forward, record) if changes_inputs else compiled

    def restart_for_sizes_of_one(self, graph: GraphModule) -> None:
        """Where a size of 1 changes the result, Dynamo must trace again and guard on that size."""
        sizes = squeezed_symbols(graph)
        sizes += sizes_of_written_copies(graph, ends_at_break=ending_of(graph) is not None)
        if any(size.node.hint is None for size in sizes) and traced_code() not in needs_true_sizes:
            needs_true_sizes.add(traced_code())
        elif sizes and self.owns_settings and TRACING.size_config.backed_size_oblivious:
            TRACING.size_config.backed_size_oblivious = False
        else:
            return
        raise TRACING.restart_by_backend(restart_reason="a size that varies is tested for 1")

    def release(self) -> None:
        """Dynamo keeps a backend and its graphs until exit."""
        self.arenas = _core.Arenas()
        for graph in self.graphs:
            graph.release()
