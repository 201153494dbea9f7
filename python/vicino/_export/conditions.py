"""What a trace has assumed about its inputs' sizes. The file refuses a frame that breaks it."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vicino._export.copies import ones_that_spare_a_copy
from vicino._optimize.graphs import TRACING, Size, atoms_of, size_of, squeezed_sizes
from vicino._optimize.one_row import VIEW_OR_COPY, storage_of, written_in

Test = Any  # a sympy relation, or several with And and Or
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
PATCHING = threading.RLock()


class SizeTests(TorchFunctionMode):
    """Notes each test that the model's own Python makes of a size.

    torch takes every size for at least 2, and so keeps no guard for `rows == 0` or `max(rows, 1)`.
    Its operators make such tests too, but only to choose a quicker way, so those do not count.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tests: list[Test] = []
        self.listener: int | None = None  # the model's thread, while it is in no operator
        self.copies: list[tuple[set[Any], Tensor, Any]] = []  # both storages, source and new shape

    def note(self, left: Any, relation: str, right: Any) -> None:
        if all(isinstance(side, (int, float, torch.SymInt)) for side in (left, right)):
            sides = [
                size_of(side + 0 if isinstance(side, bool) else side) for side in (left, right)
            ]
            self.tests.append(sympy.Rel(*sides, relation, evaluate=False))

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        listener, self.listener = self.listener, None
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self.listener = listener
        if func in (torch.sym_max, torch.sym_min):
            for one in args:
                self.note(result, ">=" if func is torch.sym_max else "<=", one)
        elif getattr(func, "__name__", "") in {"squeeze", "squeeze_"}:
            for size in squeezed_sizes(args[0], [args[1:], (kwargs or {}).get("dim", [])]):
                self.note(size, "!=", 1)
        self.follow_copies(getattr(func, "__name__", ""), args, kwargs or {}, result)
        return result

    def follow_copies(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        """`contiguous()` copies a slice, unless it has one row. A later write tells which."""
        if kwargs.get("memory_format", torch.contiguous_format) != torch.contiguous_format:
            return
        if name == "is_contiguous" and result is False:
            self.rule_out_a_view(args[0], None)
        elif name in VIEW_OR_COPY and args and storage_of(args[0]) is not storage_of(result):
            new_shape = None if name in {"contiguous", "ravel"} else result.shape
            self.copies.append(({storage_of(args[0]), storage_of(result)}, args[0], new_shape))
        elif (written := storage_of(written_in(name, args, kwargs, result))) is not None:
            for storages, source, new_shape in self.copies:
                if written in storages:
                    storages.clear()
                    self.rule_out_a_view(source, new_shape)

    def rule_out_a_view(self, source: Tensor, new_shape: Any) -> None:
        ones = ones_that_spare_a_copy(source, new_shape)
        self.tests += [sympy.Ne(product, 1, evaluate=False) for product in ones]

    def noting(self, relation: str, compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def compare_and_note(left: Any, right: Any) -> Any:
            if self.listener == threading.get_ident():
                self.note(left, relation, right)
            return compare(left, right)

        return compare_and_note

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Record the size tests of one call of the model."""
        self.tests, self.copies, self.listener = [], [], threading.get_ident()
        with PATCHING:
            methods: dict[str, Any] = {
                f"__{name}__": self.noting(relation, getattr(torch.SymInt, f"__{name}__"))
                for name, relation in RELATIONS.items()
            }
            with mock.patch.multiple(torch.SymInt, **methods), self:
                yield

    def with_guards_of(self, fake: Tensor) -> list[Test]:
        """Those tests, and what torch has assumed while it traced this input."""
        guards, solved = TRACING.guards_of(fake)
        return [
            *(test.func(*map(solved, test.args), evaluate=False) for test in self.tests),
            *(solved(g) for g in guards if not isinstance(g, sympy.Ne) or g.rhs not in (0, 1)),
        ]


class Condition(NamedTuple):
    margin: Size  # it holds while this is not negative
    text: str


def margin_of(test: Test) -> Size:
    """An expression that is not negative exactly where the test holds.

    sympy must not simplify it, since it takes every size for positive.
    """
    if isinstance(test, (sympy.And, sympy.Or)):
        join = sympy.Min if isinstance(test, sympy.And) else sympy.Max
        return join(*map(margin_of, test.args), evaluate=False)
    if not getattr(test, "is_Relational", False):
        return test
    up, down = test.lhs - test.rhs, test.rhs - test.lhs
    if test.rel_op == "==":
        return sympy.Min(up, down, evaluate=False)
    if test.rel_op == "!=":
        return sympy.Max(up, down, evaluate=False) - 1
    return (up if ">" in test.rel_op else down) - (0 if "=" in test.rel_op else 1)


def text_of(test: Test, names: dict[Size, str]) -> str:
    with sympy.evaluate(False):
        test = test.xreplace({symbol: sympy.Symbol(name) for symbol, name in names.items()})
    return f"{test.lhs} {test.rel_op} {test.rhs}" if test.is_Relational else str(test)


def conditions_of(
    tests: Iterable[Test], examples: dict[Size, int], names: dict[Size, str]
) -> list[Condition]:
    """Each test must come out as for the examples. One that the engine lacks fixes its sizes."""
    values = {symbol: sympy.Integer(examples[symbol]) for symbol in names}
    found: dict[Size, Test] = {}
    for test in tests:
        symbols = sorted(test.free_symbols, key=str)
        if not symbols or not set(symbols) <= set(names):
            continue
        holds = test
        if not test.xreplace(values):
            holds = test.negated if test.is_Relational else ~test
        if set(atoms_of(size_of(margin_of(holds)))) <= set(names):
            found[margin_of(holds)] = holds
        else:
            fixed = [sympy.Eq(symbol, values[symbol], evaluate=False) for symbol in symbols]
            found |= {margin_of(one): one for one in fixed}
    return [Condition(m, text_of(test, names)) for m, test in found.items() if m.free_symbols]
