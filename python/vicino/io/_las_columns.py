"""The columns of LAS points: coordinates, the point format's standard fields, and extra bytes."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from vicino.io._checks import library
from vicino.io._las_file import EXTRA_BYTES, LasFile, layout
from vicino.io._names import AXES, distinct
from vicino.io._scan import SLICE, Array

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
MOST_STEPS = 2**31 - 1  # of a coordinate, from its offset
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
    """They cover every byte after the standard fields."""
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
        standard = points[:, : self.las.format.size].view(self.las.format.dtype())[:, 0]
        return library("laspy").PackedPointRecord(standard, self.las.format)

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
    """Adds columns to points. A coordinate or a standard field is set, and an extra one replaced.

    `extent` holds the least and the greatest new x, y and z, with NaN for an axis that stays.
    """

    def __init__(
        self,
        columns: Columns,
        new: Mapping[str, np.dtype[Any]],
        extent: Array | None = None,
        dropped: Collection[Extra] = (),
    ) -> None:
        self.columns = columns
        self.scales, self.offsets = columns.las.header["scales"], columns.las.header["offsets"]
        if extent is not None:
            outside = (abs(extent - self.offsets) >= abs(self.scales) * MOST_STEPS).any(0)
            self.offsets = np.where(outside, (extent / 2).sum(0).round(), self.offsets)
        lowered = {name.lower() for name in new} - {*AXES, *columns.standard}
        self.kept = [e for e in columns.extras if e.name not in lowered and e not in dropped]
        known = {*columns.standard, *(extra.name for extra in columns.extras)}
        self.replaced = [name for name in new if name.lower() in known]
        self.length = columns.las.format.size + sum(extra.end - extra.at for extra in self.kept)
        self.added = {}
        for name, dtype in new.items():
            if name.lower() not in {*AXES, *columns.standard}:
                self.added[name] = Extra.new(name, TYPES.index(dtype) + 1, 0, self.length)
                self.length += dtype.itemsize
        extras = [*self.kept, *self.added.values()]
        if len(extras) > MOST_EXTRAS or self.length > 65535:
            raise ValueError(
                f"there are {len(extras)} extra columns; a LAS file holds at most {MOST_EXTRAS}"
            )
        self.is_same = not self.added and self.kept == columns.extras  # in its extra columns
        self.descriptors = None if self.is_same else b"".join(e.descriptor for e in extras)

    def widen(self, points: Array, values: Mapping[str, Array]) -> Array:
        if not values and self.is_same:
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
            elif name.lower() in AXES:
                self.set_coordinate(wide, "xyz".index(name.lower()), column)
            else:
                self.set_standard(wide, name.lower(), column)
        return wide

    def set_coordinate(self, points: Array, axis: int, column: Array) -> None:
        with np.errstate(all="ignore"):
            steps = np.rint((column.astype(np.float64) - self.offsets[axis]) / self.scales[axis])
        if (lost := ~(abs(steps) <= MOST_STEPS)).any():
            raise ValueError(
                f"{'xyz'[axis]} cannot be {column[lost][0]:g}: in a LAS file with steps of "
                f"{self.scales[axis]:g}, it must be finite and span at most "
                f"{2 * MOST_STEPS * self.scales[axis]:g}"
            )
        points[:, :12].view("<i4")[:, axis] = steps

    def set_standard(self, points: Array, name: str, column: Array) -> None:
        record = self.columns.record(points)
        with np.errstate(all="ignore"), suppress(OverflowError):
            record[name] = column.astype(np.asarray(record[name]).dtype)
        if (lost := np.asarray(record[name]) != column).any():
            raise ValueError(f"the LAS column {name} cannot hold {column[lost][0]:g}")
