"""The names of columns: which ones are coordinates, and names for those that have none."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

Columns = int | Sequence[str] | None

# Each axis's other names, best first.
AXES = {
    "x": ["easting", "east", "rechtswert", "px", "points 0", "e"],
    "y": ["northing", "north", "hochwert", "py", "points 1", "n"],
    "z": ["elevation", "height", "altitude", "elev", "alt", "höhe", "pz", "points 2", "h"],
}
FILLERS = {"m", "mm", "cm", "ft", "pos", "position", "point", "coord", "coordinate", "utm"}


@lru_cache(1024)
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


def count_of(columns: int | Sequence[str]) -> int:
    return columns if isinstance(columns, int) else len(columns)


def names_for(count: int, columns: Columns, default: list[str]) -> list[str]:
    """The names in the `columns` argument, which must fit a file of `count` columns."""
    if columns is not None and count_of(columns) != count:
        raise ValueError(f"it has {count} columns, but {count_of(columns)} were given")
    return default if columns is None or isinstance(columns, int) else list(columns)


def distinct(names: Iterable[str], longest: int = 10**6) -> list[str]:
    """A name that repeats an earlier one, in any case, gets _2, _3 and so on."""
    taken: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for name in names:
        choice, number = name[:longest], numbers.get(name[:longest], 1)
        while choice.lower() in taken:
            number += 1
            choice = f"{name[: longest - len(str(number)) - 1]}_{number}"
        taken[choice.lower()], numbers[name[:longest]] = choice, number
    return list(taken.values())


def output_names(names: Iterable[str], longest: int = 200) -> list[str]:
    """Plain words, which no header can misread. A letter outside ASCII becomes its code point."""

    def spelled(name: str) -> str:
        coded = re.sub(r"[^\W\0-\x7f]", lambda letter: f"u{ord(letter[0]):04x}", name)
        return re.sub(r"[^a-zA-Z0-9]+", "_", coded) or "_"

    return distinct(map(spelled, names), longest)
