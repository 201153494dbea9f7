"""Lets a sparse network run on padded rows, so that all its sizes are fixed.

That is right only if no padding row reaches a real one. So every operator on such rows must treat
each alone, or be one of Vicino's, which skip the rows that are marked: by NaN, or by a cloud of -1.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from vicino._optimize.graphs import (
    arguments_of,
    has_tag,
    is_static,
    name_of,
    output_of,
    tensors_of,
    value_of,
)
from vicino._optimize.nesting import NotCaptured

FEWEST_SITES = 2  # that a traced graph may assume
FINDS_SITES = {"vicino::voxelize", "vicino::window_sites"}
READS_SITES = {*FINDS_SITES, "vicino::site_pairs"}
SKIPS_MARKED_ROWS = {"vicino::voxel_pool": "voxel_of_point", "vicino::to_dense": "sites"}
COPIES = {"alias", "detach", "clone", "_to_copy"}
ROW_BY_ROW = {
    *COPIES,
    *("batch_norm", "view", "_unsafe_view", "reshape", "unsqueeze", "squeeze"),
    *("hardtanh", "hardswish", "hardsigmoid", "leaky_relu", "gelu", "silu", "mish", "elu"),
    *("native_layer_norm", "constant_pad_nd", "zeros_like", "ones_like", "full_like"),
}
ALONG_AN_AXIS = {
    *("cat", "stack", "slice", "select", "split", "split_with_sizes", "unbind"),
    *("_softmax", "_log_softmax", "sum", "mean", "amax", "argmax", "max", "linalg_vector_norm"),
}


class Room(NamedTuple):
    """For each set of sites: its rows, and a place on the host for the number that it needs."""

    capacities: Sequence[int]
    sizes: Tensor


def symbol_of(value: Any) -> str | None:
    """Of its rows, if they alone vary."""
    if not isinstance(value, Tensor) or is_static(value):
        return None
    return str(value.shape[0]) if all(isinstance(n, int) for n in value.shape[1:]) else None


def varies(node: Node) -> bool:
    is_symbol = isinstance(value_of(node), (torch.SymInt, torch.SymFloat, torch.SymBool))
    return is_symbol or not all(map(is_static, tensors_of(node)))


def is_row_wise(node: Node, varying: list[Node]) -> bool:
    name = name_of(node)
    tensors = [tensor for source in varying for tensor in tensors_of(source)]
    symbols = {symbol_of(tensor) for tensor in (*tensors, *tensors_of(node))}
    if len(symbols) != 1 or None in symbols:
        return False
    if name not in {"view", "_unsafe_view", "reshape"} and not all(map(tensors_of, varying)):
        return False  # it computes with the number of rows
    if name in {"mm", "addmm"}:
        return node.args[-1] not in varying
    if name in ALONG_AN_AXIS:
        axes: Any = arguments_of(node).get("dim")
        rank = tensors[0].dim() + (name == "stack")
        axes = [axes] if isinstance(axes, int) else axes
        if name == "slice" and axes == [0]:
            return arguments_of(node)["start"] in (None, 0)  # and it kept them all
        return bool(axes) and all(axis % rank != 0 for axis in axes)
    if name == "constant_pad_nd":
        return not any(arguments_of(node)["pad"][2 * tensors[0].dim() - 2 :])
    is_random = has_tag(node, torch.Tag.nondeterministic_seeded)
    return name in ROW_BY_ROW or (has_tag(node, torch.Tag.pointwise) and not is_random)


def keeps_mark(node: Node, marked: set[Node]) -> bool:
    """Whether its padding rows still start with NaN or -1."""
    name, source = name_of(node), node.args[0]
    if not isinstance(source, Node) or source not in marked:
        return False
    if name == "getitem":
        return name_of(source) != "unbind" or bool(node.args[1] == 0)
    before, after = value_of(source), tensors_of(node)[0]
    if before.is_floating_point():
        keeps_nan = name in {*COPIES, "slice", "add", "sub", "mul", "div"}
        return keeps_nan and after.dtype.is_floating_point
    if name == "slice":
        return arguments_of(node)["start"] in (None, 0)
    if name == "select":
        return bool(arguments_of(node)["index"] == 0)
    if name == "constant_pad_nd":
        return not any(arguments_of(node)["pad"][::2])
    return name in {*COPIES, "unbind"} and after.dtype in (torch.int32, torch.int64)


def check(module: GraphModule) -> None:
    marked = {node for node in module.graph.nodes if node.op == "placeholder" and varies(node)}
    for node in module.graph.nodes:
        name = name_of(node)
        varying = list(filter(varies, node.all_input_nodes))
        if node.op in {"placeholder", "output"} or not (varying or varies(node)):
            continue
        if name in READS_SITES:
            is_right = marked.issuperset(varying)
            marked.add(node)
        elif name in SKIPS_MARKED_ROWS:
            marks = arguments_of(node)[SKIPS_MARKED_ROWS[name]]
            is_right = marks in marked or not varies(marks)
        elif name == "call_module" or not (tensors_of(node) or name == "_local_scalar_dense"):
            is_right = True  # our own layers; or sizes, whose readers are judged in turn
        elif name.startswith("new_") and not varies(node):
            is_right = varying == [node.args[0]]  # of which it reads only the type
        elif name == "getitem":
            is_right = True
            if keeps_mark(node, marked):
                marked.add(node)
        elif (is_right := is_row_wise(node, varying)) and keeps_mark(node, marked):
            marked.add(node)
        if not is_right:
            raise NotCaptured(f"{name} depends on a size that only the data can tell")


def finders_in(module: GraphModule) -> list[Node]:
    """The nodes that find a set of sites, of whatever size."""
    nodes = (node for node in module.graph.nodes if name_of(node) in FINDS_SITES)
    return [node for node in nodes if not is_static(value_of(node)[0])]


def output_sizes(module: GraphModule) -> int:
    """The graph gains an output for each set's size. Return how many."""
    output, finders = output_of(module), finders_in(module)
    with module.graph.inserting_before(output):
        sizes = [module.graph.call_function(operator.getitem, (node, 1)) for node in finders]
    output.args = ([*output.args[0], *sizes],)
    return len(sizes)


