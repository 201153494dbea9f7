"""PLY. Every element is walked, since a wrong count or type shows only where the file ends."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vicino.io._arrays import as_records
from vicino.io._checks import check_count, check_rest, refusing
from vicino.io._names import AXES
from vicino.io._numbers import as_declared, parse_points, typed
from vicino.io._scan import Array, Scan, scan_of

START = re.compile(rb"(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\r|\n)", re.IGNORECASE)
END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(?=[\r\n]|$)", re.IGNORECASE)
ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
TYPES |= {"float": "f4", "double": "f8"}
TYPE_NAMES = {code: name for name, code in TYPES.items()}  # all that the format defines
TYPES |= {np.dtype(code).name: code for code in [*TYPES.values(), "i8", "u8", "f2"]}


class Property(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    first: np.dtype[Any]  # of its value, or of a list's length
    is_list: bool


@dataclass
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    def scalars(self) -> list[Property]:
        return [p for p in self.properties if not p.is_list]


def parse_header(lines: list[bytes]) -> tuple[bool, list[Element]]:
    """Whether the data is text, and its elements."""
    encoding, elements = "", []
    for line in lines:
        keyword, *words = line.decode(errors="replace").split() or [""]
        if keyword == "format":
            encoding = words[0].lower()
        elif keyword == "element":
            elements.append(Element(words[0].lower(), int(words[1])))
        elif keyword == "property":
            is_list = words[0] == "list"
            kinds, name = (words[1:3], words[3:]) if is_list else (words[:1], words[1:])
            dtypes = [np.dtype(ORDERS[encoding] + TYPES[kind.lower()]) for kind in kinds]
            elements[-1].properties.append(Property(" ".join(name), dtypes[-1], dtypes[0], is_list))
    if any(element.count < 0 for element in elements):
        raise ValueError("a count is negative")
    return ORDERS[encoding] == "=", [element for element in elements if element.properties]


def walk_row(element: Element, data: memoryview, at: int) -> tuple[list[int], int]:
    """Where each property starts, and where the row ends."""
    starts = []
    for _, dtype, length, is_list in element.properties:
        starts.append(at)
        count = 1
        if is_list:
            count = int.from_bytes(
                data[at : at + length.itemsize], "big" if length.byteorder == ">" else "little"
            )
            at += length.itemsize
        at += count * dtype.itemsize
    return starts, at


def read_binary(element: Element, data: memoryview) -> tuple[list[Array], memoryview]:
    """The columns that are no lists, and the data that follows."""
    count, properties = element.count, element.properties
    least = sum(p.first.itemsize for p in properties)
    check_count(count, len(data) // least)
    starts, size = walk_row(element, data, 0)
    # Most often all rows are laid out like the first.
    if 0 < count * size <= len(data):
        columns = [
            np.ndarray(count, p.first, data, at, size)
            for p, at in zip(properties, starts, strict=True)
        ]
        pairs = list(zip(properties, columns, strict=True))
        if all((column == column[0]).all() for p, column in pairs if p.is_list):
            return [column for p, column in pairs if not p.is_list], data[count * size :]
    kept, at = bytearray(), 0
    for row in range(count):
        starts, at = walk_row(element, data, at)
        if at > len(data):
            check_count(count, row)
        for p, start in zip(properties, starts, strict=True):
            kept += b"" if p.is_list else data[start : start + p.dtype.itemsize]
    layout = np.dtype([("", p.dtype) for p in element.scalars()])
    return [np.frombuffer(kept, layout)[name] for name in layout.names or ()], data[at:]


def without_lists(element: Element, line: bytes) -> bytes:
    words, kept, at = line.split(), [], 0
    with suppress(ValueError, IndexError):
        for p in element.properties:
            kept += [] if p.is_list else [words[at]]
            at += 1 + (abs(int(words[at])) if p.is_list else 0)
        if at == len(words):
            return b" ".join(kept)
    raise ValueError(
        f"its {element.name} {line[:40].decode(errors='replace')!r} does not fit its header"
    )


def read_text(vertices: Element, lines: list[bytes], unread: list[str]) -> Scan:
    scalars = vertices.scalars()
    if len(scalars) < len(vertices.properties):
        lines = [without_lists(vertices, line) for line in lines]
    columns = zip(scalars, parse_points(lines, len(scalars)), strict=True)
    scan = scan_of(
        [(p.name, v if p.name.lower() in AXES else typed(p.name, v, p.dtype)) for p, v in columns],
        unread,
    )
    declared = {p.dtype.itemsize for p in scalars if p.name.lower() in AXES}
    return as_declared(scan) if declared == {4} else scan


def read(path: Path) -> Scan:
    data = path.read_bytes()
    if not (start := START.match(data)) or not (end := END.search(data)):
        raise ValueError("it has no whole PLY header")
    with refusing("PLY"):
        is_text, elements = parse_header(data[: end.start()].splitlines())
    vertices = next((element for element in elements if element.name == "vertex"), None)
    if vertices is None or not vertices.scalars():
        raise ValueError("it has no vertices with coordinates")
    unread = [f"the {e.count:,} {e.name}s" for e in elements if e.count and e is not vertices]
    unread += [f"the list {p.name}" for p in vertices.properties if p.is_list]
    # Binary data may start with the bytes of a line's end, so only one is skipped.
    ending = b"\r\n" if start[1] != b"\r" and data.startswith(b"\r\n", end.end()) else b"\n"
    body = memoryview(data)[end.end() + len(ending) :]
    if is_text:
        lines = [line for line in bytes(body).rstrip(b"\0\x1a").splitlines() if line.strip()]
        first = sum(element.count for element in elements[: elements.index(vertices)])
        total = sum(element.count for element in elements)
        check_count(vertices.count, len(lines) - first)
        if len(lines) < total:
            raise ValueError("it is cut short after its vertices, or its header is damaged")
        check_rest(b"".join(lines[total:]))
        return read_text(vertices, lines[first : first + vertices.count], unread)
    for element in elements:
        columns, body = read_binary(element, body)
        if element is vertices:
            named = list(zip([p.name for p in vertices.scalars()], columns, strict=True))
    check_rest(body)
    return scan_of(named, unread)


def write(file: BinaryIO, points: Array, columns: dict[str, Array]) -> None:
    """The names must be plain, and the types among TYPE_NAMES."""
    records = as_records(points, columns)
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [f"property {TYPE_NAMES[code[1:]]} {name}" for name, code, *_ in records.dtype.descr]
    file.write("\n".join([*lines, "end_header\n"]).encode())
    file.write(records.view(np.uint8).data)
