"""LAS and LAZ files, whole and in memory."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vicino.io._las_columns import MOST_EXTRAS, Columns
from vicino.io._las_file import LasFile, Record
from vicino.io._scan import Array, Scan, library, scan_of


def read(path: Path) -> Scan:
    las = LasFile(path)
    columns = Columns(las)
    blocks = las.blocks(0, las.count, (1 << 26) // las.length)
    points = np.concatenate([np.empty((0, las.length), np.uint8), *blocks])
    return scan_of(
        ((name, columns.values(points, name)) for name in [*"xyz", *columns.features]), las
    )


def check_writable(columns: int) -> None:
    library("laspy")
    if columns > MOST_EXTRAS:
        raise ValueError(f"there are {columns} features; a LAS file holds at most {MOST_EXTRAS}")


def standard_names() -> list[str]:
    """Of the columns that `write` gives every point."""
    formats = map(library("laspy").PointFormat, (0, 6))
    return sorted({name for own in formats for name in own.dimension_names})


def new_header(points: Array, source: LasFile | None) -> Any:
    """With the coordinate system of `source`, and with its grid if the points lie on that."""
    laspy = library("laspy")
    # From point format 6 on, the coordinate system is text rather than GeoTIFF keys.
    header = laspy.LasHeader(
        version="1.4", point_format=6 if source and source.format.id >= 6 else 0
    )
    if len(points):
        header.offsets = np.floor(points.min(0))
        reach = np.maximum(points.max(0) - header.offsets, 1)
        # Steps that are far finer in x and y than in z would pass for degrees.
        header.scales = np.maximum(
            10 ** np.ceil(np.log10(reach / 2e9)), 10 ** np.ceil(np.log10(reach[2] / 2e11))
        )
    if source is None:
        return header
    scales, offsets = source.header["scales"].copy(), source.header["offsets"].copy()
    with np.errstate(all="ignore"):
        steps = (points - offsets) / scales
        if (abs(steps) < 2**31).all() and (abs(steps - steps.round()) < 1e-3).all():
            header.scales, header.offsets = scales, offsets
    header.global_encoding.wkt = bool(source.header["encoding"] & 16)

    def of_system(records: list[Record]) -> list[Any]:
        """As plain bytes, which laspy leaves alone."""
        own = (record for record in records if record.key[0] in {"LASF_Projection", "liblas"})
        return [
            laspy.VLR(*record.key, record_data=source.bytes_at(record.at, record.size))
            for record in own
        ]

    header.vlrs.extend(of_system(source.records))
    header.evlrs = laspy.vlrs.vlrlist.VLRList(of_system(source.extended))
    return header


def write(
    file: BinaryIO, points: Array, columns: dict[str, Array], source: LasFile | None, compress: bool
) -> None:
    """The points must be finite, and the names plain. The columns become extra dimensions."""
    laspy = library("laspy")
    points = points.astype(np.float64)
    header = new_header(points, source)
    header.add_extra_dims(
        [laspy.ExtraBytesParams(name, column.dtype) for name, column in columns.items()]
    )
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points), header=header))
    cloud.x, cloud.y, cloud.z = points.T
    for name, column in columns.items():
        cloud[name] = column
    cloud.write(file, do_compress=compress)