def allow_padding(module: GraphModule, of_inputs: Sequence[int | None]) -> list[int | None]:
    """The graph gains an optional argument, its `Room`.

    Counts of rows are numbered: first the inputs' own, and then the sets'. `of_inputs` gives each
    input's number, if its rows vary, and the result gives the outputs'.
    """
    check(module)
    graph, finders = module.graph, finders_in(module)
    placeholders = [node for node in graph.nodes if node.op == "placeholder"]
    pairs = zip(placeholders, of_inputs, strict=True)
    numbers = {symbol_of(value_of(node)): number for node, number in pairs if number is not None}
    first_set = len(set(numbers.values()))
    numbers |= {symbol_of(value_of(node)[0]): n for n, node in enumerate(finders, first_set)}
    results = output_of(module).args[0]
    results, sizes = results[: len(results) - len(finders)], results[len(results) - len(finders) :]
    if any(varies(node) and symbol_of(value_of(node)) not in numbers for node in results):
        raise NotCaptured("the shape of a result depends on the data")

    with graph.inserting_after(placeholders[-1]):
        room = graph.placeholder("room", default_value=None)
    for number, node in enumerate(finders):
        with graph.inserting_before(node):
            capacity = graph.call_function(capacity_of, (room, number))
        node.update_arg(list(arguments_of(node)).index("capacity"), capacity)
    with graph.inserting_before(output_of(module)):
        graph.call_function(report_sizes, (room, *sizes))
    return [numbers.get(symbol_of(value_of(node))) for node in results]


def capacity_of(room: Room | None, number: int) -> int | None:
    return None if room is None else room.capacities[number]


def report_sizes(room: Room | None, *sizes: Tensor) -> None:
    if room is not None and sizes:
        room.sizes.copy_(torch.stack(sizes), non_blocking=True)
