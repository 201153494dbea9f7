"""A user's function as an operation, and the checks on what it returns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vicino.io._scan import Array
from vicino.survey._operations import KEEP, Operation, PointFilter, Values
from vicino.survey._pieces import Margin, Piece


@dataclass(frozen=True)
class Function(Operation):
    """Pieces are whole columns of space, so the function may search in two dimensions too."""

    function: Callable[[Array, Array, Array], Mapping[str, Any]]
    distance: float
    features: Sequence[str] = field()
    dtype: np.dtype[Any] = field()
    neighbours: PointFilter = field()
    flat = True
    sees_only_neighbours = True

    def margin(self) -> Margin:
        return Margin(self.distance, square=True)

    def columns(self) -> None:
        return None

    def row_bytes(self) -> int:
        return 240 + 2 * self.dtype.itemsize * len(self.features)

    def run(self, piece: Piece) -> tuple[Array, Values]:
        returned = self.function(
            piece.rows["xyz"].copy(), piece.features(self.dtype), piece.core.copy()
        )
        if not isinstance(returned, Mapping):
            raise TypeError(
                f"the function returned {type(returned).__name__}; it must return a dict of columns"
            )
        rows = int(piece.core.sum())
        values = dict(checked(name, np.asarray(column), rows) for name, column in returned.items())
        if len({name.lower() for name in values}) < len(returned):
            raise ValueError(
                f"the function returned {', '.join(returned)}; names must differ in more than case"
            )
        if "z" in values:
            values["z"] = values["z"] / piece.store.units.z_scale
        return piece.core, values


def checked(name: Any, column: Array, rows: int) -> tuple[str, Array]:
    """The name and the column as they are stored."""
    if not isinstance(name, str) or not re.fullmatch(r"[!-~][ -~]{0,31}", name):
        raise ValueError(
            f"the function returned a column {name!r}; "
            "a name must have from 1 to 32 ASCII characters"
        )
    if column.shape != (rows,) or column.dtype.kind not in "fiub" or column.itemsize > 8:
        raise ValueError(
            f"the function returned {name} as {column.dtype} of shape {column.shape}; "
            f"it must have one number for each of the {rows} rows that its third argument marks"
        )
    if name.lower() == KEEP:
        if column.dtype != bool:
            raise ValueError(
                f"the function returned {name} as {column.dtype}; it must be bool, "
                "since it says which points stay. Give a column another name"
            )
        return KEEP, column
    if name.lower() in {"x", "y", "z"}:
        return name.lower(), column.astype("<f8", copy=False)
    stored = {"b1": "u1", "f2": "f4"}.get(code := column.dtype.str[1:], code)
    return name, column.astype("<" + stored, copy=False)
