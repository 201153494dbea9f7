"""A LAS or LAZ file as bytes. laspy rewrites the records that it knows, so they are read here."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from vicino import _core
from vicino.io._checks import check_count, library, refusing
from vicino.io._laz import item_versions
from vicino.io._scan import Array


def layout(fields: Any) -> np.dtype[np.void]:
    """From a dict of each field's type and offset."""
    dtype: np.dtype[np.void] = np.dtype(fields)
    return dtype


HEADER = layout(
    {
        "signature": ("S4", 0),
        "encoding": ("<u2", 6),
        "major": ("u1", 24),
        "minor": ("u1", 25),
        "system": ("S32", 26),
        "software": ("S32", 58),
        "date": ("(2,)<u2", 90),  # the day of the year, and the year
        "size": ("<u2", 94),
        "points_at": ("<u4", 96),
        "records": ("<u4", 100),
        "format": ("u1", 104),
        "length": ("<u2", 105),
        "legacy_count": ("<u4", 107),
        "legacy_returns": ("(5,)<u4", 111),
        "scales": ("(3,)<f8", 131),
        "offsets": ("(3,)<f8", 155),
        "bounds": ("(3,2)<f8", 179),  # greatest, least
        "waveforms_at": ("<u8", 227),  # from 1.3 on
        "extended_at": ("<u8", 235),  # from 1.4 on
        "extended": ("<u4", 243),
        "count": ("<u8", 247),
        "returns": ("(15,)<u8", 255),
    }
)
RECORD, EXTENDED_RECORD = struct.Struct("<2x16sHH32x"), struct.Struct("<2x16sHQ32x")
LASZIP, EXTRA_BYTES, WAVEFORMS = ("laszip encoded", 22204), ("LASF_Spec", 4), ("LASF_Spec", 65535)
COMPRESSED = 0x80  # in the format
INTERNAL_WAVEFORMS, EXTERNAL_WAVEFORMS, HAS_WKT = 2, 4, 16  # in the encoding
LARGEST_CHUNK = 1 << 18  # points; a file with larger ones is read from its start


def point_format(number: int) -> Any:
    return library("laspy").PointFormat(number)


def known_size(minor: int) -> int:
    return 227 if minor < 3 else 235 if minor == 3 else 375


@dataclass(frozen=True)
class Record:
    """A variable-length record. An extended one can be huge, so its data stays in the file."""

    key: tuple[str, int]
    head: bytes
    at: int
    size: int


def read_records(
    file: BinaryIO, form: struct.Struct, at: int, count: int, end: int
) -> list[Record]:
    records = []
    for _ in range(count):
        if at + form.size > end:
            raise ValueError(f"it claims {count:,} variable-length records, but holds fewer")
        file.seek(at)
        user, number, size = form.unpack(head := file.read(form.size))
        records.append(
            Record((user.partition(b"\0")[0].decode("latin-1"), number), head, at + form.size, size)
        )
        at += form.size + size
    if records and at > end:
        raise ValueError("a variable-length record is cut short")
    return records


