"""The table of rules, by the name of torch's operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from vicino._optimize.builder import Builder
from vicino._optimize.graphs import Size, is_operator, name_of, shape_of, tensors_of

# A view shares its input's memory. An exact operator rounds nothing, a rounded one rounds its
# result, and a sum rounds many times on the way.
Kind = Literal["view", "exact", "rounded", "sum"]


@dataclass
class Call:
    """One node, as a rule sees it. Indexing it gives an argument: a value, a size or a constant."""

    node: Node
    builder: Builder
    named: dict[str, Any]
    convert: Callable[[Any], Any]
    settings: dict[str, bool]

    def __getitem__(self, name: str | int) -> Any:
        """None if this overload lacks it. What is never asked for is not computed."""
        item = list(self.named.values())[name] if isinstance(name, int) else self.named.get(name)
        return self.convert(item)

    @property
    def name(self) -> str:
        return name_of(self.node)

    @property
    def result(self) -> Tensor:
        """The first, as a fake tensor."""
        return tensors_of(self.node)[0]

    @property
    def shape(self) -> tuple[Size, ...]:
        return shape_of(self.result)

    @property
    def dtype(self) -> torch.dtype:
        return self.result.dtype

    def axis(self, rank: int, name: str = "dim") -> int:
        return int(self[name] or 0) % max(rank, 1)


class Rule(NamedTuple):
    lower: Callable[[Call], Any]  # gives a value, or a list with None for a result that it lacks
    kind: Kind


RULES: dict[str, Rule] = {}


def lowers(names: str, kind: Kind = "rounded") -> Callable[[Callable[[Call], Any]], Any]:
    def register(lower: Callable[[Call], Any]) -> Any:
        RULES.update(dict.fromkeys(names.split(), Rule(lower, kind)))
        return lower

    return register


def rule_for(node: Node) -> Rule | None:
    return RULES.get(name_of(node)) if is_operator(node) else None
