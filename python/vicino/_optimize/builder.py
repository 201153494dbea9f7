"""Builds a graph of the engine's, and keeps the padding rows of a GPU out of every result.

A row set's size may only be a first axis. Whatever else would use it raises `NeedsTrueRows`.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from vicino import _core
from vicino._optimize.graphs import Size, atoms_of, parts_of, size_of

MOST_AXES = 6
ROW_BY_ROW = {"reshape", "linear", "pointwise", "activation", "norm", "layer_norm"}
FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
TYPES = *FLOATS, torch.int32, torch.int64, torch.int8, torch.uint8, torch.bool, torch.uint16


class Unsupported(Exception):
    """The engine cannot do this. The message ends the sentence "It stays in torch, because"."""


class NeedsTrueRows(Unsupported):
    """It can, if these row sets are not padded."""

    def __init__(self, symbols: Iterable[Size]) -> None:
        super().__init__("it depends on a number of rows that only the data can tell")
        self.symbols = set(symbols)


def require(condition: Any, otherwise: str = "Vicino lacks this form of it") -> None:
    if not condition:
        raise Unsupported(otherwise)


def type_name(dtype: torch.dtype) -> str:
    require(dtype in TYPES, f"Vicino has no {dtype}")
    return str(dtype).removeprefix("torch.")


@dataclass(frozen=True, eq=False)
class Ref:
    """A value of the graph."""

    value: _core.Value
    dtype: torch.dtype
    shape: tuple[Size, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True)
class Capacity:
    """As an argument, a size that may be a row set's, and then includes its padding."""

    size: Size