class LasFile:
    """Opening checks the header against the file's size, and reads no point.

    With `data`, those bytes are the file, whatever happens at `path` later.
    """

    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path, self.data = path, data
        self.size = size = path.stat().st_size if data is None else len(data)
        with self.open() as file, refusing("LAS"):
            start = file.read(HEADER.itemsize)
            if not start.startswith(b"LASF") or len(start) < 227:
                raise ValueError("it has no LAS header")
            known = min(known_size(start[25]), int.from_bytes(start[94:96], "little"))
            self.header = header = np.frombuffer(
                start[:known].ljust(HEADER.itemsize, b"\0"), HEADER
            )[0]
            self.points_at, self.length = int(header["points_at"]), int(header["length"])
            if not 227 <= header["size"] <= self.points_at <= size:
                raise ValueError("it is cut short before its points, or its header is damaged")
            self.records = read_records(
                file, RECORD, int(header["size"]), int(header["records"]), self.points_at
            )
            at, count = int(header["extended_at"]), int(header["extended"])
            has_waveforms = header["encoding"] & INTERNAL_WAVEFORMS and header["waveforms_at"]
            if header["minor"] == 3 and has_waveforms:
                at, count = int(header["waveforms_at"]), 1
            self.extended = read_records(file, EXTENDED_RECORD, at, count, size)
            self.points_end = at if count else size
            self.compressed = bool(header["format"] & 0xC0)
            self.format = point_format(int(header["format"]) & 0x3F)
            if self.length < self.format.size:
                raise ValueError(f"its points have {self.length} bytes, too few for their format")
            if (
                not (abs(header["scales"]) < 1e100).all()
                or not (abs(header["offsets"]) < 1e100).all()
            ):
                raise ValueError("its scales or offsets are not numbers")
        self.count = int(header["count"] or header["legacy_count"])
        self.chunks: Array | None = None  # the first point and byte of each, and the ends
        self.check_chunks() if self.compressed else self.check_size()
        if self.compressed and (version := max(item_versions(self.codec), default=0)) > 4:
            raise ValueError(f"it needs version {version} of the LAZ codec; convert it with laszip")

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.data is None else io.BytesIO(self.data)

    def bytes_at(self, at: int, size: int) -> bytes:
        with self.open() as file:
            file.seek(at)
            return file.read(size)

    def data_of(self, key: tuple[str, int]) -> list[bytes]:
        return [
            self.bytes_at(r.at, r.size) for r in [*self.records, *self.extended] if r.key == key
        ]

    def check_size(self) -> None:
        held, rest = divmod(self.points_end - self.points_at, self.length)
        check_count(self.count, held)
        after = self.bytes_at(self.points_at + self.count * self.length, self.length)
        if self.count == 0 and rest == 0:  # as a writer that streams leaves it
            self.count = held
        elif held > self.count and (rest == 0 or self.count == 0) and any(after):
            raise ValueError(f"its header claims {self.count:,} points, but it holds {held:,}")

    def check_chunks(self) -> None:
        """The decoder trusts these numbers, and ends the process if it cannot allocate them."""
        lazrs = library("lazrs")
        with self.open() as file, refusing("LAZ"):
            if not (found := self.data_of(LASZIP)):
                raise ValueError("it does not say how it is compressed")
            self.codec = found[0]
            vlr = lazrs.LazVlr(self.codec)
            if vlr.item_size() != self.length:
                raise ValueError("its compressed points have another size than its header says")
            if self.codec[0] == 1:
                raise ValueError("it is compressed without chunks; convert it with laszip")
            room = self.points_end - self.points_at - 8
            if self.count == 0 and room <= 8:
                return
            (table_at,) = struct.unpack("<q", self.bytes_at(self.points_at, 8))
            if table_at == -1:  # its writer could not seek
                (table_at,) = struct.unpack("<q", self.bytes_at(self.size - 8, 8))
            if not self.points_at + 8 <= table_at <= self.points_end - 8:
                raise ValueError("it is cut short, since its table of chunks is missing")
            if struct.unpack("<4xI", self.bytes_at(table_at, 8))[0] > room // 4:
                raise ValueError("its table of chunks is damaged")
            file.seek(table_at)
            table = np.array(lazrs.read_chunk_table_only(file, vlr), np.int64).reshape(-1, 2)
            if not vlr.uses_variable_size_chunks():
                # Some writers end with a chunk that is too short to hold a point.
                table = table[table[:, 1] >= self.length]
                table[:, 0] = vlr.chunk_size()
                table[-1:, 0] = np.clip(self.count - table[:-1, 0].sum(), 1, vlr.chunk_size())
            bounds = np.cumsum([(0, self.points_at + 8), *table], 0)
            if bounds[-1, 0] != self.count or bounds[-1, 1] > table_at or (table < 0).any():
                raise ValueError(f"its chunks do not hold the {self.count:,} points that it claims")
        if (table[:, 0] <= LARGEST_CHUNK).all():
            self.chunks = bounds

    @property
    def seekable(self) -> bool:
        return not self.compressed or self.chunks is not None

    def blocks(self, first: int, end: int, step: int) -> Iterator[Array]:
        """The points' bytes, (step, length) at a time. So a false count takes no memory."""
        with self.open() as file:
            file.seek(self.points_at + (0 if self.compressed else first * self.length))
            stream: Any = None  # a decoder that keeps its place in the file
            block: Array
            for start in range(first, end, step):
                stop = min(end, start + step)
                block = np.empty((stop - start) * self.length, np.uint8)
                with refusing("LAZ" if self.compressed else "LAS"):
                    if not self.compressed:
                        block = block[: cast(io.BufferedIOBase, file).readinto(block.data)]
                    elif 4 in item_versions(self.codec):  # of LAS 1.5, which lazrs lacks
                        if stream is None:
                            file.seek(0)
                            (stream := library("laszip").LasUnZipper(file)).seek(first)
                        stream.decompress_into(block)
                    elif self.chunks is not None:
                        block = self.decompress(self.chunks, start, stop)
                    else:
                        stream = stream or library("lazrs").LasZipDecompressor(file, self.codec)
                        stream.decompress_many(block)
                    block = block.reshape(stop - start, self.length)
                yield block

    def decompress(self, bounds: Array, start: int, stop: int) -> Array:
        first = np.searchsorted(bounds[:, 0], start, "right") - 1
        bounds = bounds[first : np.searchsorted(bounds[:, 0], stop) + 1]
        base = bounds[0, 0]
        points = np.empty((bounds[-1, 0] - base, self.length), np.uint8)
        # The decoder takes a thread for each chunk that it is given.
        for i in range(0, len(bounds) - 1, step := len(bounds) if _core.cpu_threads() > 1 else 1):
            part = bounds[i : i + step + 1]
            (low, at), (high, until) = part[0], part[-1]
            table = [(count, size) for count, size in np.diff(part, axis=0).tolist()]
            output = points[low - base : high - base].reshape(-1)
            self.unpack(self.bytes_at(at, until - at), table, output)
        return points[start - base : stop - base]

    def unpack(self, data: bytes, table: list[tuple[int, int]], points: Array) -> None:
        """LAZ has no checksum. The decoder notices most damage, but not a blank stretch."""
        lazrs = library("lazrs")
        if b"\xff" * (1024 + self.length) in data:  # it would overflow the decoder's stack
            raise ValueError("a stretch of its points is blank")
        lazrs.decompress_points_with_chunk_table(data, self.codec, points, table)
        # Equal points also give zeros. But they need all those bytes when they are packed again.
        for count, size in table if bytes(512) in data else ():
            chunk, points = np.split(points, [count * self.length])
            if len(lazrs.compress_points(lazrs.LazVlr(self.codec), chunk, False)) < size - 128:
                raise ValueError("a stretch of its points is blank")
