"""A scan, and how it is made from a file's named columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from vicino.io._names import AXES, distinct, places_of_axes
from vicino.io._units import Units, unit_in

if TYPE_CHECKING:
    from vicino.io._las_file import LasFile

Array = NDArray[Any]

SLICE = 1 << 14  # rows that stay in the cache


@dataclass(frozen=True, eq=False)
class Scan:
    """A point cloud, as `read` returns it and `write` takes it."""

    points: Array  # (P, 3) float32, or float64 where the file's values need it
    columns: Mapping[str, Array]  # the other values, by name in lower case, each in its own type
    _: KW_ONLY
    _units: Units = field(default=Units(), repr=False)
    _unread: tuple[str, ...] = field(default=(), repr=False)  # what else the file holds
    _las: "LasFile | None" = field(default=None, repr=False)  # has the coordinate system
    _records: Array | None = field(default=None, repr=False)  # of the points, if they are `_las`'s

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @cached_property
    def features(self) -> Array:
        """A copy of the columns as one (P, C) table of float32, or of float64 if they need it."""
        return side_by_side(list(self.columns.values()), len(self.points))


def rows_of(scan: Scan, rows: Array) -> Scan:
    return replace(
        scan,
        points=scan.points[rows],
        columns={name: values[rows] for name, values in scan.columns.items()},
        _records=None if scan._records is None else scan._records[rows],
    )


def side_by_side(columns: Sequence[Array], rows: int, least: Any = np.float32) -> Array:
    table = np.empty((rows, len(columns)), np.result_type(least, *{c.dtype for c in columns}))
    for first in range(0, rows, SLICE):
        for place, column in enumerate(columns):
            table[first : first + SLICE, place] = column[first : first + SLICE]
    return table


def scan_of(named: Iterable[tuple[str, Array]], unread: Iterable[str] = ()) -> Scan:
    """A column of several values a point becomes name_0, name_1 and so on."""
    names, columns, unread = [], [], list(unread)
    for name, values in named:
        if values.dtype.kind not in "fiub":
            unread.append(f"the column {name}")
        elif values.ndim == 1:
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
    points = side_by_side([columns[place] for place in axes], len(columns[0]))
    x_unit, *other_units = (None if names[i] in AXES else unit_in(names[i]) for i in axes)
    for place, unit in enumerate(other_units, 1):
        if x_unit and unit and unit != x_unit:
            points[:, place] /= x_unit.metres / unit.metres
    others = [place for place in range(len(names)) if place not in axes]
    # A copy no longer depends on the file's buffer or mapping, nor on its byte order.
    copies = (columns[place].astype(columns[place].dtype.newbyteorder("=")) for place in others)
    lowered = distinct([*AXES, *(names[place].lower() for place in others)])[3:]
    return Scan(
        points, dict(zip(lowered, copies, strict=True)), _units=Units(x_unit), _unread=tuple(unread)
    )
