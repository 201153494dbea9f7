"""Puts columns into the fields that a format defines, under its names and in its types.

No value is lost. Where a field cannot hold a column exactly, it gets the nearest values, and the
column itself is stored beside it as NAME_original.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vicino.io._names import AXES, distinct, output_names
from vicino.io._numbers import EXACT_INTEGERS
from vicino.io._scan import Array

Columns = dict[str, Array]

RGB = ["red", "green", "blue"]
COLOURS = [*RGB, "alpha", "nir"]
SYNONYMS = {"nx": "normalx", "ny": "normaly", "nz": "normalz", "class": "classification"}
SYNONYMS |= {f"diffuse{channel}": channel for channel in RGB} | {"infrared": "nir"}


class Field(NamedTuple):
    dtype: np.dtype[Any]
    most: float  # less than the type's maximum in a bit field


Fields = Mapping[str, Field | None]  # None takes a column of any type

BYTE_COLOURS = dict.fromkeys([*RGB, "alpha"], Field(np.dtype(np.uint8), 255))


def meanings_of(names: Iterable[str]) -> dict[str, str]:
    """One spelling for nx, normal_x and NormalX, and likewise for the other well-known columns."""
    words = {name: re.sub(r"[\W_]", "", name.lower().removeprefix("scalar_")) for name in names}
    # A lone r may be a range.
    initials = {c[0]: c for c in RGB} if {"r", "g", "b"} <= set(words.values()) else {}
    return {name: (SYNONYMS | initials).get(word, word) for name, word in words.items()}


def superseded(old: Iterable[str], new: Iterable[str]) -> list[str]:
    """The old columns that new ones replace: those of the same name, and normals of any name."""
    new = [name.lower() for name in new]
    normals = set(meanings_of(new).values()) & {"normalx", "normaly", "normalz"}
    return [name for name, meaning in meanings_of(old).items() if name in new or meaning in normals]


def field_names(names: Iterable[str], fields: Iterable[str]) -> dict[str, str]:
    """The field for each column that has one. A column with the field's very name comes first."""
    free = {meaning: field for field, meaning in meanings_of(fields).items()}
    meanings, spelled = meanings_of(names), {field.lower(): field for field in fields}
    found = {name: spelled[name.lower()] for name in meanings if name.lower() in spelled}
    for name, meaning in meanings.items():
        if name not in found and meaning in free and free[meaning] not in found.values():
            found[name] = free[meaning]
    return found


def is_exact(values: Array, stored: Array) -> bool:
    is_widened = values.dtype.kind in "iu" and stored.dtype.kind == "f"
    if is_widened and (abs(values.astype(np.float64)) >= EXACT_INTEGERS).any():
        return False  # NumPy compares them as floats, which hides the rounding
    return np.array_equal(values, stored, equal_nan=stored.dtype.kind == "f")


def nearest(values: Array, field: Field, factor: float = 1) -> Array:
    """The values times the factor, in the field's type, with 0 for those outside its range."""
    if field.dtype.kind == "f":
        return values.astype(field.dtype)
    with np.errstate(all="ignore"):
        if factor != 1 or values.dtype.kind == "f":
            values = (np.floor if factor < 1 else np.rint)(values.astype(np.float64) * factor)
        inside = (values >= np.iinfo(field.dtype).min) & (values <= field.most)
        return np.where(inside, values, 0).astype(field.dtype)


def factor_for(channels: list[Array], field: Field, is_colour: bool) -> float:
    """Floats up to 1 are fractions of the full range. Colours have 8 bits, unless they need 16."""
    if all(values.dtype == field.dtype for values in channels):
        return 1
    most = max(float(np.max(values, where=np.isfinite(values), initial=0)) for values in channels)
    is_fraction = most <= 1 and all(values.dtype.kind == "f" for values in channels)
    if is_fraction and (is_colour or ((channels[0] > 0) & (channels[0] < 1)).any()):
        return field.most
    return (field.most + 1) / (256 if most <= 255 else 65536) if is_colour else 1


def into_fields(
    columns: Columns, fields: Fields, longest: int, notes: list[str], reserved: Iterable[str] = ()
) -> Columns:
    """Other columns get plain names of at most `longest` characters. Each change gets a note."""
    field_of = field_names(columns, fields)
    rgb = [columns[name] for name in field_of if field_of[name] in RGB]
    placed: list[tuple[str, Array, str | None]] = []  # the last is the field
    for name, values in columns.items():
        target = field_of.get(name)
        if target is None or (field := fields[target]) is None:
            placed.append((name, values, target))
            continue
        factor = 1.0
        if target in COLOURS or target == "intensity":
            factor = factor_for(rgb if target in RGB else [values], field, target in COLOURS)
        stored = nearest(values, field, factor)
        placed.append((name, stored, target))
        if factor != 1:
            scaling = f"multiplied by {factor:g}" if factor > 1 else f"divided by {1 / factor:g}"
            notes.append(f"{name} is {scaling}, for the range of {field.dtype}.")
        elif values.dtype != field.dtype:
            notes.append(f"{name} is stored as {field.dtype}.")
        if not is_exact(values, stored if factor == 1 else stored / factor):
            original = distinct([*columns, f"{target}_original"])[-1]
            placed.append((original, values, None))
            notes.append(f"The format's {target} cannot hold {name} exactly, so {original} does.")
    others = [name for name, _, target in placed if target is None]
    taken = [*AXES, *fields, *reserved]
    spellings = iter(output_names([*taken, *others], longest)[len(taken) :])
    result = {}
    for name, values, target in placed:
        result[stored_name := target or next(spellings)] = values
        if stored_name.lower() != name.lower():
            notes.append(f"{name} is stored as {stored_name}.")
    return result


def in_types(columns: Columns, has_64_bit_integers: bool, notes: list[str]) -> Columns:
    """No format but NumPy's has bool or float16, and PLY has no 64-bit integers."""
    result: Columns = {}
    for name, values in columns.items():
        parts = {name: values}
        if wider := {"b1": "u1", "f2": "f4"}.get(values.dtype.str[1:]):
            parts = {name: values.astype(wider)}
        elif values.dtype.str[1:] in {"i8", "u8"} and not has_64_bit_integers:
            word = f"{values.dtype.kind}4"
            if exact := [c for c in map(values.astype, [word, "f8"]) if is_exact(values, c)]:
                parts = {name: exact[0]}
            else:
                high, low = distinct([*columns, *result, f"{name}_high", f"{name}_low"])[-2:]
                parts = {high: (values >> 32).astype(word), low: values.astype("u4")}
        if parts.get(name) is not values:
            stored = " and ".join(f"{part.dtype} {key}" for key, part in parts.items())
            notes.append(f"The format has no {values.dtype}, so {name} is stored as {stored}.")
        result |= parts
    return result
