"""Raw float32 sweeps, and NumPy's files."""

from pathlib import Path

import numpy as np

from vicino.io._scan import AXES, Array, Columns, Scan, names_for, numbered, refusing, scan_of

POINT_ARRAYS = ["points", "xyz", "vertices", "coords", "coord", "pos", "positions"]


def read_bin(path: Path, columns: Columns) -> Scan:
    known = ["intensity", "ring"] if path.name.lower().endswith(".pcd.bin") else ["intensity"]
    count = (
        3 + len(known) if columns is None else columns if isinstance(columns, int) else len(columns)
    )
    size = path.stat().st_size
    if size % (4 * count) != 0:
        raise ValueError(
            f"its {size:,} bytes are no whole number of points with {count} float32 columns. "
            "It is cut short, or has other columns"
        )
    table = np.fromfile(path, "<f4").reshape(-1, count)
    return scan_of(zip(names_for(count, columns, numbered(count, known)), table.T, strict=True))


def columns_in(table: Array, columns: Columns = None) -> list[tuple[str, Array]]:
    if fields := table.dtype.names:
        names = names_for(len(fields), columns, list(fields))
        return [(name, table.ravel()[old]) for name, old in zip(names, fields, strict=True)]
    if table.ndim != 2 or table.shape[1] < 3 or table.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {table.dtype} of shape {table.shape}; "
            "it must hold numbers, one row a point, starting with x, y and z"
        )
    count = table.shape[1]
    if len(table) == 3 and count > 16 and columns is None:
        raise ValueError(
            f"its shape is {table.shape}, which could be 3 points or {count}. "
            "Transpose it, or give columns"
        )
    return list(zip(names_for(count, columns, numbered(count)), table.T, strict=True))


def read_npy(path: Path, columns: Columns) -> Scan:
    with refusing(".npy"):
        # Mapping refuses a header that claims more than the file holds, without allocating it.
        table = np.lib.format.open_memmap(path, mode="r")
    return scan_of(columns_in(table, columns))


def read_npz(path: Path) -> Scan:
    """Every other array with a row for each point gives features."""
    with refusing(".npz"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = {name.lower(): np.asarray(array) for name, array in archive.items()}
    if arrays.keys() >= AXES.keys():
        named = [(axis, arrays.pop(axis).ravel()) for axis in AXES]
        if len({len(values) for _, values in named}) > 1:
            raise ValueError("its x, y and z have different lengths")
    else:
        tables = [
            name for name, a in arrays.items() if a.dtype.names or (a.ndim == 2 and a.shape[1] >= 3)
        ]
        choices = [name for name in POINT_ARRAYS if name in arrays][:1] or tables
        if len(choices) != 1:
            raise ValueError(
                f"which of its arrays holds the points is unclear: {', '.join(arrays) or 'none'}. "
                "Name one 'points'"
            )
        named = columns_in(arrays.pop(choices[0]))
    rows = len(named[0][1])
    return scan_of(named + [(name, a) for name, a in arrays.items() if a.shape[:1] == (rows,)])
