"""A segment's nodes, run one by one in torch: as they are, or with rounding errors added."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from vicino._optimize.graphs import (
    Size,
    arguments_of,
    is_scalar,
    name_of,
    shape_of,
    size_of,
    tensors_of,
    value_of,
)
from vicino._optimize.lower import rule_for

TF32_STEP = 2.0**-10
SUM_STEPS = 4  # the roundings that a long sum shows, in steps of its accumulator
# For each operator that would stop a GPU on a bad index: the argument that holds them.
INDEXED = dict.fromkeys(["gather", "index_select", "index_add", "index_copy"], "index")
INDEXED |= dict.fromkeys(["scatter", "scatter_add", "scatter_reduce"], "index")
INDEXED |= dict.fromkeys(["index", "_unsafe_index", "index_put", "embedding"], "indices")


PRODUCTS = {"convolution", "mm", "addmm", "bmm"}


def is_narrow_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float16, torch.bfloat16)


def widened(item: Any) -> Any:
    return item.float() if isinstance(item, Tensor) else item


def rms(x: Tensor) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return wide.nan_to_num(0, 0, 0).square().mean().sqrt()


def with_indices_in_range(name: str, named: dict[str, Any]) -> dict[str, Any]:
    x, indices = next(iter(named.values())), named[INDEXED[name]]

    def clamped(index: Any, axis: int) -> Any:
        if index is None or index.dtype == torch.bool:
            return index
        return index.clamp(-x.shape[axis] if isinstance(indices, list) else 0, x.shape[axis] - 1)

    if isinstance(indices, list):
        return named | {"indices": [clamped(index, axis) for axis, index in enumerate(indices)]}
    return named | {INDEXED[name]: clamped(indices, named.get("dim", 0))}


class Reference:
    def __init__(
        self,
        nodes: list[Node],
        literals: dict[Node, Tensor],
        inputs: list[Node],
        symbols: list[Size],
        results: list[Node],
        settings: dict[str, bool],
    ) -> None:
        self.literals, self.inputs, self.symbols = literals, inputs, symbols
        self.results, self.settings = results, settings
        self.widens = False  # most CPUs multiply 16-bit floats far faster as float32
        given = {*literals, *inputs}
        self.nodes = [node for node in nodes if node not in given]
        self.last_reader = {source: node for node in self.nodes for source in node.all_input_nodes}
        for node in results:
            self.last_reader.pop(node, None)

    def __call__(
        self, arguments: Sequence[Any], noise: torch.Generator | None = None
    ) -> list[Tensor]:
        return self.with_sizes(arguments, noise)[0]

    def with_sizes(
        self, arguments: Sequence[Any], noise: torch.Generator | None = None
    ) -> tuple[list[Tensor], dict[Size, int]]:
        """Also return each symbol's value."""
        values: dict[Node, Any] = self.literals | dict(zip(self.inputs, arguments, strict=False))
        sizes = dict(
            zip(self.symbols, map(sympy.Integer, arguments[len(self.inputs) :]), strict=True)
        )

        def learn_sizes(node: Node) -> None:
            if isinstance(value_of(node), Tensor):
                pairs = zip(shape_of(value_of(node)), values[node].shape, strict=False)
                sizes.update({s: sympy.Integer(n) for s, n in pairs if not isinstance(s, int)})

        def look_up(node: Node) -> Any:
            if is_scalar(node):
                size = size_of(value_of(node))
                return int(size.xreplace(sizes)) if isinstance(size, sympy.Expr) else size
            if node in values:
                return values[node]
            like = value_of(node)  # no value of it is read, and at most its form
            shape = [sympy.sympify(size).xreplace(sizes) for size in shape_of(like)]
            shape = [int(size) if size.is_Integer else 0 for size in shape]
            return torch.zeros(shape, dtype=like.dtype, device=like.device)

        for node in self.inputs:
            learn_sizes(node)
        for node in self.nodes:
            values[node] = self.run(node, look_up, noise)
            learn_sizes(node)
            for source in node.all_input_nodes:
                if self.last_reader.get(source) is node:
                    values.pop(source, None)
        return [values[node] for node in self.results], {s: int(n) for s, n in sizes.items()}

    def run(self, node: Node, look_up: Any, noise: torch.Generator | None) -> Any:
        name = name_of(node)
        target: Any = node.target
        if name in {"topk", "sort"}:  # torch leaves the order of ties open, and the engine does not
            named = map_arg(arguments_of(node), look_up)
            falls = named.get("largest", named.get("descending"))
            ranked = named["self"].sort(dim=named["dim"], descending=falls, stable=True)
            count = named.get("k", named["self"].shape[named["dim"]])
            return [one.narrow(named["dim"], 0, count).contiguous() for one in ranked]
        if noise is not None and name in INDEXED:
            named = with_indices_in_range(name, dict(map_arg(arguments_of(node), look_up)))
            listed = list(named.values())[: len(node.args)]
            value = target(*listed, **{key: named[key] for key in node.kwargs})
        elif self.widens and name in PRODUCTS and is_narrow_on_cpu(value_of(node)):
            wide = map_arg(node.args, lambda source: widened(look_up(source)))
            value = target(*wide, **node.kwargs).to(value_of(node).dtype)
        else:
            arguments, keywords = map_arg((node.args, node.kwargs), look_up)
            value = target(*arguments, **keywords)
        if noise is None or not self.rounds(node):
            return value
        if name in {"sum", "mean"}:  # whose few results may all be small by chance
            terms = look_up(node.args[0])
            count = max(terms.numel(), 1) / max(value.numel(), 1)
            typical = rms(terms) * count ** (-0.5 if name == "mean" else 0.5)
            return self.disturbed(node, value, noise, typical)
        if isinstance(value, Tensor):
            return self.disturbed(node, value, noise)
        return [self.disturbed(node, value[0], noise), *value[1:]]

    @staticmethod
    def rounds(node: Node) -> bool:
        rule = rule_for(node)
        is_real = bool(tensors_of(node)) and tensors_of(node)[0].is_floating_point()
        return is_real and rule is not None and rule.kind in {"rounded", "sum"}

    def disturbed(
        self, node: Node, value: Tensor, noise: torch.Generator, typical: Any = 0
    ) -> Tensor:
        """Each element is off by about one rounding. A sum is also off by some of its terms'."""
        wide = torch.promote_types(value.dtype, torch.float32)
        errors = value.to(wide).abs() * torch.finfo(value.dtype).eps
        if (rule := rule_for(node)) is not None and rule.kind == "sum":
            step = SUM_STEPS * torch.finfo(wide).eps
            if value.dtype == torch.float32 and self.may_use_tf32(node):
                step = TF32_STEP
            elif name_of(node) == "vicino::grouped_mlp":  # it rounds after each of its layers
                step = SUM_STEPS * torch.finfo(value.dtype).eps
            elif "upsample" in name_of(node):  # its weights come from coordinates
                step *= max(value.shape[-2:])
            errors += step * rms(value).clamp(min=typical)
        shares = torch.rand(value.shape, generator=noise, dtype=wide, device=value.device) * 2 - 1
        if value.numel() > 0:  # a single draw may be near 0
            shares /= shares.abs().max()
        return torch.empty_like(value).copy_(value + (errors * shares).nan_to_num(0, 0, 0))

    def may_use_tf32(self, node: Node) -> bool:
        name = name_of(node)
        if "conv" in name:
            return bool(arguments_of(node).get("tf32", self.settings["convolutions_in_tf32"]))
        return self.settings["products_in_tf32"] and name.endswith(("mm", "mlp", "attention"))

    def hang_on_choices(self, ties: bool = False) -> list[bool]:
        """For each result: whether a rounding error can change an index or a test on its way.

        With `ties`, so can the order in which torch's own `topk` or `sort` leaves equal values.
        """
        rounded: set[Node] = set()
        chosen: set[Node] = set()
        for node in self.nodes:
            is_rounded = not rounded.isdisjoint(node.all_input_nodes)
            if is_rounded or self.rounds(node):
                rounded.add(node)
            value = value_of(node)
            is_choice = isinstance(value, Tensor) and not value.is_floating_point()
            is_choice = is_choice or name_of(node) in STEPS
            is_open = ties and name_of(node) in {"topk", "sort"}
            if (is_rounded and is_choice) or is_open or not chosen.isdisjoint(node.all_input_nodes):
                chosen.add(node)
        return [node in chosen for node in self.results]


STEPS = {"floor", "ceil", "round", "trunc", "sign", "remainder", "fmod", "floor_divide"}
STEPS |= {"vicino::ball_pool", "vicino::interpolate", "vicino::normals"}
