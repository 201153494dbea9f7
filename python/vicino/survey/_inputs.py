"""A survey's tiles, and where their outputs go."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vicino._files import check_output, check_replaceable
from vicino.io._las_columns import Columns
from vicino.io._las_file import LasFile
from vicino.io._las_system import Systems
from vicino.io._scan import naming

SUFFIXES = (".las", ".laz")
DEFAULT_MEMORY = 128 << 20
LEAST_MEMORY = 64 << 10


def is_las(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_folder(output: str) -> bool:
    return output.endswith(os.sep) or Path(output).is_dir() or not Path(output).suffix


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
            raise ValueError(
                f"{path} is no folder, LAS or LAZ file, so it needs -o FILE and no other input"
            )
        return [path]
    # macOS leaves hidden ._ files beside those that it copies.
    found = sorted(p for p in path.iterdir() if is_las(p) and not p.is_dir() and p.name[:2] != "._")
    if not found:
        raise ValueError(f"{path} holds no LAS or LAZ file")
    return found


@dataclass(frozen=True)
class Tile:
    path: Path
    count: int
    length: int  # of a point, in bytes
    compressed: bool
    seekable: bool


class Survey:
    """Reads only the headers."""

    def __init__(self, inputs: Iterable[str | os.PathLike[str]]) -> None:
        paths = [file for given in inputs for file in files_in(Path(given))]
        if not paths:
            raise ValueError("there are no inputs")
        self.tiles: list[Tile] = []
        self.dtypes: dict[str, np.dtype[Any]] = {}  # of the columns that all tiles have
        by_name: dict[str, Path] = {}
        systems = Systems()
        for path in paths:
            if path.name in by_name:
                raise ValueError(f"{by_name[path.name]} and {path} have one name, so one output")
            by_name[path.name] = path
            with naming(path):
                las = LasFile(path)
                own = Columns(las).dtypes()
            systems.add(las)
            known = self.dtypes if self.tiles else own
            self.dtypes = {
                name: np.result_type(known[name], own[name]) for name in known if name in own
            }
            self.tiles.append(
                Tile(path.absolute(), las.count, las.length, las.compressed, las.seekable)
            )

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
                whose = "the columns" if len(self.tiles) == 1 else "the columns of all tiles"
                raise ValueError(
                    f"{option} names {name!r}, but {whose} are: {', '.join(self.dtypes)}"
                )
        involved = [*names, *self.features]
        return np.result_type(np.float32, *{self.dtypes[name] for name in involved})

    def outputs(self, output: str) -> list[Path]:
        inputs = [tile.path for tile in self.tiles]
        target = Path(output)
        if is_folder(output):
            if target.exists() and not target.is_dir():
                raise ValueError(f"{target} is a file, and not a folder")
            paths = [target / path.name for path in inputs]
            check_replaceable(paths, inputs)
            return paths
        if len(inputs) > 1:
            raise ValueError(
                f"there are {len(inputs)} inputs, so the output must be a folder, such as out/"
            )
        check_output(target, SUFFIXES, inputs)
        return [target]
