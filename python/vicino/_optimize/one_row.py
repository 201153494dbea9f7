"""Finds the symbolic sizes in a graph at which a value of 1 changes the result."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg

from vicino._optimize.graphs import squeezed_sizes

VIEW_OR_COPY = "contiguous", "reshape", "reshape_as", "flatten", "ravel"
ASSIGNMENTS = "setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"
ASSIGNMENTS_OF_BITS = "iand", "ior", "ixor", "ilshift", "irshift"


def name_of(node: Node) -> str:
    is_call = node.op.startswith("call_")
    return str(getattr(node.target, "__name__", node.target)) if is_call else ""


def example_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def squeezed_symbols(graph: GraphModule) -> list[torch.SymInt]:
    """A size of 1 changes the rank there."""
    return [
        size
        for node in graph.graph.nodes
        if name_of(node) in ("squeeze", "squeeze_")
        for size in squeezed_sizes(
            example_of(node.all_input_nodes[0]), [node.args[1:], node.kwargs.get("dim", [])]
        )
        if isinstance(size, torch.SymInt)
    ]


def written_in(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
    """The tensor that a call has changed in place, if any."""
    first = args[0] if args else None
    is_assignment = name.strip("_") in ASSIGNMENTS + ASSIGNMENTS_OF_BITS
    if is_assignment or (name.endswith("_") and "__" not in name):
        return first
    # As in F.leaky_relu(x, 0.1, True).
    has_flag = any(one is True for one in (*args, *kwargs.values()))
    return first if has_flag and result is first else kwargs.get("out")


def written_by(node: Node) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), example_of)
    return written_in(name_of(node), args, kwargs, example_of(node))


def storage_of(value: Any) -> Any:
    """None for what has no memory of its own, such as a number or a tensor under `vmap`."""
    with suppress(AttributeError, RuntimeError):
        return value.untyped_storage()
    return None


def sizes_of_written_copies(graph: GraphModule, *, ends_at_break: bool) -> list[torch.SymInt]:
    """`contiguous()` copies a slice, unless it has one row. A later write to either tells which.

    After a graph break, the model may write to any copy that the graph returns.
    """
    results = graph.graph.find_nodes(op="output")[0].all_input_nodes if ends_at_break else []
    returned = {storage_of(example_of(node)) for node in results}
    sizes: list[torch.SymInt] = []
    written: set[Any] = set()
    for node in reversed(graph.graph.nodes):
        written.add(storage_of(written_by(node)))
        if name_of(node) not in VIEW_OR_COPY:
            continue
        source, copy = example_of(node.all_input_nodes[0]), storage_of(example_of(node))
        storages = {storage_of(source), copy} - {None}
        if len(storages) < 2:
            continue
        symbols = [size for size in source.shape if isinstance(size, torch.SymInt)]
        if copy in returned:
            sizes += symbols
        elif storages & written:  # torch then guards on the sizes that it knows
            sizes += [size for size in symbols if size.node.hint is None]
    return sizes
