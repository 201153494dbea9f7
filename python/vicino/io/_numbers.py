"""Parses lines of numbers, for text files and for the text encodings of PLY and PCD."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vicino.io._checks import refusing
from vicino.io._scan import Array, Scan

EXACT_INTEGERS = 2**53  # float64 holds every integer up to this one


def parse(
    lines: Callable[[], Iterable[Any]], width: int, delimiter: str | None = None
) -> list[Array]:
    """The columns, as float64. One of larger integers, such as nanoseconds, is int64 or uint64."""
    load = partial(np.loadtxt, delimiter=delimiter, comments=None)
    table = (
        load(lines(), ndmin=2) if any(line.strip() for line in lines()) else np.empty((0, width))
    )
    if table.shape[1] != width:
        raise ValueError(f"its lines have {table.shape[1]} numbers, and not {width}")
    columns = list(table.T)
    large = np.flatnonzero((table >= EXACT_INTEGERS) | (table <= -EXACT_INTEGERS))
    for place in np.unique(large % width).tolist():
        with suppress(ValueError, OverflowError):  # floats of that size stay floats
            dtype = np.int64 if (columns[place] < 0).any() else np.uint64
            columns[place] = load(lines(), dtype, usecols=place, converters=int, ndmin=1)
    return columns


def parse_points(lines: Sequence[bytes], width: int) -> list[Array]:
    """Each line is a point of a file whose header says that it has `width` numbers."""
    with suppress(ValueError):
        return parse(lambda: lines, width)
    for number, line in enumerate(lines, 1):
        if (count := len(line.split())) != width:
            hint = "is cut short" if count < width else "does not fit its header"
            raise ValueError(f"it {hint}: point {number} has {count} numbers, and not {width}")
    with refusing("text"):
        return parse(lambda: lines, width)


def typed(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """Numbers from text, in the type that a header declares, which must hold them."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    lost = result != values if dtype.kind in "iu" else np.isinf(result) > np.isinf(values)
    if lost.any():
        raise ValueError(f"{name} is declared as {dtype.name}, but it holds {values[lost][0]:g}")
    return result


def as_declared(scan: Scan) -> Scan:
    """For text that declares float32 coordinates. Writers do that for map coordinates too."""
    if (abs(scan.points[np.isfinite(scan.points)]) >= 2**14).any():  # a millimetre would be lost
        return scan
    return replace(scan, points=scan.points.astype(np.float32))
