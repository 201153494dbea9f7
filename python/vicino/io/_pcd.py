"""The Point Cloud Library's format."""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vicino.io._arrays import as_records
from vicino.io._checks import check_count, check_rest, library, refusing
from vicino.io._names import AXES
from vicino.io._numbers import as_declared, parse_points, typed
from vicino.io._scan import Array, Scan, scan_of

HEADER_END = re.compile(rb"[\r\n]DATA[ \t]+(\w+)[ \t]*(?=[\r\n]|$)")
MOST_EXPANSION = 100  # LZF turns 3 bytes into at most 264
MOST_ROW = 1 << 20  # bytes
NO_VIEWPOINT = [*"0001000"]  # a translation and a quaternion
CHANNELS = ["red", "green", "blue", "alpha"]


class Field(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    values: int  # a point

    def size(self) -> int:
        return self.dtype.itemsize * self.values


def parse_header(lines: list[bytes]) -> tuple[list[Field], int, list[str]]:
    """The fields, the number of points, and what a scan omits. Early versions lack some lines."""
    rows = filter(None, (line.decode(errors="replace").split() for line in lines))
    header = {keyword.upper(): words for keyword, *words in rows}
    names = header.get("FIELDS") or header["COLUMNS"]
    usual = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    described = (header.get(keyword, [word] * len(names)) for keyword, word in usual.items())
    fields = [
        Field(name, np.dtype(f"<{'fiu'['FIU'.index(kind.upper())]}{int(size)}"), int(values))
        for name, kind, size, values in zip(names, *described, strict=True)
    ]
    if (
        min(field.values for field in fields) < 0
        or not 0 < sum(map(Field.size, fields)) <= MOST_ROW
    ):
        raise ValueError(f"a point must have from 1 to {MOST_ROW} bytes")
    count = (
        int(header["POINTS"][0])
        if "POINTS" in header
        else int(header["WIDTH"][0]) * int(header.get("HEIGHT", "1")[0])
    )
    if count < 0:
        raise ValueError("its count is negative")
    unread = ["the image's rows"] * (header.get("HEIGHT", [])[:1] not in ([], ["0"], ["1"]))
    viewpoint = [re.sub(r"\.0*$", "", word) for word in header.get("VIEWPOINT", NO_VIEWPOINT)]
    unread += ["the viewpoint"] * (viewpoint != NO_VIEWPOINT)
    return [field for field in fields if field.values], count, unread


def read_text(fields: list[Field], count: int, body: bytes) -> Iterator[Array]:
    lines = [line for line in body.rstrip(b"\0\x1a").splitlines() if line.strip()]
    check_count(count, len(lines))
    check_rest(b"".join(lines[count:]))
    # The library's own writer leaves padding out of text.
    padded = bool(lines) and len(lines[0].split()) == sum(field.values for field in fields)
    widths = [field.values if padded or field.name != "_" else 0 for field in fields]
    columns = iter(parse_points(lines, sum(widths)))
    for field, width in zip(fields, widths, strict=True):
        values = np.transpose(list(islice(columns, width)))
        yield (
            values if field.name.lower() in {*AXES, "_"} else typed(field.name, values, field.dtype)
        )


def read_binary(fields: list[Field], count: int, body: bytes) -> Iterator[Array]:
    layout = np.dtype([(f"f{i}", f.dtype, (f.values,)) for i, f in enumerate(fields)])
    check_count(count, len(body) // layout.itemsize)
    check_rest(body[count * layout.itemsize :])
    return (np.frombuffer(body, layout, count)[name] for name in layout.names or ())


def read_compressed(fields: list[Field], count: int, body: bytes) -> Iterator[Array]:
    """One field follows another."""
    row = sum(map(Field.size, fields))
    packed, size = struct.unpack("<II", body[:8].ljust(8, b"\xff" if count else b"\0"))
    check_count(count, min(size, MOST_EXPANSION * packed) // row if packed <= len(body) - 8 else 0)
    lzf = library("lzf")
    with refusing("PCD"):
        if size != count * row:
            raise ValueError(f"its data has {size} bytes, and not {count * row}")
        data = lzf.decompress(body[8 : 8 + packed], size) if size else b""
        if data is None or len(data) != size:
            raise ValueError("its data does not unpack")
    at = 0
    for field in fields:
        yield np.frombuffer(data, field.dtype, count * field.values, at).reshape(
            count, field.values
        )
        at += count * field.size()


def columns_of(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    if name.lower() in {"rgb", "rgba"} and values.shape[1] == 1 and values.itemsize == 4:
        blue, green, red, alpha = np.ascontiguousarray(values).view(np.uint8).T
        yield from zip(CHANNELS[: len(name)], [red, green, blue, alpha], strict=False)
    elif name != "_":  # padding
        yield name, values[:, 0] if values.shape[1] == 1 else values


READERS = {b"ascii": read_text, b"binary": read_binary, b"binary_compressed": read_compressed}


def read(path: Path) -> Scan:
    data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if not (end := HEADER_END.search(data)) or (encoding := end[1].lower()) not in READERS:
        raise ValueError("it has no whole PCD header")
    with refusing("PCD"):
        fields, count, unread = parse_header(data[: end.start()].splitlines())
    body = data[
        end.end() + (2 if end[0][:1] == b"\n" and data.startswith(b"\r\n", end.end()) else 1) :
    ]
    pairs = zip(fields, READERS[encoding](fields, count, body), strict=True)
    scan = scan_of((c for field, values in pairs for c in columns_of(field.name, values)), unread)
    declared = {field.dtype.itemsize for field in fields if field.name.lower() in AXES}
    return as_declared(scan) if encoding == b"ascii" and declared == {4} else scan


def with_packed_colour(columns: dict[str, Array]) -> dict[str, Array]:
    """PCL keeps the 8-bit channels of a colour in one field."""
    if not columns.keys() >= set(CHANNELS[:3]):
        return columns
    shifts = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
    channels = [
        columns[name].astype(np.uint32) << shifts[name] for name in shifts if name in columns
    ]
    packed = {"rgba"[: len(channels)]: np.bitwise_or.reduce(channels)}
    return packed | {name: values for name, values in columns.items() if name not in shifts}


def write(file: BinaryIO, points: Array, columns: dict[str, Array]) -> None:
    """The names must be plain, and colours uint8."""
    records = as_records(points, with_packed_colour(columns))
    names, codes = zip(*records.dtype.descr, strict=True)
    header = {
        "VERSION": [0.7],
        "FIELDS": names,
        "SIZE": [code[2] for code in codes],
        "TYPE": [code[1].upper() for code in codes],
        "COUNT": [1] * len(names),
        "WIDTH": [len(points)],
        "HEIGHT": [1],
        "VIEWPOINT": NO_VIEWPOINT,
        "POINTS": [len(points)],
        "DATA": ["binary"],
    }
    for keyword, words in header.items():
        file.write(f"{keyword} {' '.join(map(str, words))}\n".encode())
    file.write(records.view(np.uint8).data)
