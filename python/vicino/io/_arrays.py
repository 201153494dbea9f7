"""Raw float32 sweeps, and NumPy's files."""

from functools import cache
from itertools import accumulate
from math import gcd
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vicino.io._checks import check_orientation, refusing
from vicino.io._names import AXES, Columns, count_of, names_for, numbered
from vicino.io._scan import Array, Scan, scan_of

POINT_ARRAYS = ["points", "xyz", "vertices", "coords", "coord", "pos", "positions"]

PERIODS = [4, 3, 5, 6, 7, 9, 10, 11]  # the numbers of columns that a sweep is tested for
SAMPLE = 2048  # values; enough to tell periods apart, at a fraction of the cost of reading


@cache
def phases() -> Array:
    """A row for each column under each period, which marks that column's places in a sample."""
    places = np.arange(SAMPLE)
    return np.array([places % p == column for p in PERIODS for column in range(p)], np.float32)


def check_kitti_layout(values: Array) -> None:
    """Refuse a file that plainly has another type, or another number of columns than 4."""
    # This step keeps each value's column under period 4, and mixes none under the other periods.
    step = len(values) // SAMPLE // 4 * 4 + 1
    while gcd(step, 3 * 5 * 7 * 11) > 1:
        step -= 4
    values = values[::step][:SAMPLE]
    sizes = abs(values)
    # Every other word of float64 is the low half of a number: random bits, or none.
    low = sizes[::2][sizes[::2] < np.inf]
    wild = np.count_nonzero((low > 1e12) | ((low < 1e-12) & (low > 0)))
    if len(values) >= 6 and (wild > len(low) / 5 or (not low.any() and (sizes[1::4] > 0).any())):
        raise ValueError(
            "it looks like float64, but a .bin file must be float32. Save it as .npy, "
            "or give columns if it is float32"
        )
    # Columns differ from each other. Under a wrong period they are mixed, and all look alike.
    # So this is an analysis of variance, on logarithms, which outliers and zeros do not sway.
    logarithms = np.log(np.fmin(np.fmax(sizes, 1e-3), 1e6) * 1e3)
    for sample in (logarithms, np.copysign(logarithms, values)):
        centred = sample - sample.sum() / max(len(values), 1)
        sums = phases()[:, : len(values)] @ centred
        explained = np.add.reduceat(sums * sums, [0, *accumulate(PERIODS[:-1])]) * PERIODS
        if explained.max() - explained[0] > 50 * (centred @ centred) + 1:
            likely = PERIODS[np.argmax(explained > 0.95 * explained.max())]
            raise ValueError(
                f"it looks like {likely} columns, and not the usual 4. Give columns to say so"
            )


def read_bin(path: Path, columns: Columns) -> Scan:
    known = ["intensity", "ring"] if path.name.lower().endswith(".pcd.bin") else ["intensity"]
    count = 3 + len(known) if columns is None else count_of(columns)
    data = path.read_bytes()
    values = np.frombuffer(data, "<f4", len(data) // 4)
    if columns is None and count == 4:
        check_kitti_layout(values)
    if len(data) % (4 * count) != 0:
        raise ValueError(
            f"its {len(data):,} bytes are no whole number of points with {count} float32 columns. "
            "It is cut short, or it has another number, which columns must give"
        )
    names = names_for(count, columns, numbered(count, known))
    return scan_of(zip(names, values.reshape(-1, count).T, strict=True))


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
    if columns is None:
        check_orientation(len(table), count)
    return list(zip(names_for(count, columns, numbered(count)), table.T, strict=True))


def read_npy(path: Path, columns: Columns) -> Scan:
    with refusing(".npy"):
        # Mapping refuses a header that claims more than the file holds, without allocating it.
        table = np.asarray(np.lib.format.open_memmap(path, "r", max_header_size=1 << 17))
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
    named += [(name, array) for name, array in arrays.items() if array.shape[:1] == (rows,)]
    return scan_of(named, (f"the array {n}" for n, a in arrays.items() if a.shape[:1] != (rows,)))


def as_records(points: Array, columns: dict[str, Array]) -> Array:
    """A packed, little-endian structured array, which starts with x, y and z."""
    columns = dict(zip(AXES, points.T, strict=True)) | columns
    fields = [(name, values.dtype.newbyteorder("<")) for name, values in columns.items()]
    records = np.empty(len(points), fields)
    for name, values in columns.items():
        records[name] = values
    return records


def write_npy(file: BinaryIO, points: Array, columns: dict[str, Array]) -> None:
    """A plain table if that loses neither a name nor a type, and otherwise a structured array."""
    is_plain = [*AXES, *columns] == numbered(3 + len(columns))
    if is_plain and all(values.dtype == points.dtype for values in columns.values()):
        np.save(file, np.column_stack([points, *columns.values()]))
    else:
        np.save(file, as_records(points, columns))
