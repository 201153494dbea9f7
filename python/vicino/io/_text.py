"""XYZ, PTS and CSV text, as people save it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import charset_normalizer
import numpy as np

from vicino.io._scan import (
    Array,
    Columns,
    Scan,
    check_count,
    check_orientation,
    names_for,
    numbered,
    scan_of,
)
from vicino.io._text_fields import filled, is_missing, is_number, split
from vicino.io._text_layout import Layout, find_layout

SAMPLE = 1000  # lines that decide the layout
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits
BLOCK = 1 << 16  # lines
EMPTY = " \t,;|\"'\x1a\ufeff"
PTS_NAMES = {
    4: ["intensity"],
    6: ["red", "green", "blue"],
    7: ["intensity", "red", "green", "blue"],
}


def choose_marks(rows: Sequence[list[str]], used: list[int]) -> dict[int, int | None]:
    """A table that gives numbers a decimal point, and no marks between thousands."""
    fields = "\n".join(row[place] for row in rows for place in used if place < len(row))
    if re.search(r"\d,\d{3}[.,]\d", fields):
        return {ord(","): None}
    if re.search(r"\d\.\d{3}[.,]\d", fields):
        return {ord("."): None, ord(","): ord(".")}
    with_comma, with_point = (re.search(rf".*{mark}.*", fields) for mark in (",", r"\."))
    if with_comma and with_point:
        # Whichever mark always has three digits after it could stand between thousands.
        for mark in ",.":
            if not re.search(
                rf"\{mark}(?!\d{{3}}$)|(?:\d{{4}}|^-?0?)\{mark}", fields, re.MULTILINE
            ):
                raise ValueError(
                    f"it has both {with_comma[0]} and {with_point[0]}, "
                    "so its decimal mark is unclear"
                )
    return {} if with_point and not with_comma else {ord(","): ord(".")}


def read_slowly(
    lines: Sequence[str], numbers: Sequence[int], layout: Layout, marks: dict[int, int | None]
) -> Array:
    """For lines with text, gaps or mistakes."""
    table = np.empty((len(lines), len(layout.used)))
    for values, line, number in zip(table, lines, numbers, strict=True):
        row = split(line, layout.separator)
        if not len(filled(row)) <= layout.width <= len(row):
            hint = " It is cut short" if len(row) < layout.width else ""
            raise ValueError(
                f"line {number} has {len(row)} fields, where the others have {layout.width}.{hint}"
            )
        if lost := [row[place] for place in layout.empty if is_number(row[place])]:
            raise ValueError(
                f"line {number} has {lost[0]} in a column that has no name or other value"
            )
        for column, place in enumerate(layout.used):
            field = "nan" if is_missing(row[place]) else row[place]
            try:
                values[column] = float(field.translate(marks) if is_number(field) else "")
            except ValueError:
                raise ValueError(
                    f"line {number} has {field[:40]!r} where a number should be"
                ) from None
    return table


def read_block(
    lines: Sequence[str], numbers: Sequence[int], layout: Layout, marks: dict[int, int | None]
) -> Array:
    changed = (
        lines
        if layout.separator == "," or not marks
        else "\n".join(lines).translate(marks).split("\n")
    )
    with suppress(ValueError):
        table = np.loadtxt(changed, delimiter=layout.separator, comments=None, ndmin=2)
        if table.shape[1] == layout.width and not layout.empty:
            return table[:, layout.used]
    return read_slowly(lines, numbers, layout, marks)


def read(path: Path, columns: Columns) -> Scan:
    fits = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=10)
    decoded = min(fits, key=lambda fit: ENCODINGS.index(fit.encoding), default=None)
    if decoded is None or "\0" in (text := str(decoded)):
        raise ValueError("it is not text")
    every_line = re.split(r"\r\n|\r|\n", text.replace("\ufeff", "").replace("\N{MINUS SIGN}", "-"))
    numbers = [number for number, line in enumerate(every_line, 1) if line.strip(EMPTY)]

    # A PTS file gives the number of points before each scan.
    is_pts, claimed = path.suffix.lower() == ".pts", 0
    if is_pts:
        counts = {
            n: int(word) for n in numbers if (word := every_line[n - 1].strip(EMPTY)).isdecimal()
        }
        numbers, claimed = [n for n in numbers if n not in counts], sum(counts.values())

    sample = [every_line[n - 1] for n in numbers[:SAMPLE]]
    later = numbers[SAMPLE :: len(numbers) // SAMPLE + 1]
    layout = find_layout(sample, [every_line[n - 1] for n in later], columns)
    # Files that were joined repeat their headers.
    above = set(sample[: layout.start])
    numbers = [
        n
        for n in numbers[layout.start :]
        if not ((line := every_line[n - 1]) in above or layout.is_comment(line))
    ]
    lines = [every_line[n - 1] for n in numbers]
    check_count(claimed, len(lines))
    if layout.header is None:
        check_orientation(len(lines), layout.width, columns)

    spread = lines[:SAMPLE] + lines[:: len(lines) // SAMPLE + 1]
    marks = choose_marks([split(line, layout.separator) for line in spread], layout.used)
    blocks = (
        read_block(lines[i : i + BLOCK], numbers[i : i + BLOCK], layout, marks)
        for i in range(0, len(lines), BLOCK)
    )
    table = np.concatenate([np.empty((0, len(layout.used))), *blocks])

    names = numbered(len(layout.used), PTS_NAMES.get(len(layout.used), []) if is_pts else [])
    if header := names_for(layout.width, columns, layout.header or []):
        names = [header[place] or f"column{place + 1}" for place in layout.used]
    return scan_of(zip(names, table.T, strict=True))
