"""Chooses a file's reader."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path

from vicino.io import _arrays, _las, _pcd, _ply, _text
from vicino.io._checks import naming
from vicino.io._names import count_of
from vicino.io._scan import Scan

# Formats that name their columns, and those that may not.
NAMED = {
    ".ply": _ply.read,
    ".pcd": _pcd.read,
    ".las": _las.read,
    ".laz": _las.read,
    ".npz": _arrays.read_npz,
}
TABLES = {".bin": _arrays.read_bin, ".npy": _arrays.read_npy}
TEXT = [".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc"]
MOST_COLUMNS = 2**20

CONVERSIONS = {
    ".e57": "Convert it with `pdal translate in.e57 out.laz`, or with CloudCompare",
    ".ptx": "Convert it with `pdal translate in.ptx out.laz`, or with CloudCompare",
    ".bag": "Convert it with `rosrun pcl_ros bag_to_pcd in.bag TOPIC out/`",
}
CONVERSIONS |= dict.fromkeys(
    [".mcap", ".db3"],
    "To convert a ROS 2 bag, read its PointCloud2 messages with the rosbags package, "
    "and save them with vicino.io.write",
)
CONVERSIONS |= dict.fromkeys(
    [".h5", ".hdf5", ".hdf"],
    "To convert it, read its points with the h5py package, and save them with vicino.io.write",
)


def check_suffix(path: Path) -> None:
    if (suffix := path.suffix.lower()) not in (known := [*NAMED, *TABLES, *TEXT]):
        raise ValueError(
            f"{path} cannot be read; a scan's name must end in one of {', '.join(known)}. "
            f"{CONVERSIONS.get(suffix, '')}".strip()
        )


def check_text_options(delimiter: str | None, decimal: str | None, encoding: str | None) -> None:
    if delimiter not in {None, *" \t!#$%&*,/:;=?@\\^_|~"}:
        raise ValueError(
            f"delimiter is {delimiter!r}; it must be one character, such as ; or a tab, "
            "or a space for any white space"
        )
    if decimal not in {None, ".", ","}:
        raise ValueError(f"decimal is {decimal!r}; it must be . or ,")
    try:
        codecs.lookup("utf-8" if encoding is None else encoding)
    except LookupError:
        raise ValueError(f"encoding is {encoding!r}; it must be a codec, such as cp1251") from None


def read(
    path: str | os.PathLike[str],
    *,
    columns: int | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Scan:
    """Read a point cloud, in the format that its suffix names.

    Args:
        path: A .ply, .pcd, .las, .laz, .bin, .npy, .npz, .xyz, .pts, .csv, .tsv, .txt or .asc file.
        columns: For .bin, .npy and text: the number of columns, or their names. A .bin file has 4
            by default, as KITTI's do, and a .pcd.bin file 5, as those of nuScenes do.
        delimiter: For text: the character between fields. " " is any run of white space.
        decimal: For text: "." or ",". The other one then stands between thousands.
        encoding: For text that is not UTF-8, UTF-16 or Windows-1252.

    Raises:
        ValueError: The file is damaged, cut short or ambiguous. The message names the cause.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    check_suffix(path)
    if isinstance(columns, bool | str) or not isinstance(columns, int | Sequence | None):
        raise TypeError(f"columns is {columns!r}; it must be a number or a list of names")
    if columns is not None and suffix in NAMED:
        raise ValueError(f"columns was given, but {path} names its own")
    if columns is not None and not 3 <= count_of(columns) <= MOST_COLUMNS:
        raise ValueError(f"columns is {columns!r}; there must be from 3 to {MOST_COLUMNS}")
    if (delimiter, decimal, encoding) != (None, None, None):
        if suffix not in TEXT:
            raise ValueError(f"delimiter, decimal and encoding are for text, which {path} is not")
        check_text_options(delimiter, decimal, encoding)
    with naming(path):
        if suffix in TEXT:
            return _text.read(path, columns, delimiter, decimal, encoding)
        return NAMED[suffix](path) if suffix in NAMED else TABLES[suffix](path, columns)
