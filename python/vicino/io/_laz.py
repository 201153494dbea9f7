"""Compresses LAS points into LAZ chunks that LASzip, the format's reference, reads back."""

import io
import struct
from typing import Any, BinaryIO

import numpy as np

from vicino import _core
from vicino.io._checks import library
from vicino.io._scan import Array

CHUNK = 50_000  # points; every LAZ writer's default
# The codec record has the chunk size at byte 12, and each item's type, size and version from 34 on.
CHUNK_SIZE_AT, ITEMS_AT, ITEM = 12, 34, struct.Struct("<3H")
WAVEPACKET13, WAVEPACKET14 = 9, 13  # the items of point formats 4 and 5, and of 9 and 10

Chunks = list[tuple[int, int]]  # each one's points and bytes


def items_of(codec: bytes) -> list[tuple[int, ...]]:
    return [ITEM.unpack_from(codec, at) for at in range(ITEMS_AT, len(codec) - 5, ITEM.size)]


def item_versions(codec: bytes) -> set[int]:
    return {version for _, _, version in items_of(codec)}


class Compressor:
    """For points of `length` bytes, in chunks of at most CHUNK points."""

    def __init__(self, point_format: Any, length: int, chunk: int) -> None:
        self.lazrs, self.format, self.length, self.chunk = (
            library("lazrs"),
            point_format,
            length,
            chunk,
        )
        default = self.lazrs.LazVlr.new_for_compression(point_format.id, length - point_format.size)
        codec = bytearray(default.record_data())
        struct.pack_into("<I", codec, CHUNK_SIZE_AT, chunk)
        # lazrs declares WAVEPACKET13 as version 2. LASzip knows only version 1, the same coding.
        items = [
            (kind, size, 1 if kind == WAVEPACKET13 else v)
            for kind, size, v in items_of(bytes(codec))
        ]
        self.codec = bytes(codec[:ITEMS_AT]) + b"".join(ITEM.pack(*item) for item in items)
        self.vlr = self.lazrs.LazVlr(self.codec)
        self.kinds = {kind for kind, _, _ in items}

    def compress(self, points: Array) -> tuple[memoryview, Chunks]:
        if WAVEPACKET14 in self.kinds:  # lazrs 0.8 garbles it where the scanner channel changes
            parts = np.split(points, range(self.chunk, len(points), self.chunk))
            packed = list(map(self.with_laszip, parts))
            data = memoryview(b"".join(packed))
            chunks = list(zip(map(len, parts), map(len, packed), strict=True))
        else:
            whole = self.lazrs.compress_points(
                self.vlr, points.reshape(-1), _core.cpu_threads() > 1
            )
            chunks = self.lazrs.read_chunk_table(io.BytesIO(whole), self.vlr)
            data = memoryview(whole)[8 : 8 + sum(size for _, size in chunks)]
        if self.kinds & {WAVEPACKET13, WAVEPACKET14}:
            self.check_round_trip(points, bytes(data), [size for _, size in chunks])
        return data, chunks

    def with_laszip(self, points: Array) -> bytes:
        """One chunk. LASzip writes only whole files, so the chunk is cut out of one."""
        header = library("laspy").LasHeader(version="1.4", point_format=self.format.id)
        header.write_to(plain := io.BytesIO())
        struct.pack_into("<H", plain.getbuffer(), 105, self.length)  # the point record length
        zipper = library("laszip").LasZipper(file := io.BytesIO(), plain.getvalue())
        zipper.compress(points.reshape(-1))
        zipper.done()
        (points_at,) = struct.unpack_from("<I", data := file.getvalue(), 96)
        (table_at,) = struct.unpack_from("<q", data, points_at)
        return data[points_at + 8 : table_at]

    def check_round_trip(self, points: Array, data: bytes, sizes: list[int]) -> None:
        """The waveform coders are little used, so their output is not trusted."""
        table = [
            (min(self.chunk, len(points) - n * self.chunk), size) for n, size in enumerate(sizes)
        ]
        restored = np.empty_like(points)
        self.lazrs.decompress_points_with_chunk_table(data, self.codec, restored.reshape(-1), table)
        if not np.array_equal(restored, points):
            raise ValueError("LAZ would change the points' waveform fields; write a .las file")

    def write_table(self, file: BinaryIO, chunks: Chunks) -> None:
        self.lazrs.write_chunk_table(file, chunks, self.vlr)
