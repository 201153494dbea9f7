"""Lowers a traced model, writes its file, and compares that with the model."""

import json
import operator
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from vicino import _core
from vicino._conv import arch_number
from vicino._export.conditions import conditions_of
from vicino._export.eager import check_against_model
from vicino._export.nesting import names_in
from vicino._export.sample import sample_of
from vicino._export.trace import Trace, trace
from vicino._files import check_output, replacing
from vicino._optimize.compiled import settings_for
from vicino._optimize.graphs import (
    Size,
    has_effect,
    is_item,
    is_scalar,
    name_of,
    shape_of,
    tensors_of,
    value_of,
)
from vicino._optimize.lowering import Lowering, module_of
from vicino._optimize.model import unwrapped
from vicino._optimize.partition import Partition, typical_device
from vicino._optimize.reference import Reference
from vicino._optimize.report import line_of
from vicino._optimize.segment import ordinal_of
from vicino._optimize.verify import objection_to
from vicino._progress import Progress

ASSUMED_ROWS = 2  # torch traces as if no size were 0 or 1, although the graph serves those too
NO_LIMIT = 2**63 - 1


def refuse_what_is_lacking(partition: Partition) -> None:
    lacking: Counter[str] = Counter()
    for node in partition.module.graph.nodes:
        reason = partition.reasons.get(node)
        if reason is None and has_effect(node):
            reason = "a file holds no such check or effect"
        if reason is None and node in partition.needs_true_rows:
            reason = "it needs a number of rows that only the data can tell"
        if reason is not None and not is_item(node):
            place = module_of(node) or "the model's own forward"
            lacking[f"{name_of(node)} in {place} ({line_of(node)}): {reason}"] += 1
    if lacking:
        lines = [line + f" ({count} times)" * (count > 1) for line, count in lacking.items()]
        raise ValueError("\n  ".join(["the engine cannot run all of this model:", *lines]))


def range_of(symbol: Size, traced: Trace, is_found: bool) -> tuple[int, int]:
    known = traced.ranges.get(symbol)
    least, most = (0, NO_LIMIT) if known is None else (known.lower, min(known.upper, NO_LIMIT))
    return 0 if least <= (0 if is_found else ASSUMED_ROWS) else int(least), int(most)


def names_of_inputs(traced: Trace) -> dict[Node, str]:
    names = [name for label, form in traced.structure["inputs"] for name in names_in(form, label)]
    return dict(zip(traced.inputs, names, strict=True))


def names_of_sizes(traced: Trace) -> dict[Size, str]:
    """Each symbol of the inputs, by the first that has it."""
    return {
        size: f"{name}.shape[{axis}]"
        for node, name in reversed(names_of_inputs(traced).items())
        for axis, size in enumerate(shape_of(value_of(node)))
        if getattr(size, "is_Symbol", False)
    }


def finish_graph(
    lowering: Lowering, traced: Trace, results: list[Node], partition: Partition
) -> dict[str, Tensor]:
    """Declare its inputs, outputs and limits. Return its weights, by name."""
    builder, graph = lowering.builder, lowering.builder.graph
    for node, name in names_of_inputs(traced).items():
        graph.input(lowering.refs[node].value, False, name)
    weights: dict[str, Tensor] = {}
    for node in lowering.inputs:
        if node not in traced.inputs:
            name = (
                f"weights.{traced.weights[node][0]}"
                if node in traced.weights
                else f"constant.{len(weights)}"
            )
            weights[name] = partition.constants[node]
            graph.input(lowering.refs[node].value, True, name)
    for node in results:
        if builder.is_multiple(lowering.refs[node].shape):
            raise ValueError("a result has several rows for each site; give them their own axis")
        graph.output(lowering.refs[node].value, [])
    given = {size for node in traced.inputs for size in lowering.refs[node].shape}
    for symbol, number in builder.symbols.items():
        if symbol not in given and symbol not in builder.counts:
            raise ValueError(
                f"the engine cannot work out the size {symbol} from the inputs' shapes"
            )
        is_found = symbol in builder.counts
        is_squeezed = is_found and sympy.Ne(symbol, 1, evaluate=False) in traced.tests
        graph.limit(number, *range_of(symbol, traced, is_found), not is_squeezed)
    return weights


def as_sequence(max_rows: Any) -> Sequence[int]:
    if max_rows is None:
        return []
    return max_rows if isinstance(max_rows, Sequence) else [max_rows]


def write(
    model: Any, path: Path, examples: tuple[Any, ...], archs: Sequence[str], max_rows: Any
) -> None:
    model = unwrapped(model)
    check_output(path, [], [])
    numbers = sorted({arch_number(arch) for arch in ([archs] if isinstance(archs, str) else archs)})
    for number in numbers:
        _core.make_bundle([], number, print)  # refuses an unknown architecture before the work
    traced = trace(model, examples)
    device, tensors = typical_device(traced.inputs.values()), list(traced.inputs.values())
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        fixed = {node: value for node, (_, value) in traced.weights.items()}
        for node in traced.module.graph.find_nodes(op="get_attr"):
            if tensors_of(node):
                fixed[node] = operator.attrgetter(node.target)(traced.module)
        # torch's TF32 settings are read as for a GPU, since the file may run on one.
        settings = settings_for(torch.device("cuda")) | {"is_one_stage": True}
        partition = Partition(traced.module, device, settings, fixed)
        refuse_what_is_lacking(partition)
        results = list(traced.module.graph.find_nodes(op="output")[0].args[0])
        if not results or any(map(is_scalar, results)):
            raise ValueError("the model must return at least one tensor")
        lowering = partition.lower(0, [*traced.inputs, *results])
        weights = finish_graph(lowering, traced, results, partition)
        literals = {
            node: partition.constants[node] for node in lowering.inputs if node not in traced.inputs
        }
        reference = Reference(
            list(lowering.refs), literals, list(traced.inputs), [], results, partition.settings
        )
        reference.widens = True

        symbols = list(lowering.builder.symbols)
        wanted, sizes = reference.with_sizes(tensors)
        check_against_model(traced, reference, wanted)
        conditions = conditions_of(traced.tests, sizes, names_of_sizes(traced))
        least = {symbol: range_of(symbol, traced, False)[0] for symbol in symbols}
        sample = sample_of(reference, tensors, least, conditions)
        about = {
            "output_names": list(names_in(traced.structure["output"], "output")),
            "structure": json.dumps(traced.structure),
            "max_rows": as_sequence(max_rows),
            "example_sizes": [sizes[symbol] for symbol in symbols],
            "sample_sizes": [sample.sizes[symbol] for symbol in symbols],
            "expected": sample.expected,
            "conditions": [(lowering.builder.size(margin), text) for margin, text in conditions],
        }
        stored = {name: one.cpu().contiguous() for name, one in (weights | sample.tensors).items()}
        with Progress("Compiling kernels") as progress:
            content = _core.network_bytes(
                lowering.builder.graph, about, stored, numbers, progress.show
            )
        with replacing(path) as file:
            file.write(content)
            file.flush()
            network = _core.Network(Path(file.name), ordinal_of(device))
            fixed_inputs = [False] * len(tensors)
            objection = objection_to(
                lambda given: network.run(list(given)), reference, tensors, fixed_inputs, wanted
            )
            if objection is not None:
                raise RuntimeError(f"nothing was written, because through Vicino {objection.text}")
