"""Writes a LAS or LAZ file that keeps the bytes of another's header and records."""

import struct
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from vicino.io._las_columns import Widening
from vicino.io._las_file import (
    COMPRESSED,
    EXTRA_BYTES,
    HEADER,
    LASZIP,
    RECORD,
    WAVEFORMS,
    Record,
    known_size,
)
from vicino.io._laz import CHUNK, Compressor
from vicino.io._scan import Array


class Summary(NamedTuple):
    """Of some points that are ready to be written."""

    chunks: list[tuple[int, int]]  # their points and bytes
    returns: Array  # how many points have each return number, from 0
    bounds: Array  # (2, 3), in steps


class Copy:
    def __init__(self, widening: Widening, compress: bool, chunk: int = CHUNK) -> None:
        self.widening, self.las = widening, widening.columns.las
        self.compressor = Compressor(self.las.format, widening.length, chunk) if compress else None

    def pack(self, points: Array) -> tuple[memoryview, Summary]:
        """All but a file's last points must come in whole chunks."""
        record = self.widening.columns.record(points)
        returns = np.bincount(np.asarray(record["return_number"]), minlength=16)
        axes = [np.ascontiguousarray(record.array[axis]) for axis in "XYZ"]
        summary = Summary([], returns, np.array([(axis.min(), axis.max()) for axis in axes]).T)
        if self.compressor is None:
            return points.reshape(-1).data, summary
        data, chunks = self.compressor.compress(points)
        return data, summary._replace(chunks=chunks)

    def is_kept(self, record: Record) -> bool:
        """Not those that describe how the points were stored."""
        replaced = record.key == EXTRA_BYTES and self.widening.descriptors is not None
        return not (replaced or record.key in {LASZIP, ("LAStools", 30)} or record.key[0] == "copc")

    def copy(self, file: BinaryIO, at: int, size: int) -> None:
        for start in range(at, at + size, 1 << 22):
            file.write(self.las.bytes_at(start, min(1 << 22, at + size - start)))

    def write_records(self, file: BinaryIO) -> int:
        las = self.las
        kept = list(filter(self.is_kept, las.records))
        for record in kept:
            self.copy(file, record.at - len(record.head), len(record.head) + record.size)
        codec = self.compressor.codec if self.compressor else None
        new = {EXTRA_BYTES: self.widening.descriptors, LASZIP: codec}
        for (user, number), data in new.items():
            if data:
                file.write(RECORD.pack(user.encode(), number, len(data)) + data)
        end = las.records[-1].at + las.records[-1].size if las.records else int(las.header["size"])
        self.copy(file, end, las.points_at - end)
        return len(kept) + sum(map(bool, new.values()))

    def write(self, file: BinaryIO, parts: Iterable[tuple[bytes | memoryview, Summary]]) -> int:
        """Returns the number of points."""
        las = self.las
        known = min(known_size(int(las.header["minor"])), int(las.header["size"]))
        start = bytearray(las.bytes_at(0, known).ljust(HEADER.itemsize, b"\0"))
        header = np.frombuffer(start, HEADER)[0]
        rest = int(header["size"]) - known  # a later version's fields, or a user's bytes
        written = known
        if self.widening.added and header["minor"] < 4:  # PDAL ignores extra bytes before LAS 1.4
            header["minor"], written = 4, known_size(4)
        header["size"], header["offsets"] = written + rest, self.widening.offsets
        file.write(bytes(written))
        self.copy(file, known, rest)
        header["records"] = self.write_records(file)
        header["points_at"] = file.tell()
        header["format"] = las.format.id | (COMPRESSED if self.compressor else 0)
        header["length"] = self.widening.length

        file.write(bytes(8 if self.compressor else 0))
        summaries = []
        for data, summary in parts:
            file.write(data)
            summaries.append(summary)
        table_at = file.tell()
        if self.compressor:
            chunks = [chunk for summary in summaries for chunk in summary.chunks]
            self.compressor.write_table(file, chunks)

        extended = list(filter(self.is_kept, las.extended))
        header["extended"], header["extended_at"] = len(extended), file.tell() if extended else 0
        for record in extended:
            if (
                record.key == WAVEFORMS
                or record.at - len(record.head) == las.header["waveforms_at"]
            ):
                header["waveforms_at"] = file.tell()
            self.copy(file, record.at - len(record.head), len(record.head) + record.size)

        count = describe(header, summaries, has_legacy=las.format.id < 6)
        file.seek(0)
        file.write(start[:written])
        if self.compressor:
            file.seek(int(header["points_at"]))
            file.write(struct.pack("<q", table_at))
        return count


def describe(header: Any, summaries: list[Summary], has_legacy: bool) -> int:
    """Counts and bounds come from the points, since the old header's may be wrong."""
    returns = sum((summary.returns for summary in summaries), np.zeros(16, np.int64))
    header["count"], header["returns"] = returns.sum(), returns[1:]
    legacy = returns * (returns.sum() < 2**32 and (has_legacy or header["minor"] < 4))
    header["legacy_count"], header["legacy_returns"] = legacy.sum(), legacy[1:6]
    header["bounds"] = 0
    if summaries:
        corners = (
            np.concatenate([s.bounds for s in summaries]) * header["scales"] + header["offsets"]
        )
        header["bounds"] = np.stack([corners.max(0), corners.min(0)], 1)
    return int(returns.sum())
