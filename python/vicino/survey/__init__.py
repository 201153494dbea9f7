"""Work on LAS and LAZ surveys that are larger than memory. It needs the `io` extra."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vicino.io._scan import Array
from vicino.survey._engine import run
from vicino.survey._function import Function
from vicino.survey._inputs import Survey
from vicino.survey._operations import PointFilter

__all__ = ["apply"]

_Path = str | os.PathLike[str]


def apply(
    function: Callable[[Array, Array, Array], Mapping[str, Any]],
    inputs: _Path | Sequence[_Path],
    output: _Path,
    *,
    margin: float,
    columns: Sequence[str] = (),
    skip_withheld: bool = True,
    overwrite: bool = False,
    memory: int | str | None = None,
    scheduler: Any = None,
) -> None:
    """Add columns to the points of a survey, or drop or move them, a piece at a time.

    Args:
        function: Is called as `function(points, features, core)` for each piece with its margin,
            in the inputs' order. It gets (N, 3) float64 coordinates with z in the unit of x and y,
            (N, C) features, and a mask of the rows that are not in the margin. It returns a dict of
            columns, with a number for each of those rows. A boolean `keep` drops the points where
            it is false, and `x`, `y` or `z` moves them.
        inputs: LAS and LAZ files, and folders of them.
        output: A folder, which gets a file for each input, or for one input a .las or .laz file.
        margin: A piece has all points that are this close to its core in x and in y, at any height.
        columns: The names of the features.
        skip_withheld: Hide withheld points from `function`. They stay as they are, with NaN or 0
            in new columns.
        overwrite: Replace outputs that exist.
        memory: The budget of each worker, in bytes or as "2G". What `function` takes is extra.
        scheduler: A Dask client or a scheduler's address. Its workers must see the same files.

    Raises:
        FileExistsError: An output exists, and `overwrite` is false.
    """
    if not callable(function):
        raise TypeError(f"function is {function!r}; it must be callable")
    if isinstance(columns, str):
        raise TypeError(f"columns is {columns!r}; it must be a list of names")
    if not margin >= 0:
        raise ValueError(f"margin is {margin}; it must be 0 or more")
    survey = Survey([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    names = [name.lower() for name in columns]
    dtype, visible = survey.dtype_of(names, "columns"), PointFilter(skips_withheld=skip_withheld)
    operation = Function(function, float(margin), names, dtype, visible)
    for note in run(operation, survey, os.fspath(output), overwrite, memory, scheduler).notes:
        warnings.warn(note, stacklevel=2)
