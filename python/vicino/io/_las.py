"""LAS and LAZ files, whole and in memory."""

import datetime
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from vicino import __version__
from vicino.io import _fields
from vicino.io._las_columns import MOST_STEPS, Columns, Widening
from vicino.io._las_copy import Copy
from vicino.io._las_file import HAS_WKT, HEADER, RECORD, LasFile, point_format
from vicino.io._laz import CHUNK
from vicino.io._scan import Array, Scan, scan_of

NORMALS = ["NormalX", "NormalY", "NormalZ", "Curvature"]  # extra bytes, as PDAL names them
LONGEST_NAME = 32
# The formats without waveforms. From 6 on, a coordinate system must be text, not GeoTIFF keys.
LEGACY_FORMATS, FORMATS = [0, 2, 1, 3], [0, 2, 1, 6, 3, 7, 8]  # by size


def read(path: Path) -> Scan:
    las = LasFile(path.absolute(), path.read_bytes())
    columns = Columns(las)
    blocks = las.blocks(0, las.count, (1 << 26) // las.length)
    records = np.concatenate([np.empty((0, las.length), np.uint8), *blocks])
    scan = scan_of((name, columns.values(records, name)) for name in [*"xyz", *columns.features])
    return replace(scan, _las=las, _records=records)


def standard_fields(form: Any) -> dict[str, _fields.Field]:
    return {
        field.name: _fields.Field(field.dtype or np.dtype(np.uint8), field.max)
        for field in list(form.standard_dimensions)[3:]
    }


def best_format(columns: _fields.Columns, choices: list[int]) -> Any:
    """The smallest point format that holds most of the columns in its standard fields."""

    def merit(form: Any) -> tuple[int, int]:
        fields = standard_fields(form)
        pairs = [(columns[a], fields[b]) for a, b in _fields.field_names(columns, fields).items()]
        return len(pairs), sum(
            not (values.astype(float) > field.most).any() for values, field in pairs
        )

    return max(map(point_format, choices), key=merit)


def grid_for(points: Array, source: LasFile | None) -> tuple[Array, Array]:
    """Scales and offsets: those of `source` if the points lie on its grid, or else the finest."""
    if source is not None:
        scales, offsets = source.header["scales"], source.header["offsets"]
        with np.errstate(all="ignore"):
            steps = (points - offsets) / scales
            if (abs(steps) < MOST_STEPS).all() and (abs(steps - steps.round()) < 1e-3).all():
                return scales, offsets
    if len(points) == 0:
        return np.full(3, 0.01), np.zeros(3)
    if (abs(points) >= 1e99).any():
        raise ValueError(f"a coordinate is {abs(points).max():g}, which is too large for LAS")
    offsets = np.floor(points.min(0))
    span = np.maximum(points.max(0) - offsets, 1)
    # Steps that are far finer in x and y than in z would pass for degrees.
    return 10 ** np.ceil(np.log10(np.maximum(span / 2e9, span[2] / 2e11))), offsets


def empty_file(points: Array, columns: _fields.Columns, source: LasFile | None) -> LasFile:
    """A LAS 1.4 file that suits the points and columns, in the coordinate system of `source`."""
    records: list[bytes] = []
    extended: list[bytes] = []
    encoding = HAS_WKT
    if source is not None:
        for record in [*source.records, *source.extended]:
            if record.key[0] in {"LASF_Projection", "liblas"}:
                data = record.head + source.bytes_at(record.at, record.size)
                (records if len(record.head) == RECORD.size else extended).append(data)
                encoding = source.header["encoding"] & HAS_WKT or HAS_WKT * (source.format.id >= 6)
    form = best_format(columns, FORMATS if encoding else LEGACY_FORMATS)
    header = np.zeros((), HEADER)
    today = datetime.datetime.now(datetime.timezone.utc).timetuple()
    header["signature"], header["major"], header["minor"] = b"LASF", 1, 4
    header["system"], header["software"] = b"OTHER", f"Vicino {__version__}"
    header["date"], header["encoding"] = (today.tm_yday, today.tm_year), encoding
    header["size"], header["format"], header["length"] = HEADER.itemsize, form.id, form.size
    header["scales"], header["offsets"] = grid_for(points, source)
    header["records"], header["extended"] = len(records), len(extended)
    header["points_at"] = header["extended_at"] = HEADER.itemsize + sum(map(len, records))
    return LasFile(Path(), b"".join([header.tobytes(), *records, *extended]))


def write(file: BinaryIO, scan: Scan, compress: bool, notes: list[str]) -> None:
    """The points must be finite. A scan from a LAS file keeps its header and its records."""
    points, columns = scan.points.astype(np.float64), dict(scan.columns)
    coordinates = dict(zip("xyz", points.T, strict=True))
    if scan._las is not None and scan._records is not None:
        layout, records = Columns(scan._las), scan._records
        for changed in (coordinates, columns):
            for name in changed.keys() & {*"xyz", *layout.features}:
                if _fields.is_exact(changed[name], layout.values(records, name)):
                    del changed[name]
    else:
        layout = Columns(empty_file(points, columns, scan._las))
        records = np.zeros((len(points), layout.las.length), np.uint8)
    fields = dict.fromkeys([*NORMALS, *layout.parts]) | standard_fields(layout.las.format)
    columns = _fields.in_types(
        _fields.into_fields(columns, fields, LONGEST_NAME, notes), True, notes
    )
    if scan._records is None:  # the specification forbids return 0 of 0
        number = columns.setdefault("return_number", np.ones(len(points), np.uint8))
        columns.setdefault("number_of_returns", np.maximum(number, 1))

    extent = np.array([points.min(0), points.max(0)]) if len(points) else np.zeros((2, 3))
    extent[:, [axis not in coordinates or not len(points) for axis in "xyz"]] = np.nan
    columns |= coordinates
    dropped = set(layout.extras) - {layout.parts[n][0] for n in layout.parts.keys() & scan.columns}
    widening = Widening(
        layout, {name: values.dtype for name, values in columns.items()}, extent, dropped
    )
    records = widening.widen(records, columns)
    stored = records[:, :12].view("<i4") * widening.scales + widening.offsets
    error = abs(stored.astype(scan.points.dtype) - points)
    if (error > 2 * np.spacing(abs(points)) + 1e-9 * abs(widening.scales)).any():
        notes.append(f"LAS rounds the coordinates, by at most {abs(stored - points).max():.1g}.")
    copy, step = Copy(widening, compress), 16 * CHUNK
    copy.write(file, (copy.pack(records[at : at + step]) for at in range(0, len(records), step)))
