"""Reading the nodes of a traced graph."""

import operator
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from vicino._optimize.state import TRACING
from vicino._private import flatten


def name_of(node: Node) -> str:
    """As in "relu". Operators that are not torch's own keep their library's name."""
    if isinstance(node.target, TRACING.operator_type):
        return str(TRACING.schema_of(node.target).name).removeprefix("aten::")
    if node.op == "call_function":
        return str(getattr(node.target, "__name__", node.target))
    return str(node.op)


def has_tag(node: Node, *tags: Any) -> bool:
    return any(tag in getattr(node.target, "tags", ()) for tag in tags)


def arguments_of(node: Any) -> dict[str, Any]:
    """An operator's, by name and with their defaults."""
    schema = TRACING.schema_of(node.target).arguments
    named = dict(zip((argument.name for argument in schema), node.args, strict=False))
    return {**{one.name: one.default_value for one in schema}, **named, **node.kwargs}


def value_of(node: Node) -> Any:
    """A fake of its result, as the model made it."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Tensor]:
    return [value for value in flatten(value_of(node))[0] if isinstance(value, Tensor)]


def is_static(tensor: Tensor) -> bool:
    return all(isinstance(size, int) for size in tensor.shape)


def output_of(module: GraphModule) -> Any:
    return next(iter(reversed(module.graph.nodes)))


def first_result(node: Node) -> Node | None:
    """Of an operator with several results, if no other is used."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    return user if user.target is operator.getitem and user.args[1] == 0 else None


def replace(old: Node, target: Any, *arguments: Any) -> Node:
    """By a call of a function, or of the graph's module of that name."""
    graph = old.graph
    with graph.inserting_before(old):
        call: Any = graph.call_module if isinstance(target, str) else graph.call_function
        new: Node = call(target, arguments)
    new.meta = dict(old.meta)
    old.replace_all_uses_with(new)
    graph.erase_node(old)
    return new
