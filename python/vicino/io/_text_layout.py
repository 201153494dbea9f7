"""Finds, from the first lines of a text file, its separator, its header and its columns."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from vicino.io._scan import places_of_axes, plain

COMMENT = ("#", "//", "%", "!")
MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
NUMBER = re.compile(r"[-+]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
NO_NAME = re.compile(r"(?:v|c|f|var|col|column|field)[ _]?\d+", re.IGNORECASE)
LATITUDE, LONGITUDE = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
SEPARATORS = [";", "\t", "|", ",", None]  # None is any white space


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [field.strip() for field in line.split(separator)]
    text = line if separator else " ".join(line.split())
    reader = csv.reader([text], delimiter=separator or " ", skipinitialspace=True)
    return [field.strip() for field in next(reader)]


def is_number(field: str) -> bool:
    return NUMBER.fullmatch(field) is not None


def numbers_in(fields: Sequence[str]) -> int:
    return sum(map(is_number, fields))


def filled(fields: list[str]) -> list[str]:
    """Without the empty fields that spreadsheets add at the end."""
    while fields and not fields[-1]:
        fields = fields[:-1]
    return fields


def choose_separator(lines: Sequence[str]) -> str | None:
    """The first that finds points on most lines, in even rows, with one number to a field."""

    def merit(separator: str | None) -> tuple[int, int, bool]:
        rows = [split(line, separator) for line in lines]
        points = [row for row in rows if numbers_in(row) >= 3]
        joined = any(
            numbers_in(field.split()) > 1 and not any(map(str.isalpha, field))
            for row in points[:20]
            for field in row
        )
        return len(points), max(Counter(map(len, points)).values(), default=0), not joined

    return max(SEPARATORS, key=merit)


@dataclass
class Layout:
    separator: str | None
    start: int  # the first line of points, among those given
    header: list[str] | None
    width: int  # the fields of a row, less empty ones at its end
    used: list[int]  # the fields that hold numbers


def find_header(above: Sequence[str], separator: str | None, width: int = 0) -> list[str] | None:
    """The last line that names x and y. It may be a comment, with a separator of its own."""
    for line in reversed(above):
        text = re.sub(
            r"^\s*(?:#|//|%|!)+ *(?:(?:columns|fields)\b:? *)?", "", line, flags=re.IGNORECASE
        )
        for mark in dict.fromkeys([separator, *SEPARATORS]):
            # Between spaces, a unit would count as a column.
            names = filled(split(text if mark else re.sub(r"\s+(?=[(\[])", "", text), mark))
            x, y, z = places_of_axes(names)
            # A sentence that only mentions the axes has them apart, and has too many words.
            together = bool(x and y and z) and max(*x, *y, *z) - min(*x, *y, *z) == 2
            if x and y and (mark or together or len(names) <= width):
                return names
            bare = set(map(plain, names))
            if len(names) <= width and bare & LATITUDE and bare & LONGITUDE:
                raise ValueError(
                    "it has latitudes and longitudes, which are not lengths. "
                    "Project it, or give columns"
                )
    return None


def empty_layout(lines: Sequence[str], plain_lines: list[str]) -> Layout:
    """A file may have no points, and then at most a header or a count."""
    header = find_header(lines, None)
    rest = [
        line for line in plain_lines if not (line.strip().isdecimal() or find_header([line], None))
    ]
    if rest or len(plain_lines) > 1:
        raise ValueError("no line has the three numbers of a point")
    width = len(header or "xyz")
    return Layout(None, len(lines), header, width, list(range(width)))


def first_point(rows: list[list[str]], usual: list[list[str]], numeric: list[int]) -> int:
    """A damaged point counts too, so that it is reported and not taken for a title."""

    def is_point(row: list[str]) -> bool:
        numbers = numbers_in(row)
        if len(row) == len(usual[0]):
            fields = [row[place] for place in numeric if row[place].lower() not in MISSING]
            if fields and numbers_in(fields) == len(fields):
                return True
        return numbers >= 2 and is_number(row[0]) and 2 * numbers > len(filled(row))

    return next(number for number, row in enumerate(rows) if is_point(row) or row is usual[-1])


def check_header(header: list[str], separator: str | None, least: int, most: int) -> None:
    if not least <= len(header) <= most:
        message = f"its header names {len(header)} columns, but its rows have {least}."
        if separator == "," and least > len(header):
            message += " Are its commas both decimal marks and separators?"
        raise ValueError(message)


def find_layout(lines: Sequence[str], names_given: bool) -> Layout:
    """`lines` has no blank ones."""
    plain_lines = [line for line in lines if not line.lstrip().startswith(COMMENT)]
    separator = choose_separator(plain_lines)
    rows = [[] if line.lstrip().startswith(COMMENT) else split(line, separator) for line in lines]
    points = [row for row in rows if numbers_in(row) >= 3]
    if not points:
        return empty_layout(lines, plain_lines)

    # Titles may hold numbers too, so the usual row decides, and of equals the last.
    size = Counter(map(len, reversed(points))).most_common(1)[0][0]
    usual = [row for row in points if len(row) == size]
    width = max(len(filled(row)) for row in usual)
    given = [[f for f in column if f.lower() not in MISSING] for column in zip(*usual, strict=True)]
    numeric = [place for place, fields in enumerate(given) if 2 * numbers_in(fields) >= len(fields)]
    start = first_point(rows, usual, numeric)

    header = None if names_given else find_header(lines[:start], separator, size)
    above = filled(rows[start - 1]) if start > 0 and separator and not names_given else []
    if header is None and len(above) == width and not all(map(NO_NAME.fullmatch, above)):
        header = above  # it names no x, which is reported later
    if header is None:
        return Layout(separator, start, None, width, [place for place in numeric if given[place]])

    check_header(header, separator, width, size)
    # A first column without a name numbers the rows.
    used = [i for i in numeric if i < len(header) and (header[i] or (i > 0 and given[i]))]
    return Layout(separator, start, header, len(header), used)
