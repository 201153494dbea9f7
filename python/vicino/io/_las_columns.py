"""The columns of LAS points: coordinates, the format's own, and extra bytes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicino.io._las_file import EXTRA_BYTES, LasFile, layout
from vicino.io._scan import SLICE, Array, distinct, library

DESCRIPTOR = layout(
    {
        "type": ("u1", 2),
        "options": ("u1", 3),
        "name": ("S32", 4),
        "no_data": ("V24", 40),
        "scales": ("(3,)<f8", 112),
        "offsets": ("(3,)<f8", 136),
        "description": ("S32", 160),
    }
)
TYPES = [
    np.dtype("<" + code) for code in ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]
]
HAS_NO_DATA, HAS_SCALE, HAS_OFFSET = 1, 8, 16
MOST_EXTRAS = 341  # their descriptors must fit one record


@dataclass(frozen=True)
class Extra:
    descriptor: bytes
    at: int  # in a point

    @classmethod
    def new(cls, name: str, kind: int, options: int, at: int) -> "Extra":
        fields = np.zeros((), DESCRIPTOR)
        fields["type"], fields["options"], fields["name"] = kind, options, name.encode()
        return cls(fields.tobytes(), at)

    @property
    def fields(self) -> Any:
        return np.frombuffer(self.descriptor, DESCRIPTOR)[0]

    @property
    def name(self) -> str:
        return str(self.fields["name"].partition(b"\0")[0].decode(errors="replace").lower())

    @property
    def form(self) -> tuple[np.dtype[Any], int]:
        """Type 0 is so many plain bytes. Types from 11 on are pairs, and from 21 on triples."""
        kind, options = self.descriptor[2:4]
        if kind > 30:
            raise ValueError(f"its extra column {self.name} has the unknown type {kind}")
        return (TYPES[(kind - 1) % 10], (kind + 9) // 10) if kind else (TYPES[0], options)

    @property
    def end(self) -> int:
        return self.at + self.form[0].itemsize * self.form[1]

    def values(self, points: Array, part: int) -> Array:
        dtype, fields = self.form[0], self.fields
        at = self.at + part * dtype.itemsize
        stored = points[:, at : at + dtype.itemsize].view(dtype)[:, 0]
        options, values = fields["options"] if fields["type"] else 0, stored
        with np.errstate(all="ignore"):
            if options & HAS_SCALE:
                values = values * fields["scales"][part : part + 1]
            if options & HAS_OFFSET:
                values = values + fields["offsets"][part : part + 1]
            if options & HAS_NO_DATA:
                mark = np.frombuffer(fields["no_data"], f"<{dtype.kind}8")[part : part + 1]
                missing = stored == (mark.astype(dtype) if dtype.kind == "f" else mark)
                values = np.where(
                    missing, np.nan, values.astype(np.result_type(values, np.float32))
                )
        return values


def extras_of(las: LasFile) -> list[Extra]:
    """They cover every byte after the format's own."""
    extras, at = [], las.format.size
    for data in las.data_of(EXTRA_BYTES) if las.length > at else []:
        for start in range(0, len(data) - DESCRIPTOR.itemsize + 1, DESCRIPTOR.itemsize):
            extras.append(Extra(data[start : start + DESCRIPTOR.itemsize], at))
            at = extras[-1].end
    if at > las.length:
        raise ValueError(f"its extra columns need {at} bytes a point, but it has {las.length}")
    while at < las.length:
        extras.append(Extra.new("ExtraBytes", 0, min(255, las.length - at), at))
        at = extras[-1].end
    return extras


class Columns:
    """By their names in lower case. Points are rows of bytes."""

    def __init__(self, las: LasFile) -> None:
        self.las, self.extras = las, extras_of(las)
        self.standard = list(las.format.dimension_names)[3:]
        parts = [(extra, part) for extra in self.extras for part in range(extra.form[1])]
        names = [extra.name + (f"_{part}" if extra.form[1] > 1 else "") for extra, part in parts]
        self.features = distinct(["x", "y", "z", *self.standard, *names])[3:]
        self.parts = dict(zip(self.features[len(self.standard) :], parts, strict=True))

    def record(self, points: Array) -> Any:
        own = points[:, : self.las.format.size].view(self.las.format.dtype())[:, 0]
        return library("laspy").PackedPointRecord(own, self.las.format)

    def values(self, points: Array, name: str) -> Array:
        if name in self.parts:
            extra, part = self.parts[name]
            return extra.values(points, part)
        if name in self.standard:
            return np.asarray(self.record(points)[name])
        axis, header = "xyz".index(name), self.las.header
        scaled: Array = points[:, :12].view("<i4")[:, axis] * header["scales"][axis]
        scaled += header["offsets"][axis]
        return scaled

    def coordinates(self, points: Array) -> Array:
        xyz = np.empty((len(points), 3))
        for first in range(0, len(points), SLICE):
            for axis, name in enumerate("xyz"):
                xyz[first : first + SLICE, axis] = self.values(points[first : first + SLICE], name)
        return xyz

    def dtypes(self) -> dict[str, np.dtype[Any]]:
        none = np.empty((0, self.las.length), np.uint8)
        return {name: self.values(none, name).dtype for name in [*"xyz", *self.features]}


class Widening:
    """Adds columns to points. One of the format's own is set, and an extra one is replaced."""

    def __init__(self, columns: Columns, new: Mapping[str, np.dtype[Any]]) -> None:
        self.columns = columns
        lowered = {name.lower() for name in new}
        self.kept = [extra for extra in columns.extras if extra.name not in lowered]
        known = {*columns.standard, *(extra.name for extra in columns.extras)}
        self.replaced = [name for name in new if name.lower() in known]
        self.length = columns.las.format.size + sum(extra.end - extra.at for extra in self.kept)
        self.added = {}
        for name, dtype in new.items():
            if name.lower() not in columns.standard:
                self.added[name] = Extra.new(name, TYPES.index(dtype) + 1, 0, self.length)
                self.length += dtype.itemsize
        extras = [*self.kept, *self.added.values()]
        if len(extras) > MOST_EXTRAS or self.length > 65535:
            raise ValueError(
                f"there are {len(extras)} extra columns; a LAS file holds at most {MOST_EXTRAS}"
            )
        self.descriptors = b"".join(extra.descriptor for extra in extras) if new else None

    def widen(self, points: Array, values: Mapping[str, Array]) -> Array:
        if not values:
            return points
        wide, at = np.empty((len(points), self.length), np.uint8), 0
        for first, end in [(0, self.columns.las.format.size), *((e.at, e.end) for e in self.kept)]:
            if end > first:  # as one item a point, which NumPy copies several times faster
                whole = f"V{end - first}"
                wide[:, at : at + end - first].view(whole)[:] = points[:, first:end].view(whole)
            at += end - first
        for name, column in values.items():
            if extra := self.added.get(name):
                wide[:, extra.at : extra.end].view(column.dtype)[:, 0] = column
            else:
                self.set_standard(wide, name.lower(), column)
        return wide

    def set_standard(self, points: Array, name: str, column: Array) -> None:
        record = self.columns.record(points)
        with np.errstate(all="ignore"), suppress(OverflowError):
            record[name] = column.astype(np.asarray(record[name]).dtype)
        if (lost := np.asarray(record[name]) != column).any():
            raise ValueError(f"the LAS column {name} cannot hold {column[lost][0]:g}")
