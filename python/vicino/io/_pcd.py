"""The Point Cloud Library's format, through pypcd4."""

import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vicino.io._scan import AXES, Array, Scan, as_declared, check_count, library, refusing, scan_of

HEADER_END = re.compile(rb"^DATA[ \t]+\w+[ \t]*\r?\n?", re.MULTILINE)
MOST_EXPANSION = 100  # LZF turns 3 bytes into at most 264


def points_held(header: Any, body: bytes, row: int) -> int:
    if header.data == "ascii":
        return body.count(b"\n")
    if header.data == "binary":
        return len(body) // row
    packed, unpacked = struct.unpack("<II", body[:8].ljust(8, b"\xff"))
    return min(unpacked, MOST_EXPANSION * packed) // row if packed <= len(body) - 8 else 0


def columns_of(header: Any, table: Array) -> Iterator[tuple[str, Array]]:
    fields = iter(table.dtype.names or ())
    for name, count in zip(header.fields, header.count, strict=True):
        values = np.stack([table[next(fields)] for _ in range(count)])
        # A compressed field keeps each point's values together, where pypcd4 expects planes.
        values = values.reshape(-1, count) if header.data == "binary_compressed" else values.T
        if name.lower() in {"rgb", "rgba"} and count == 1 and values.itemsize == 4:
            blue, green, red, alpha = np.ascontiguousarray(values).view(np.uint8).T
            yield from zip(
                ["red", "green", "blue", "alpha"][: len(name)],
                [red, green, blue, alpha],
                strict=False,
            )
        elif not name.startswith("#"):  # pypcd4's mark for padding
            yield name, values[:, 0] if count == 1 else values


def read(path: Path) -> Scan:
    pypcd4 = library("pypcd4")
    data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if not (end := HEADER_END.search(data)):
        raise ValueError("it has no whole PCD header")
    body = data[end.end() :]
    with refusing("PCD"):
        header = pypcd4.MetaData.parse_header(
            data[: end.end()].decode("ascii", "replace").splitlines()
        )
        row = sum(size * count for size, count in zip(header.size, header.count, strict=True))
        if not 0 < row <= 1 << 20:
            raise ValueError(f"a point has {row} bytes")
    axes = [place for place, name in enumerate(header.fields) if name.lower() in AXES]
    widened = header.data == "ascii" and {header.size[place] for place in axes} == {4}
    if widened:
        header.size = tuple(8 if i in axes else size for i, size in enumerate(header.size))
    if header.data == "ascii":
        # pypcd4 wants exactly one space between numbers.
        body = b"".join(
            b" ".join(words) + b"\n" for words in map(bytes.split, body.splitlines()) if words
        )
    check_count(header.points, points_held(header, body, row))
    with refusing("PCD"):
        cloud = pypcd4.PointCloud.from_fileobj(io.BytesIO(header.compose_header().encode() + body))
    scan = scan_of(columns_of(header, cloud.pc_data.reshape(-1)))
    return as_declared(scan) if widened else scan