class Builder:
    def __init__(self, padded: Iterable[Size], takes_multiples: bool) -> None:
        """With `takes_multiples`, a first axis may have several rows for each of a row set's, as in
        a linear layer on (N, K, C). Such a value cannot be a result, and few operators take it.
        """
        self.takes_multiples = takes_multiples
        self.graph = _core.Graph()
        self.padded = set(padded)
        self.module = ""  # that the next nodes come from
        self.symbols: dict[Size, int] = {}
        self.counts: dict[Size, Ref] = {}  # of the row sets that nodes find
        self.inputs: set[Ref] = set()
        self.marked: set[Ref] = set()  # their padding rows are marked already
        self._sizes: dict[Size, _core.Size] = {}
        self._known: dict[Any, Any] = {}
        self._makers: dict[Ref, tuple[str, dict[str, Any]]] = {}

    def refuse_padding(self, *sizes: Size) -> None:
        if self.padded and (found := {a for s in sizes for a in atoms_of(s)} & self.padded):
            raise NeedsTrueRows(found)

    def is_padded(self, x: Ref) -> bool:
        return x.rank > 0 and x.shape[0] in self.padded

    def is_multiple(self, shape: Sequence[Size]) -> bool:
        if not self.takes_multiples or not shape or not isinstance(shape[0], sympy.Mul):
            return False
        return shape[0].as_coeff_Mul()[1] in self.padded

    def size(self, size: Size) -> _core.Size:
        size = size_of(size)
        if size in self._sizes:
            return self._sizes[size]
        if isinstance(size, int):
            made = self.graph.number(size)
        elif (parts := parts_of(size)) is not None:
            formula = functools.partial(self.graph.formula, parts[0])
            made = functools.reduce(formula, map(self.size, parts[1]))
        else:
            self.symbols[size] = len(self.symbols)
            made = self.graph.symbol(size in self.padded)
        return self._sizes.setdefault(size, made)

    def sizes(self, shape: Sequence[Size]) -> list[_core.Size]:
        require(len(shape) <= MOST_AXES, f"Vicino's tensors have at most {MOST_AXES} axes")
        has_rows = self.is_multiple(shape) or (shape and shape[0] in self.padded)
        self.refuse_padding(*(shape[1:] if has_rows else shape))
        return [self.size(size) for size in shape]

    def value(self, dtype: torch.dtype, shape: Sequence[Size], is_map: bool = False) -> Ref:
        shape = () if is_map else tuple(map(size_of, shape))
        sizes = None if is_map else self.sizes(shape)
        return Ref(self.graph.value(type_name(dtype), sizes), dtype, shape)

    def argument(self, item: Any) -> Any:
        if isinstance(item, Ref):
            return item.value
        if isinstance(item, (tuple, list)):
            return [self.argument(one) for one in item]
        if isinstance(item, Capacity):
            return self.sizes([item.size])[0]
        if isinstance(item, sympy.Expr):
            self.refuse_padding(size_of(item))
            return self.size(item)
        return type_name(item) if isinstance(item, torch.dtype) else item

    def nodes(
        self, op: str, arguments: dict[str, Any], types: Sequence[Any], finds: Size = None
    ) -> list[Ref]:
        """`types` has the arguments of `value` for each output. An equal node is used again."""
        if op not in ROW_BY_ROW:
            items = [
                one
                for item in arguments.values()
                for one in (item if isinstance(item, list) else [item])
            ]
            shapes = [
                *(one.shape for one in items if isinstance(one, Ref)),
                *(one[1] for one in types),
            ]
            self.refuse_padding(*(shape[0] for shape in shapes if self.is_multiple(shape)))
        converted = {name: self.argument(item) for name, item in arguments.items()}
        key = op, frozen(list(converted.items())), frozen(types)
        if key not in self._known:
            outputs = [self.value(*one) for one in types]
            symbol = None if finds is None else self.symbols[finds]
            self.graph.node(op, converted, [one.value for one in outputs], self.module, symbol)
            self._known[key], self._makers[outputs[0]] = outputs, (op, arguments)
        found: list[Ref] = self._known[key]
        return found

    def node(self, op: str, of_type: torch.dtype, of_shape: Sequence[Size], /, **named: Any) -> Ref:
        return self.nodes(op, named, [(of_type, of_shape)])[0]

    def maker_of(self, x: Ref) -> tuple[str, dict[str, Any]]:
        """Its node's operator and arguments."""
        return self._makers.get(x, ("", {}))

    def before_reshapes(self, x: Ref) -> Ref:
        op, named = self.maker_of(x)
        return named["x"] if op == "reshape" else x

    def count(self, rows: Size) -> Ref:
        """A row set's true rows, as an int32 on the device."""
        self.size(rows)
        return self.counts.get(rows) or self.node(
            "count", torch.int32, (), symbol=self.symbols[rows]
        )

    def masked(self, x: Ref, fill: float) -> Ref:
        """With `fill` in any padding rows."""
        if not self.is_padded(x):
            return x
        count = self.count(x.shape[0])
        return self.node("mask", x.dtype, x.shape, x=x, count=count, fill=float(fill))

    def reshape(self, x: Ref, shape: Sequence[Size]) -> Ref:
        shape = tuple(map(size_of, shape))
        if shape == x.shape:
            return x
        x = self.before_reshapes(x)
        if shape == x.shape:
            return x

        return self.node("reshape", x.dtype, shape, x=x)

    def permute(self, x: Ref, axes: Sequence[int]) -> Ref:
        if list(axes) == list(range(x.rank)):
            return x
        return self.node("permute", x.dtype, [x.shape[axis] for axis in axes], x=x, axes=axes)

    def transpose(self, x: Ref, first: int = -2, second: int = -1) -> Ref:
        axes = list(range(x.rank))
        if x.rank > 1:
            axes[first], axes[second] = axes[second], axes[first]
        return self.permute(x, axes)

    def expand(self, x: Ref, shape: Sequence[Size]) -> Ref:
        return x if tuple(shape) == x.shape else self.node("expand", x.dtype, shape, x=x)

    def slice(self, x: Ref, axis: int, start: Size, length: Size, step: int = 1) -> Ref:
        if size_of(length) == x.shape[axis] and start == 0 and step == 1:
            return x
        self.refuse_padding(x.shape[axis])
        shape = with_size(x.shape, axis, length)
        return self.node("slice", x.dtype, shape, x=x, axis=axis, start=size_of(start), step=step)

    def concatenate(self, parts: Sequence[Ref], axis: int) -> Ref:
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        shape = with_size(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.node("concatenate", parts[0].dtype, shape, parts=parts, axis=axis)


def with_size(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return *shape[:axis], size_of(size), *shape[axis + 1 :]


def frozen(item: Any) -> Any:
    """As a key. 0.0 and -0.0 differ, and so do 1 and True."""
    if isinstance(item, (tuple, list)):
        return tuple(map(frozen, item))
    if isinstance(item, (_core.Value, _core.Size)):
        return type(item), item.id
    return repr(item) if isinstance(item, (float, bool)) else item
