"""Lowers a set of ATen nodes into one graph of the engine's."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from vicino._optimize.builder import Builder, Ref, Unsupported, require
from vicino._optimize.graphs import (
    arguments_of,
    is_item,
    is_map,
    is_scalar,
    map_under,
    name_of,
    producer_of,
    shape_of,
    size_of,
    taps_under,
    tensors_of,
    value_of,
)
from vicino._optimize.lower import Call, rule_for


def module_of(node: Node) -> str:
    """As in "layer1.0.conv". Dynamo gives a Python expression, and export a path in its wrapper."""
    stack = node.meta.get("nn_module_stack") or {}
    words = re.findall(r"\w+", str(next(reversed(stack.values()), [""])[0]))
    return ".".join(word for word in words[2 if words[:1] == ["L"] else 1 :] if word != "_modules")


class Lowering:
    """`is_inside` says which nodes it computes. The others that those read become its inputs."""

    def __init__(
        self,
        is_inside: Callable[[Node], bool],
        is_constant: Callable[[Node], bool],
        padded: Iterable[Any],
        device: torch.device,
        settings: dict[str, bool],
    ) -> None:
        self.is_inside, self.is_constant = is_inside, is_constant
        self.device, self.settings = device, settings
        self.builder = Builder(padded, takes_multiples=settings.get("is_one_stage", False))
        self.inputs: list[Node] = []
        self.refs: dict[Node, Any] = {}  # each after those that it reads

    def ref(self, node: Node) -> Any:
        if is_scalar(node):
            value = size_of(value_of(node))
            require(not isinstance(value, (torch.SymFloat, torch.SymBool)), "a number in it varies")
            return value
        if node not in self.refs:
            is_computed = self.is_inside(node) and not self.is_constant(node)
            self.refs[node] = self.lower(node) if is_computed else self.add_input(node)
        return self.refs[node]

    def add_input(self, node: Node) -> Ref:
        value = value_of(node)
        require(isinstance(value, Tensor) and value.layout == torch.strided)
        require(value.device == self.device or self.is_constant(node), "it involves two devices")
        require(not value.is_neg())
        ref = self.builder.value(value.dtype, shape_of(value), map_under(node) is not None)
        self.inputs.append(node)
        self.builder.inputs.add(ref)
        return ref

    def lower(self, node: Node) -> Any:
        if is_item(node):
            return self.ref(node.all_input_nodes[0])[node.args[1]]
        if (rule := rule_for(node)) is None:
            raise Unsupported("Vicino has no such operator")
        require(tensors_of(node) and tensors_of(node)[0].layout == torch.strided)

        if map_under(node) not in (None, producer_of(node)):  # its taps, which only `windows` reads
            return self.ref(node.all_input_nodes[0])
        if (taps := taps_under(node)) is not None:
            self.builder.module = module_of(node)
            return self.builder.node(
                "windows", torch.int32, shape_of(value_of(node)), x=self.ref(taps)
            )

        def convert(item: Any) -> Any:
            if isinstance(item, Node):
                is_ours = is_map(item) and "::" in name_of(node)
                require(is_ours or map_under(item) is None, "it reads a kernel map")
                module = self.builder.module
                item, self.builder.module = self.ref(item), module
                return item
            return [convert(one) for one in item] if isinstance(item, (tuple, list)) else item

        self.builder.module = module_of(node)
        result = rule.lower(Call(node, self.builder, arguments_of(node), convert, self.settings))
        if isinstance(result, list) and isinstance(value_of(node), Tensor):
            result = result[0]
        if isinstance(result, list):
            used: list[Any] = [user.args[1] for user in node.users if is_item(user)]
            require(
                all(number < len(result) for number in used), "one of its lesser results is used"
            )
        else:
            expected = tensors_of(node)[0]
            require(result.dtype == expected.dtype and result.rank == expected.dim())
        return result
