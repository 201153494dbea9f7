"""The one writer of scans, for Python programs and for the commands."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vicino._files import check_new, check_output, replacing
from vicino.io import _arrays, _fields, _las, _pcd, _ply
from vicino.io._las_outputs import (
    check_not_copc,
    copy_waveforms,
    is_las,
    waveform_output,
    waveforms_of,
)
from vicino.io._las_system import UNKNOWN, System
from vicino.io._names import AXES, numbered
from vicino.io._scan import Array, Scan, rows_of

SUFFIXES = [".npy", ".ply", ".pcd", ".las", ".laz"]
LONGEST_NAME = 200
PLY_FIELDS = _fields.BYTE_COLOURS | dict.fromkeys(["nx", "ny", "nz"])
PCD_FIELDS = _fields.BYTE_COLOURS | dict.fromkeys(["normal_x", "normal_y", "normal_z", "curvature"])
PCD_RESERVED = ["rgb", "rgba", "_"]  # readers unpack or skip these


class ConversionWarning(UserWarning):
    """`write` renamed, converted or left out something."""


def numbers_of(values: Any, name: str, shape: tuple[int, ...], needed: str) -> Array:
    """-1 in `shape` is any size."""
    array = np.asarray(values)
    fits = array.ndim == len(shape) and all(
        n in {-1, m} for n, m in zip(shape, array.shape, strict=True)
    )
    if not fits or array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}; it must be {needed}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def columns_of(features: Any, names: Sequence[str] | None, rows: int) -> dict[str, Array]:
    if isinstance(features, np.ndarray) and features.dtype.names:
        features = {name: features[name] for name in features.dtype.names}
    if isinstance(features, Mapping):
        default, values = list(features), list(features.values())
    else:
        table = np.empty((rows, 0)) if features is None else features
        needed = f"a dict of columns, or numbers of shape ({rows}, C), with a row for each point"
        values = list(numbers_of(table, "features", (rows, -1), needed).T)
        default = numbered(3 + len(values))[3:]
    names = default if names is None else names
    if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"names is {names!r}; it must be a list of strings, none of them empty")
    if len(names) != len(values):
        raise ValueError(f"names has {len(names)} entries, but features has {len(values)} columns")
    if len({*AXES, *map(str.lower, names)}) != 3 + len(names):
        raise ValueError(
            f"the columns are {', '.join(names)}; their names must differ in more than case, "
            "and not be x, y or z"
        )
    return {
        name: numbers_of(
            column, f"the column {name}", (rows,), f"{rows} numbers, one for each point"
        )
        for name, column in zip(names, values, strict=True)
    }


def check_destination(path: Path, inputs: list[Path], overwrite: bool) -> None:
    check_output(path, SUFFIXES, inputs)
    check_not_copc(path)
    check_new([] if overwrite else [path])


def write_las(path: Path, scan: Scan, overwrite: bool, notes: list[str]) -> None:
    if not (valid := np.isfinite(scan.points).all(1)).all():
        notes.append(f"LAS cannot hold NaN or infinity, so {(~valid).sum():,} points are left out.")
        scan = rows_of(scan, np.flatnonzero(valid))
    waveforms = waveforms_of(scan._las, notes) if scan._las and scan._records is not None else None
    beside = waveform_output(waveforms, path)
    check_new([beside] if beside and not overwrite else [])
    with replacing(path) as file:
        _las.write(file, scan, path.suffix.lower() == ".laz", notes)
        if waveforms and beside:
            copy_waveforms(waveforms, beside)


def write_table(path: Path, scan: Scan, notes: list[str]) -> None:
    columns, suffix = dict(scan.columns), path.suffix.lower()
    if suffix == ".ply":
        columns = _fields.into_fields(columns, PLY_FIELDS, LONGEST_NAME, notes)
    elif suffix == ".pcd":
        columns = _fields.into_fields(columns, PCD_FIELDS, LONGEST_NAME, notes, PCD_RESERVED)
    if suffix != ".npy":
        columns = _fields.in_types(columns, suffix == ".pcd", notes)
    if scan._las and System.of(scan._las) != UNKNOWN:
        notes.append(f"A {suffix} file cannot hold the coordinate system.")
    with replacing(path) as file:
        writer = {".ply": _ply.write, ".pcd": _pcd.write, ".npy": _arrays.write_npy}[suffix]
        writer(file, scan.points, columns)


def write(
    path: str | os.PathLike[str],
    points: Any,
    features: Any = None,
    names: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Write a point cloud, in the format that its suffix names. The file appears only when whole.

    A column keeps its type, and goes to the format's own field where there is one. Whatever is
    renamed, converted or left out gets a warning.

    Args:
        path: A .ply, .pcd, .las, .laz or .npy file.
        points: (P, 3) coordinates. Or a `Scan`, with its columns and, from LAS to LAS, its header
            and records.
        features: A dict of (P,) columns, or a (P, C) table. They replace a scan's of the same name.
        names: Of the features. By default the dict's keys, or column4, column5 and so on.
        overwrite: Replace a file that exists.

    Raises:
        FileExistsError: The file exists, and `overwrite` is false.
    """
    path = Path(path)
    check_destination(path, [], overwrite)
    scan = points if isinstance(points, Scan) else Scan(points, {})
    points = numbers_of(scan.points, "points", (-1, 3), "numbers of shape (P, 3)")
    new = columns_of(features, names, len(points))
    replaced = _fields.superseded(scan.columns, new)
    kept = {name: values for name, values in scan.columns.items() if name not in replaced}
    scan = replace(
        scan,
        points=points.astype(np.result_type(points, np.float32), copy=False),
        columns=columns_of(kept | new, None, len(points)),
    )
    notes = [f"Left out: {', '.join(scan._unread)}."] if scan._unread else []
    write_las(path, scan, overwrite, notes) if is_las(path) else write_table(path, scan, notes)
    for note in notes:
        warnings.warn(note, ConversionWarning, stacklevel=2)
