"""PLY. trimesh reads it, but is shown only the vertices: it refuses meshes of mixed polygons."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from vicino.io._scan import (
    AXES,
    Array,
    Scan,
    as_declared,
    check_count,
    library,
    output_names,
    refusing,
    scan_of,
)

HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?ply\s+(.*?)^end_header[ \t]*\r?\n?",
    re.DOTALL | re.MULTILINE | re.IGNORECASE,
)
SIZES = {"char": 1, "short": 2, "int": 4, "float": 4, "double": 8}


def size_of(kind: str) -> int:
    kind = kind.removeprefix("u")
    return SIZES.get(kind) or int(kind.removeprefix("int").removeprefix("float")) // 8


class Element:
    def __init__(self, text: str) -> None:
        self.lines = [line.split() for line in text.splitlines() if line.startswith("property")]
        self.name, count = text.split()[:2]
        self.count = int(count)
        self.has_lists = any(words[1] == "list" for words in self.lines)
        self.least_row = sum(map(self.least_bytes, self.lines))

    @staticmethod
    def least_bytes(words: list[str]) -> int:
        if words[1] != "list":
            return size_of(words[1])
        corners = 3 if words[4] in {"vertex_indices", "vertex_index"} else 0
        return size_of(words[2]) + corners * size_of(words[3])


def read(path: Path) -> Scan:
    load_ply = library("trimesh.exchange.ply").load_ply
    data = path.read_bytes()
    if not (header := HEADER.match(data)):
        raise ValueError("it has no whole PLY header")
    with refusing("PLY"):
        start, *parts = re.split(
            r"^element\s+", header[1].decode("ascii", "replace"), flags=re.MULTILINE
        )
        encoding = re.findall(r"^format\s+(\w+)", start, re.MULTILINE)[0]
        elements = [Element(part) for part in parts]
        place = [element.name for element in elements].index("vertex")
    vertices, text = elements[place], encoding == "ascii"
    if (
        vertices.has_lists
        or not vertices.least_row
        or (not text and any(e.has_lists and e.count for e in elements[:place]))
    ):
        raise ValueError(
            "it has lists in or before its vertices, or no coordinates, which cannot be read"
        )

    # A text file is measured in lines, and a binary one in bytes.
    body = memoryview(data)[header.end() :]
    lines = list(filter(bytes.strip, bytes(body).splitlines())) if text else []
    lengths = [e.count * (1 if text else e.least_row) for e in elements]
    first, held = sum(lengths[:place]), len(lines if text else body)
    check_count(vertices.count, (held - first) // (1 if text else vertices.least_row))
    if held < sum(lengths) or min(lengths) < 0:
        raise ValueError("it is cut short after its vertices, or its header is damaged")
    own = slice(first, first + lengths[place])

    # Numbered names keep trimesh from interpreting colours and normals.
    names = [words[2] for words in vertices.lines]
    keys = [name if name in AXES else f"p{i}" for i, name in enumerate(map(str.lower, names))]
    kinds = [
        "double" if text and key in AXES else words[1]
        for key, words in zip(keys, vertices.lines, strict=True)
    ]
    head = ["ply", f"format {encoding} 1.0", f"element vertex {vertices.count}"]
    head += [
        *(f"property {kind} {key}" for kind, key in zip(kinds, keys, strict=True)),
        "end_header\n",
    ]
    if vertices.count == 0:
        return scan_of((name, np.empty(0, np.float32)) for name in names)
    with refusing("PLY"):
        file = io.BytesIO(
            "\n".join(head).encode() + (b"\n".join(lines[own]) if text else body[own])
        )
        table = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]["data"]
        columns = [np.asarray(table[key]).reshape(vertices.count) for key in keys]
        if any(column.dtype == object for column in columns):
            raise ValueError("a vertex has too few numbers")
    scan = scan_of(zip(names, columns, strict=True))
    declared = [size_of(words[1]) for words in vertices.lines if words[2].lower() in AXES]
    return as_declared(scan) if text and set(declared) == {4} else scan


def write(file: BinaryIO, points: Array, values: Array, names: Sequence[str]) -> None:
    """trimesh would write the coordinates as float32."""
    columns = dict(zip(["x", "y", "z", *output_names(names)], [*points.T, *values.T], strict=True))
    kinds = {
        name: "double" if column.itemsize == 8 else "float" for name, column in columns.items()
    }
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [*(f"property {kind} {name}" for name, kind in kinds.items()), "end_header\n"]
    layout = [(name, f"<f{SIZES[kind]}") for name, kind in kinds.items()]
    file.write("\n".join(lines).encode())
    file.write(np.rec.fromarrays(list(columns.values()), dtype=layout).tobytes())
