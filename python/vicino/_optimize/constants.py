"""What depends on no input and no weight, such as a mask or a grid, is computed once."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from vicino._optimize.graphs import (
    arguments_of,
    has_effect,
    is_item,
    is_operator,
    is_static,
    name_of,
    producer_of,
    shape_of,
    tensors_of,
)
from vicino._optimize.lower import rule_for

LARGEST = 2**21  # elements, unless an input has more
FILLS = {"new_zeros": 0, "new_ones": 1, "new_full": None}
FILLS |= {"zeros_like": 0, "ones_like": 1, "full_like": None}


def detach_fills(module: GraphModule) -> None:
    """A tensor that is made like another reads none of its values, and so need not wait for it."""
    for node in module.graph.nodes:
        if name_of(node) not in FILLS or len(node.all_input_nodes) != 1:
            continue
        (like,) = tensors_of(node)
        if is_static(like) and like.layout == torch.strided and like.is_contiguous():
            value = arguments_of(node).get("fill_value", FILLS[name_of(node)])
            node.target, node.args = torch.ops.aten.full.default, (shape_of(like), value)
            node.kwargs = {"dtype": like.dtype, "device": like.device}


def is_view(node: Node) -> bool:
    maker = producer_of(node)
    return (
        (rule := rule_for(maker)) is not None
        and rule.kind == "view"
        and name_of(maker) != "as_strided"
    )


def is_foldable(node: Node, most_elements: int) -> bool:
    tensors = tensors_of(node)
    return (
        (is_item(node) or (is_operator(node) and "::" not in name_of(node)))
        and not has_effect(node)
        and "empty" not in name_of(node)
        and bool(tensors)
        and all(is_static(tensor) and tensor.numel() <= most_elements for tensor in tensors)
    )


class Constants:
    """It starts from literals, such as `torch.tensor([1, 2])`, and from the `fixed` tensors."""

    def __init__(self, module: GraphModule, fixed: dict[Node, Any]) -> None:
        self.module, self.values = module, dict(fixed)
        known = set(fixed)
        for node in module.graph.nodes:
            is_literal = node.op == "get_attr" and all(
                name_of(user) == "lift_fresh_copy" for user in node.users
            )
            limit = max(
                [
                    LARGEST,
                    *(t.numel() for n in node.all_input_nodes if n in known for t in tensors_of(n)),
                ]
            )
            if is_literal or (known.issuperset(node.all_input_nodes) and is_foldable(node, limit)):
                known.add(node)
        # A view costs the engine nothing, and a copy of it may be far larger than its base.
        self.nodes = {node for node in known if not is_view(node)}

    def __contains__(self, node: Node) -> bool:
        return node in self.nodes

    def __getitem__(self, node: Node) -> Any:
        if node not in self.values:
            target: Any = node.target
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(target)(self.module)
            else:
                arguments, keywords = map_arg((node.args, node.kwargs), self.__getitem__)
                self.values[node] = target(*arguments, **keywords)
        return self.values[node]
