"""Writes the expression of a pointwise node. src/ops/pointwise/expression.hpp has its form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch

from vicino._optimize.builder import Builder, Capacity, Ref, require, type_name
from vicino._optimize.graphs import Size, size_of


def is_huge(item: Any) -> bool:
    """Whether it is an integer that a double may not hold."""
    return type(item) is int and abs(item) > 2**53


class Term(NamedTuple):
    """An instruction's result."""

    number: int
    dtype: torch.dtype


class Expression:
    def __init__(self, builder: Builder, shape: Sequence[Size]) -> None:
        self.builder, self.shape = builder, shape
        self.lines: list[str] = []
        self.operands: list[Ref] = []
        self.sizes: list[Any] = []

    def line(self, dtype: torch.dtype, code: str, *arguments: Any) -> Term:
        require(dtype != torch.uint16, "Vicino does not compute in uint16")
        self.lines.append(" ".join([type_name(dtype), code, *map(str, arguments)]))
        return Term(len(self.lines) - 1, dtype)

    def term(self, item: Any, dtype: torch.dtype) -> Term:
        """A term, a value, a number or a size, in that type."""
        if isinstance(item, sympy.Expr):
            item = size_of(item)
        if isinstance(item, sympy.Expr) and item in self.builder.padded:
            item = self.builder.count(item)
        if isinstance(item, Ref):
            self.operands.append(item)
            item = self.line(item.dtype, "operand", len(self.operands) - 1)
        elif isinstance(item, (sympy.Expr, Capacity)) or is_huge(item):
            self.sizes.append(sympy.Integer(item) if is_huge(item) else item)
            item = self.line(torch.int64, "size", len(self.sizes) - 1)
        elif not isinstance(item, Term):
            require(isinstance(item, (int, float)))
            if dtype.is_floating_point:
                return self.line(dtype, "number", repr(float(item)))
            is_real = isinstance(item, float)
            item = self.line(torch.float64 if is_real else torch.int64, "number", item + 0)
        return item if item.dtype == dtype else self.line(dtype, "cast", item.number)

    def apply(self, code: str, dtype: torch.dtype, *items: Any) -> Term:
        return self.line(dtype, code, *[self.term(item, dtype).number for item in items])

    def rounded(self, item: Any, dtype: torch.dtype) -> Term:
        """Between instructions a 16-bit value has more bits, which a comparison would see."""
        term = self.term(item, dtype)
        is_narrow = dtype in (torch.float16, torch.bfloat16)
        return self.line(dtype, "cast", term.number) if is_narrow else term

    def compare(self, code: str, dtype: torch.dtype, left: Any, right: Any) -> Term:
        terms = [self.rounded(item, dtype).number for item in (left, right)]
        return self.line(torch.bool, code, *terms)

    def where(self, condition: Any, dtype: torch.dtype, then: Any, otherwise: Any) -> Term:
        terms = (
            self.term(condition, torch.bool),
            self.term(then, dtype),
            self.term(otherwise, dtype),
        )
        return self.line(dtype, "where", *(term.number for term in terms))

    def index(self, axis: int) -> Term:
        return self.line(torch.int64, "index", axis)

    def finish(self, item: Any, dtype: torch.dtype) -> Ref:
        if (term := self.term(item, dtype)).number != len(self.lines) - 1:
            self.line(dtype, "cast", term.number)
        return self.builder.node(
            "pointwise",
            dtype,
            self.shape,
            expression="; ".join(self.lines),
            operands=self.operands,
            shape=self.builder.sizes(self.shape),
            sizes=self.sizes,
        )


def cast(builder: Builder, x: Ref, dtype: torch.dtype) -> Ref:
    return x if x.dtype == dtype else Expression(builder, x.shape).finish(x, dtype)


def filled(builder: Builder, shape: Sequence[Size], item: Any, dtype: torch.dtype) -> Ref:
    return Expression(builder, shape).finish(item, dtype)
