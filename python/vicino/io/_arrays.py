"""Raw float32 sweeps, and NumPy's files."""

from pathlib import Path

import numpy as np

from vicino.io._scan import (
    AXES,
    Array,
    Columns,
    Scan,
    check_orientation,
    names_for,
    numbered,
    refusing,
    scan_of,
)

POINT_ARRAYS = ["points", "xyz", "vertices", "coords", "coord", "pos", "positions"]


def check_kitti_layout(path: Path) -> None:
    """Refuse a file that plainly has another type, or another number of columns than 4."""
    values = np.fromfile(path, "<f4", 1 << 17)
    # Every other word of float64 is the low half of a number: random bits, or none.
    low = abs(values[::2][np.isfinite(values[::2])])
    wild = (low > 1e12) | ((low < 1e-12) & (low > 0))
    if len(values) >= 6 and (wild.sum() > len(low) / 5 or (not low.any() and values[1::4].any())):
        raise ValueError(
            "it looks like float64, but a .bin file must be float32. Save it as .npy, "
            "or give columns if it is float32"
        )
    # Columns differ from each other. Under a wrong period they are mixed, and all look alike.
    places = np.arange(len(values))
    for sample in (values, abs(values)):
        ranks = np.searchsorted(np.sort(sample), sample) / max(len(values), 1)
        ranks -= ranks.sum() / max(len(values), 1)
        explained = {
            period: (np.bincount(places % period, ranks) ** 2).sum() * period
            for period in (4, 3, 5, 6, 7, 9, 10, 11)
        }
        best = max(explained, key=explained.__getitem__)
        if explained[best] - explained[4] > (ranks**2).sum() * max(50, len(values) / 50):
            likely = next(p for p in explained if explained[p] > 0.98 * explained[best] and p != 4)
            raise ValueError(
                f"it looks like {likely} columns, and not the usual 4. Give columns to say so"
            )


def read_bin(path: Path, columns: Columns) -> Scan:
    known = ["intensity", "ring"] if path.name.lower().endswith(".pcd.bin") else ["intensity"]
    count = (
        3 + len(known) if columns is None else columns if isinstance(columns, int) else len(columns)
    )
    if columns is None and count == 4:
        check_kitti_layout(path)
    size = path.stat().st_size
    if size % (4 * count) != 0:
        raise ValueError(
            f"its {size:,} bytes are no whole number of points with {count} float32 columns. "
            "It is cut short, or it has another number, which columns must give"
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
    check_orientation(len(table), count, columns)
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
