"""Whatever depends only on the weights is computed once."""

import operator
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from vicino._optimize.graphs import has_tag, name_of, value_of

_known: weakref.WeakValueDictionary[Any, Tensor] = weakref.WeakValueDictionary()


def shared(tensor: Tensor) -> Tensor:
    """An equal one that is in use already, so that the graphs for all sizes have one copy."""
    key = tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.float().sum().item()
    known = _known.setdefault(key, tensor)
    return known if known is tensor or torch.equal(known, tensor) else tensor


class Constants:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.values: dict[Node, Any] = {}
        for node in module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = operator.attrgetter(node.target)(module)
            elif self.is_foldable(node):
                arguments, keywords = map_arg((node.args, node.kwargs), self.values.__getitem__)
                self.values[node] = node.target(*arguments, **keywords)

    def is_foldable(self, node: Node) -> bool:
        """Other libraries' operators may have a state that torch does not know of."""
        return (
            node.op == "call_function"
            and "::" not in name_of(node)
            and not has_tag(node, torch.Tag.nondeterministic_seeded)
            and all(source in self.values for source in node.all_input_nodes)
        )

    def has(self, *arguments: Any) -> bool:
        return all(not isinstance(one, Node) or one in self.values for one in arguments)

    def __getitem__(self, argument: Any) -> Any:
        return self.values[argument] if isinstance(argument, Node) else argument

    def settle(self) -> None:
        """Make attributes of those that the rest of the graph still reads, and drop the others."""
        graph = self.module.graph
        given = [value for node, value in self.values.items() if node.op == "get_attr"]
        weights = {None, *map(memory_of, given)}
        for name in {str(node.target) for node in self.values if node.op == "get_attr"}:
            delattr(self.module, name)
        for node, value in reversed(self.values.items()):
            if node.users:
                name = f"constant_{node.name}"
                # A view of a weight is not ours to share: its owner may change it.
                is_copy = memory_of(value) not in weights and not value.is_complex()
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
