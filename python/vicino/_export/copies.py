"""The sizes at which `contiguous()` or `reshape()` gives a view, though it copied in the trace."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
from torch import Tensor

from vicino._optimize.graphs import Size, size_of

OTHER_SIZE = 840  # which every small number divides


def ones_that_spare_a_copy(source: Tensor, new_shape: Any = None) -> Iterator[Size]:
    """Products of symbols at whose value of 1 it is contiguous, or has a view of `new_shape`."""
    symbols = {s for size in source.shape for s in sympy.sympify(size_of(size)).free_symbols}

    def has_view(ones: tuple[Size, ...]) -> bool:
        def values(sizes: Iterable[Any]) -> list[int]:
            terms = [sympy.sympify(size_of(size)) for size in sizes]
            return [
                int(term.subs({s: 1 if s in ones else OTHER_SIZE for s in term.free_symbols}))
                for term in terms
            ]

        return has_such_a_view(
            values(source.shape), values(source.stride()), new_shape and values(new_shape)
        )

    found: list[set[Size]] = []
    for count in range(1, len(symbols) + 1):
        for ones in itertools.combinations(symbols, count):
            if not any(fewer <= set(ones) for fewer in found) and has_view(ones):
                found.append(set(ones))
                yield math.prod(ones)


def has_such_a_view(shape: list[int], strides: list[int], new_shape: list[int] | None) -> bool:
    """Axes merge where one steps over the whole of the next. Without a new shape, all must."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    if new_shape is None and axes and axes[-1][1] != 1:
        return False
    cuts = set(itertools.accumulate(new_shape or [], operator.mul))
    counts = itertools.accumulate((size for size, _ in axes), operator.mul)
    return all(
        outer == size * inner or count in cuts
        for count, ((_, outer), (size, inner)) in zip(
            counts, itertools.pairwise(axes), strict=False
        )
    )
