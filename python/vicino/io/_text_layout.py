"""Finds a text file's header and its columns of numbers. What is unclear gets a message."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NoReturn

from vicino.io._scan import Columns, places_of_axes, plain
from vicino.io._text_fields import (
    SEPARATORS,
    choose_separator,
    filled,
    is_marked,
    is_missing,
    is_number,
    numbers_in,
    split,
)

NO_NAME = re.compile(r"(?:v|c|f|var|col|column|field)[ _]?\d+", re.IGNORECASE)
MEASURE = re.compile(r"[-+(]?\d[\d\s']*[.,]\d+\D*(?:[-+]\d+)?|[-+]?\d+(?:[\s']\d{3})+")
LATITUDE, LONGITUDE = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
OF_SENTENCES = {"of", "the", "in", "by", "from", "for", "with", "and"}


@dataclass
class Layout:
    separator: str | None
    start: int  # the first line of points, among those given
    header: list[str] | None
    width: int  # the fields of a row, less empty ones at its end
    used: list[int]  # the fields that hold numbers
    empty: Sequence[int] = ()  # those that are left out because they seem to hold nothing

    def fits(self, row: list[str]) -> bool:
        fields = [row[place] for place in self.used if place < len(row)]
        has_width = len(filled(row)) <= self.width <= len(row)
        return has_width and all(is_number(field) or is_missing(field) for field in fields)

    def is_comment(self, line: str) -> bool:
        """A label in the first column may start as a comment does."""
        return is_marked(line) and (0 in self.used or not self.fits(split(line, self.separator)))


def unclear(cause: str) -> NoReturn:
    raise ValueError(f"{cause}. Give columns, such as x,y,z,intensity, to say what they are")


def without_mark(line: str) -> str:
    return re.sub(
        r"^\s*(?:#|//|%|!)+ *(?:(?:columns|fields)\b:? *)?", "", line, flags=re.IGNORECASE
    )


def names_in(line: str, separator: str | None, width: int = 0) -> list[str] | None:
    """If the line names x and y. It may be a comment, with a separator of its own."""
    text = without_mark(line)
    for mark in dict.fromkeys([separator, *SEPARATORS]):
        # Between spaces, a unit would count as a column.
        names = filled(split(text if mark else re.sub(r"(?<=\S)\s+(?=[(\[])", "", text), mark))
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


def empty_layout(lines: Sequence[str]) -> Layout:
    """A file may have no points, and then at most a header or a count."""
    header = next(filter(None, (names_in(line, None) for line in reversed(lines))), None)
    rest = [line for line in lines if not is_marked(line)]
    if len(rest) > 1 or any(
        not (line.strip().isdecimal() or names_in(line, None)) for line in rest
    ):
        raise ValueError("no line has the three numbers of a point")
    width = len(header or "xyz")
    return Layout(None, len(lines), header, width, list(range(width)))


def with_header(
    layout: Layout, lines: Sequence[str], at: int, header: list[str], size: int
) -> Layout:
    """Below a header, all but a count and a row of units are points, even damaged ones."""
    if not layout.width <= len(header) <= size:
        message = f"its header names {len(header)} columns, but its rows have {layout.width}."
        if layout.separator == "," and layout.width > len(header):
            message += " Are its commas both decimal marks and separators?"
        raise ValueError(message)

    def is_point(line: str) -> bool:
        row = filled(split(line, layout.separator))
        return (
            not layout.is_comment(line) and len(row) > 1 and any(re.match(r"\W*\d", f) for f in row)
        )

    start = next((n for n in range(at + 1, layout.start) if is_point(lines[n])), layout.start)
    # A first column without a name numbers the rows.
    axes = [place for places in places_of_axes(header) for place in places]
    used = {*axes, *(i for i in layout.used if i < len(header) and (header[i] or i > 0))}
    return Layout(layout.separator, start, header, len(header), sorted(used))


def check_line_above(line: str, layout: Layout) -> None:
    """As many words as columns are a header, which names no axes, unless they are a sentence."""
    words = filled(split(without_mark(line), layout.separator))
    if len(words) != layout.width or all(NO_NAME.fullmatch(word) for word in words if word):
        return
    is_sentence = layout.separator is None and bool(OF_SENTENCES & set(map(str.lower, words)))
    is_remark = is_marked(line) and (
        numbers_in(words) > 0 or (layout.separator is None and layout.width == 3)
    )
    if not is_sentence and not is_remark:
        unclear(f"no column could be x, among the names in its header: {', '.join(words)[:300]}")


def without_header(
    layout: Layout, lines: Sequence[str], usual: list[list[str]], columns: Columns
) -> Layout:
    """A damaged point above the first whole one counts too, so that it is reported."""
    separator = layout.separator
    while layout.start > 0 and not is_marked(line := lines[layout.start - 1]):
        row = filled(split(line, separator))
        numbers = numbers_in(row)
        if not (numbers >= 2 and (len(row) == layout.width or 2 * numbers > len(row))):
            break
        if len(row) != layout.width and not is_number(row[0]):
            break
        layout.start -= 1

    first = filled(split(lines[layout.start], separator))
    counting = [str(number) for number in range(len(first))]
    above = split(lines[layout.start - 1], separator) if layout.start > 0 else []
    # pandas and R write row numbers under an empty name.
    is_pandas = first == ["", *counting[:-1]] and all(row[0].isdecimal() for row in usual if row[0])
    if is_pandas or (
        above[:1] == [""] and len(above) == layout.width and not isinstance(columns, Sequence)
    ):
        layout.start += is_pandas
        layout.used = [place for place in layout.used if place > 0 or isinstance(columns, Sequence)]
    if columns is not None:
        return layout

    if any(re.match(r"\s*ncols\b", line, re.IGNORECASE) for line in lines[: layout.start]):
        raise ValueError("it is an ESRI grid of heights, and not a list of points")
    if first == counting and len(usual) > 1:
        unclear(f"its first line, {' '.join(first)[:40]}, could be a point or the columns' numbers")
    if layout.start > 0 and not is_pandas:
        check_line_above(lines[layout.start - 1], layout)
    ids = [row[layout.used[0]] for row in usual[:100]] if len(layout.used) > 3 else []
    if (
        len(ids) > 2
        and all(map(str.isdecimal, ids))
        and not usual[0][layout.used[1]].lstrip("-").isdecimal()
    ):
        steps = {int(b) - int(a) for a, b in pairwise(ids)}
        if steps == {1}:
            unclear("its first column counts up, so it could be x or the points' numbers")
    return layout


def find_layout(lines: Sequence[str], later: Sequence[str], columns: Columns) -> Layout:
    """From a file's first lines that are not blank, and some from all over the rest."""
    sample = [line for line in [*lines, *later] if not is_marked(line)]
    separator = choose_separator(sample or lines)
    points = [row for line in sample if numbers_in(row := split(line, separator)) >= 3]
    if not points:
        # Every line may start with a label such as #1.
        marked = [
            row
            for line in lines
            if numbers_in((row := split(line, choose_separator(lines)))[1:]) >= 3
        ]
        if len(marked) > 1:
            raise ValueError("all of its points are on lines that start as comments do")
        return empty_layout(lines)

    # Titles may hold numbers too, so the usual row decides, and of equals the last.
    size = Counter(map(len, reversed(points))).most_common(1)[0][0]
    usual = [row for row in points if len(row) == size]
    given = [
        [field for field in column if not is_missing(field)] for column in zip(*usual, strict=True)
    ]
    numeric = [i for i, fields in enumerate(given) if 2 * numbers_in(fields) >= len(fields)]
    layout = Layout(separator, 0, None, max(len(filled(row)) for row in usual), numeric)

    def is_point(line: str) -> bool:
        row = split(line, separator)
        return (
            layout.fits(row)
            and not layout.is_comment(line)
            and any(row[i] for i in numeric if i < len(row))
        )

    layout.start = next((n for n, line in enumerate(lines) if is_point(line)), len(lines) - 1)
    if not isinstance(columns, Sequence):
        for at in reversed(range(layout.start)):
            if header := names_in(lines[at], separator, size):
                layout.used = [i for i in numeric if given[i] or (i < len(header) and header[i])]
                return with_header(layout, lines, at, header, size)
    # A number in a form that is not understood must not pass for text, or the next column is x.
    spoiled = [
        i for i, fields in enumerate(given) if any(MEASURE.fullmatch(field) for field in fields)
    ]
    layout.used = sorted({*(i for i in numeric if given[i]), *spoiled})
    layout.empty = [i for i in numeric if not given[i] and i < layout.width]
    return without_header(layout, lines, usual, columns)
