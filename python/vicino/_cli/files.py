"""Reading scans, and writing results so that a failure leaves no partial file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

KITTI_COLUMNS = 4


def read_kitti(path: Path) -> NDArray[Any]:
    if path.name.lower().endswith(".pcd.bin"):
        raise ValueError(f"{path} is named like a nuScenes sweep; only KITTI's .bin can be read")
    size = path.stat().st_size
    if size % (4 * KITTI_COLUMNS) != 0:
        raise ValueError(
            f"{path} has {size} bytes; a KITTI scan has 16 for each point. Is it cut short?"
        )
    return np.fromfile(path, "<f4").reshape(-1, KITTI_COLUMNS)


def read_npy(path: Path) -> NDArray[Any]:
    try:
        # Mapping refuses a header that claims more than the file holds, without allocating it.
        table: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from error
    if table.ndim != 2 or table.shape[1] < 3 or table.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} holds {table.dtype} of shape {table.shape}; "
            "it must hold numbers, one row a point, starting with x, y and z"
        )
    return np.array(table, None if table.dtype.kind == "f" else np.float64)


def read_table(path: Path) -> NDArray[Any]:
    """Return one row a point: x, y, z, then any features."""
    readers = {".bin": read_kitti, ".npy": read_npy}
    if path.suffix.lower() not in readers:
        raise ValueError(f"{path} cannot be read; a scan must be a KITTI .bin or a .npy file")
    return readers[path.suffix.lower()](path)


def check_output(path: Path, suffix: str | None, inputs: list[Path]) -> None:
    """Refuse a wrong destination before any work is done."""
    if suffix and path.suffix.lower() != suffix:
        raise ValueError(f"{path} must end in {suffix}")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} must name a file in a folder that exists")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"{path} is also an input; choose another name for the output")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    draft = path.with_name(f".vicino-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
