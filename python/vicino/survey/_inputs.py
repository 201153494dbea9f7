"""A survey's tiles, as their headers describe them, and its memory budget."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vicino.io._checks import naming
from vicino.io._las_columns import Columns
from vicino.io._las_file import LasFile
from vicino.io._las_outputs import is_las, waveforms_of
from vicino.io._las_system import Systems
from vicino.io._read import check_suffix
from vicino.io._units import Units

Paths = Sequence[str | os.PathLike[str]]

DEFAULT_MEMORY = 128 << 20
LEAST_MEMORY = 64 << 10


def bytes_in(memory: int | str | None) -> int:
    if memory is None:
        return DEFAULT_MEMORY
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(memory).strip().lower())
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    if size < LEAST_MEMORY:
        raise ValueError(f"memory is {memory!r}; it must be a size such as 500M or 2G, from 64K on")
    return size


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        if not is_las(path):
            if not path.suffix:
                path.stat()  # raises for a folder that does not exist
            check_suffix(path)  # names a way to convert the formats that nothing here reads
            raise ValueError(
                f"{path} is no folder, LAS or LAZ file, so it needs -o FILE and no other input"
            )
        return [path]
    # macOS leaves hidden ._ files beside those that it copies.
    found = sorted(p for p in path.iterdir() if is_las(p) and not p.is_dir() and p.name[:2] != "._")
    if not found:
        raise ValueError(f"{path} holds no LAS or LAZ file")
    return found


def files_of(paths: Paths) -> list[Path]:
    files: dict[Path, Path] = {}
    for file in (file for path in paths for file in files_in(Path(path))):
        if file.resolve() in files:
            raise ValueError(f"{file} is among the inputs twice; its points would count twice")
        files[file.resolve()] = file
    return list(files.values())


@dataclass(frozen=True)
class Tile:
    path: Path
    count: int
    length: int  # of a point, in bytes
    compressed: bool
    seekable: bool
    waveforms: Path | None  # a file beside it
    notes: list[str]  # on what its output will lack


class Survey:
    """Reads only the headers.

    Each of `tiles` gets an output. With `queries`, those are the queries' files, and the inputs are
    `neighbour_tiles`, which supply the neighbours and their features.
    """

    def __init__(self, inputs: Paths, queries: Paths = ()) -> None:
        self.systems = Systems()
        self.dtypes: dict[str, np.dtype[Any]] = {}  # of the columns that all inputs have
        tiles = [self.open(path, is_input=True) for path in files_of(inputs)]
        query_tiles = [self.open(path, is_input=False) for path in files_of(queries)]
        if not tiles:
            raise ValueError("there are no inputs")
        self.tiles, self.neighbour_tiles = (query_tiles, tiles) if queries else (tiles, [])
        self.notes = [note for tile in self.tiles for note in tile.notes]

    def open(self, path: Path, is_input: bool) -> Tile:
        with naming(path):
            las = LasFile(path.absolute())
            dtypes = Columns(las).dtypes()
        self.systems.add(las)
        if is_input:
            known = self.dtypes or dtypes
            self.dtypes = {n: np.result_type(known[n], dtypes[n]) for n in known if n in dtypes}
        notes: list[str] = []
        waveforms = waveforms_of(las, notes)
        return Tile(las.path, las.count, las.length, las.compressed, las.seekable, waveforms, notes)

    @property
    def units(self) -> Units:
        return self.systems.units

    @property
    def count(self) -> int:
        return sum(tile.count for tile in self.tiles)

    @property
    def features(self) -> list[str]:
        return list(self.dtypes)[3:]

    def dtype_of(self, names: Sequence[str], option: str) -> np.dtype[Any]:
        """Of these columns side by side, as `vicino.io.read` would give them."""
        for name in names:
            if name not in self.dtypes:
                several = len(self.neighbour_tiles or self.tiles) > 1
                whose = "the columns of all tiles" if several else "the columns"
                raise ValueError(
                    f"{option} names {name!r}, but {whose} are: {', '.join(self.dtypes)}"
                )
        involved = [*names, *self.features]
        return np.result_type(np.float32, *{self.dtypes[name] for name in involved})
