"""A scan, and finding its coordinates among named columns."""

import csv
import importlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = int | Sequence[str] | None

SLICE = 1 << 14  # rows that stay in the cache

# Each axis's other names, best first.
AXES = {
    "x": ["easting", "east", "rechtswert", "px", "points 0", "e"],
    "y": ["northing", "north", "hochwert", "py", "points 1", "n"],
    "z": ["elevation", "height", "altitude", "elev", "alt", "höhe", "pz", "points 2", "h"],
}
FILLERS = {"m", "mm", "cm", "ft", "pos", "position", "point", "coord", "coordinate", "utm"}


@dataclass(frozen=True, eq=False)
class Scan:
    """Both arrays are float32, or float64 where that is needed to hold the file's values."""

    points: Array  # (P, 3)
    features: Array  # (P, C)
    names: list[str]  # of the features, in lower case
    _las: Any = field(default=None, repr=False)


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this format needs {error.name}. Run `pip install "vicino[io]"`.'
        ) from error


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Readers meet a damaged file with all kinds of exceptions. A Rust panic is no Exception."""
    try:
        yield
    except (MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"it is not a whole {what} file ({error})") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    except MemoryError as error:
        raise MemoryError(f"memory ran out while {path} was being read") from error


def check_count(claimed: int, held: int) -> None:
    if held < claimed:
        raise ValueError(
            f"it is cut short: its header claims {claimed:,} points, but it holds {max(held, 0):,}"
        )


def check_rest(rest: bytes | memoryview) -> None:
    """Writers may pad a file, but anything else after its data shows a wrong header."""
    if bytes(rest).strip(b"\0 \t\r\n\x1a"):
        raise ValueError(
            "it holds more than its header describes, so a count or a type there is wrong"
        )


def check_orientation(rows: int, count: int, columns: Columns) -> None:
    if rows >= 3 and count > max(16, 4 * rows) and columns is None:
        raise ValueError(
            f"it has {rows} rows of {count} numbers, which could be {rows} points or {count}. "
            "Transpose it, or give columns"
        )


def typed(name: str, values: Array, dtype: np.dtype[Any]) -> Array:
    """Numbers from text, in the type that a header declares, which must hold them."""
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    lost = result != values if dtype.kind in "iu" else np.isinf(result) > np.isinf(values)
    if lost.any():
        raise ValueError(f"{name} is declared as {dtype.name}, but it holds {values[lost][0]:g}")
    return result


def table_of(lines: Sequence[bytes], width: int) -> Array:
    """Text that has exactly so many numbers a line."""
    with suppress(ValueError):
        table = np.loadtxt(lines, comments=None, ndmin=2) if lines else np.empty((0, width))
        if table.shape[1] == width:
            return table
    for number, line in enumerate(lines, 1):
        if (count := len(line.split())) != width:
            hint = "is cut short" if count < width else "does not fit its header"
            raise ValueError(f"it {hint}: point {number} has {count} numbers, and not {width}")
    with refusing("text"):
        return np.loadtxt(lines, comments=None, ndmin=2)


def plain(name: str) -> str:
    """A column's name without its unit and without words such as "position"."""
    words = re.findall(r"[^\W_]+", re.sub(r"[(\[].*", "", name.lower()))
    return " ".join(word for word in words if word not in FILLERS)


def places_of_axes(names: Sequence[str]) -> list[list[int]]:
    """For x, y and z, the columns that have the best of the names for it."""
    lowered, bare = [name.lower() for name in names], list(map(plain, names))

    def places(axis: str) -> list[int]:
        tries = [(axis, lowered), *((word, bare) for word in [axis, *AXES[axis]])]
        found = ([i for i, name in enumerate(among) if name == word] for word, among in tries)
        return next(filter(None, found), [])

    return [places(axis) for axis in AXES]


def numbered(count: int, known: Sequence[str] = ()) -> list[str]:
    """Names for columns that have none: x, y, z, any `known` ones, then column5 and so on."""
    return [*AXES, *known, *(f"column{n + 1}" for n in range(3 + len(known), count))][:count]


def names_for(count: int, columns: Columns, usual: list[str]) -> list[str]:
    given = count if columns is None else columns if isinstance(columns, int) else len(columns)
    if given != count:
        raise ValueError(f"it has {count} columns, but {given} were given")
    return usual if columns is None or isinstance(columns, int) else list(columns)


def distinct(names: Iterable[str], longest: int = 10**6) -> list[str]:
    taken: dict[str, None] = {}
    numbers: dict[str, int] = {}
    for name in names:
        choice, number = name[:longest], numbers.get(name[:longest], 1)
        while choice in taken:
            number += 1
            choice = f"{name[: longest - len(str(number)) - 1]}_{number}"
        taken[choice], numbers[name[:longest]] = None, number
    return list(taken)


def side_by_side(columns: Sequence[Array], rows: int, least: Any = np.float32) -> Array:
    table = np.empty((rows, len(columns)), np.result_type(least, *{c.dtype for c in columns}))
    for first in range(0, rows, SLICE):
        for place, column in enumerate(columns):
            table[first : first + SLICE, place] = column[first : first + SLICE]
    return table


def scan_of(named: Iterable[tuple[str, Array]], las: Any = None) -> Scan:
    """A column of several values a point becomes name_0, name_1 and so on."""
    names, columns = [], []
    for name, values in named:
        if values.dtype.kind not in "fiub":
            continue
        if values.ndim == 1:
            names.append(name)
            columns.append(values)
        else:
            parts = list(values.reshape(len(values), int(np.prod(values.shape[1:]))).T)
            names += [f"{name}_{number}" for number in range(len(parts))]
            columns += parts
    axes = []
    for axis, places in zip(AXES, places_of_axes(names), strict=True):
        if len(places) != 1:
            raise ValueError(
                f"{'several columns' if places else 'no column'} could be {axis}, "
                f"among the numbers in: {', '.join(names)[:300]}"
            )
        axes += places
    others = [place for place in range(len(names)) if place not in axes]
    rows = len(columns[0])
    return Scan(
        side_by_side([columns[place] for place in axes], rows),
        side_by_side([columns[place] for place in others], rows),
        distinct(names[place].lower() for place in others),
        las,
    )


def as_declared(scan: Scan) -> Scan:
    """For text that declares float32 coordinates. Writers do that for map coordinates too."""
    if (abs(scan.points[np.isfinite(scan.points)]) >= 2**14).any():  # a millimetre would be lost
        return scan
    return replace(scan, points=scan.points.astype(np.float32))


def output_names(names: Iterable[str], longest: int = 200) -> list[str]:
    """Plain words, which no header can misread. A letter outside ASCII becomes its code point."""

    def spelled(name: str) -> str:
        coded = re.sub(r"[^\W\0-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", name)
        return re.sub(r"[^a-zA-Z0-9]+", "_", coded) or "_"

    return distinct(map(spelled, names), longest)
