"""Whatever depends only on the weights is computed once."""

import operator
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from vicino._optimize.graphs import has_tag, is_static, name_of, value_of

FILLS = {"new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"}

_known: weakref.WeakValueDictionary[Any, Tensor] = weakref.WeakValueDictionary()


def shared(tensor: Tensor) -> Tensor:
    """An equal one that is in use already, so that the graphs for all sizes have one copy."""
    key = tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.float().sum().item()
    known = _known.setdefault(key, tensor)
    return known if known is tensor or torch.equal(known, tensor) else tensor


def reads_only_a_form(node: Any) -> bool:
    """It makes a small tensor like another, whose values it ignores, as masks are made."""
    if name_of(node) not in FILLS or node.all_input_nodes != [node.args[0]]:
        return False
    return is_static(value_of(node.args[0])) and value_of(node).numel() <= 2**20


class Constants:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.values: dict[Node, Any] = {}
        self.given: set[int | None] = set()
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(node.target)(module)
                self.given.add(memory_of(self.values[node]))
            elif self.is_foldable(node):
                arguments, keywords = map_arg((node.args, node.kwargs), self.values.__getitem__)
                self.values[node] = node.target(*arguments, **keywords)
            elif reads_only_a_form(node):
                like = value_of(node.args[0])
                blank = torch.empty_strided(
                    like.shape, like.stride(), dtype=like.dtype, device=like.device
                )
                self.values[node] = node.target(blank, *node.args[1:], **node.kwargs)

    def is_foldable(self, node: Node) -> bool:
        """Other libraries' operators may have a state that torch does not know of."""
        return (
            node.op == "call_function"
            and "::" not in name_of(node)
            and not has_tag(node, torch.Tag.nondeterministic_seeded)
            and all(source in self.values for source in node.all_input_nodes)
        )

    def is_given(self, tensor: Tensor) -> bool:
        """It lies in one of the model's own tensors, whose owner may change it."""
        return memory_of(tensor) in self.given

    def has(self, *arguments: Any) -> bool:
        return all(not isinstance(one, Node) or one in self.values for one in arguments)

    def __getitem__(self, argument: Any) -> Any:
        return self.values[argument] if isinstance(argument, Node) else argument

    def settle(self) -> None:
        """Make attributes of those that the rest of the graph still reads, and drop the others."""
        graph = self.module.graph
        for name in {str(node.target) for node in self.values if node.op == "get_attr"}:
            delattr(self.module, name)
        for node, value in reversed(self.values.items()):
            if node.users:
                name = f"constant_{node.name}"
                is_copy = (
                    isinstance(value, Tensor)
                    and not self.is_given(value)
                    and not value.is_complex()
                )
                vars(self.module)[name] = shared(value) if is_copy else value
                with graph.inserting_before(node):
                    attribute = graph.create_node("get_attr", name)
                attribute.meta["val"] = value_of(node)
                node.replace_all_uses_with(attribute)
            graph.erase_node(node)
        self.values.clear()


def memory_of(value: Any) -> int | None:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.untyped_storage().data_ptr() if is_dense else None
