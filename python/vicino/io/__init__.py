"""Reading scans. LAS, LAZ and compressed PCD need the `io` extra."""

import os
from collections.abc import Sequence
from pathlib import Path

from vicino.io import _arrays, _las, _pcd, _ply, _text
from vicino.io._scan import Scan, naming

__all__ = ["Scan", "read"]

# Formats that name their columns, and those that may not.
_NAMED = {
    ".ply": _ply.read,
    ".pcd": _pcd.read,
    ".las": _las.read,
    ".laz": _las.read,
    ".npz": _arrays.read_npz,
}
_TABLES = {".bin": _arrays.read_bin, ".npy": _arrays.read_npy}
_TABLES |= dict.fromkeys([".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc"], _text.read)


def read(path: str | os.PathLike[str], *, columns: int | Sequence[str] | None = None) -> Scan:
    """Read a point cloud, in the format that its suffix names.

    Args:
        path: A .ply, .pcd, .las, .laz, .bin, .npy, .npz, .xyz, .pts, .csv, .tsv, .txt or .asc file.
        columns: For .bin, .npy and text: the number of columns, or their names. A .bin file has 4
            by default, as KITTI's do, and a .pcd.bin file 5, as those of nuScenes do.

    Raises:
        ValueError: The file is damaged, cut short or ambiguous. The message names the cause.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in _NAMED.keys() | _TABLES.keys():
        known = ", ".join([*_NAMED, *_TABLES])
        raise ValueError(f"{path} cannot be read; a scan's name must end in one of {known}")
    if isinstance(columns, bool | str) or not isinstance(columns, int | Sequence | None):
        raise TypeError(f"columns is {columns!r}; it must be a number or a list of names")
    if columns is not None and suffix in _NAMED:
        raise ValueError(f"columns was given, but {path} names its own")
    if (
        columns is not None
        and not 3 <= (columns if isinstance(columns, int) else len(columns)) <= 2**20
    ):
        raise ValueError(f"columns is {columns!r}; there must be from 3 to {2**20}")
    with naming(path):
        return _NAMED[suffix](path) if suffix in _NAMED else _TABLES[suffix](path, columns)
