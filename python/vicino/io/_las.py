"""LAS and LAZ, through laspy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vicino.io._scan import Array, Scan, check_count, library, output_names, refusing, scan_of

MOST_EXTRA_COLUMNS = 341  # their descriptions must fit one record
CHUNK = 1 << 20  # points; a false count then fails before memory is taken for it


def read(path: Path) -> Scan:
    laspy = library("laspy")
    library("lazrs")
    with path.open("rb") as file:
        with refusing("LAS"):
            reader = laspy.open(file, closefd=False)
        header = reader.header
        if not header.are_points_compressed:
            end = min(path.stat().st_size, header.start_of_first_evlr or 2**63)
            check_count(
                header.point_count, (end - header.offset_to_point_data) // header.point_format.size
            )
        with refusing("LAS"):
            chunks = [chunk.array for chunk in reader.chunk_iterator(CHUNK)]
    empty = np.empty(0, header.point_format.dtype())
    records = laspy.ScaleAwarePointRecord(
        np.concatenate([empty, *chunks]), header.point_format, header.scales, header.offsets
    )
    check_count(header.point_count, len(records))
    names = ["x", "y", "z", *list(header.point_format.dimension_names)[3:]]
    return scan_of(((name, np.asarray(records[name])) for name in names), header)


def check_writable(columns: int) -> None:
    library("laspy")
    if columns > MOST_EXTRA_COLUMNS:
        raise ValueError(
            f"there are {columns} features; a LAS file holds at most {MOST_EXTRA_COLUMNS}"
        )


def new_header(points: Array, source: Any) -> Any:
    """With the coordinate system of `source`, and with its grid if the points lie on that."""
    laspy = library("laspy")
    # From point format 6 on, the coordinate system is text rather than GeoTIFF keys.
    header = laspy.LasHeader(
        version="1.4", point_format=6 if source and source.point_format.id >= 6 else 0
    )
    if len(points):
        header.offsets = np.floor(points.min(0))
        reach = np.maximum(points.max(0) - header.offsets, 1)
        header.scales = 10 ** np.ceil(np.log10(reach / 2e9))
    if source is None:
        return header
    steps = (points - source.offsets) / source.scales
    if (abs(steps) < 2**31).all() and (abs(steps - steps.round()) < 1e-3).all():
        header.scales, header.offsets = source.scales, source.offsets
    header.global_encoding.wkt = source.global_encoding.wkt

    def describes_system(record: Any) -> bool:
        return record.user_id in {"LASF_Projection", "liblas"}

    header.vlrs.extend(filter(describes_system, source.vlrs))
    header.evlrs = laspy.vlrs.vlrlist.VLRList(filter(describes_system, source.evlrs or []))
    return header


def write(
    file: BinaryIO, points: Array, values: Array, names: Sequence[str], source: Any, compress: bool
) -> None:
    """The points must be finite. The values become extra dimensions."""
    laspy = library("laspy")
    points = points.astype(np.float64)
    header = new_header(points, source)
    names = output_names(names, 32)
    header.add_extra_dims([laspy.ExtraBytesParams(name, values.dtype) for name in names])
    cloud = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(len(points), header=header))
    cloud.x, cloud.y, cloud.z = points.T
    for name, column in zip(names, values.T, strict=True):
        cloud[name] = column
    cloud.write(file, do_compress=compress)
