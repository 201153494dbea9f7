"""Finds a text file's header and its columns of numbers. What is unclear gets a message."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, pairwise
from typing import NoReturn

from vicino.io._names import Columns, places_of_axes, plain
from vicino.io._text_fields import DELIMITERS, GAP, NUMBER, filled, is_marked, numbers_in, split

NO_NAME = re.compile(r"(?i)|(?:v|c|f|var|col|column|field)[ _]?\d+")
NUMERIC_START, FRACTION = re.compile(r"\W*\d"), re.compile(r"\d[.,]\d")
MEASURE = re.compile(r"[-+(]?\d[\d\s']*[.,]\d+\D*(?:[-+]\d+)?")  # such as 1.5m or (2.5)
LATITUDE, LONGITUDE = {"lat", "latitude"}, {"lon", "long", "lng", "longitude"}
OF_SENTENCES = {"of", "the", "in", "by", "from", "for", "with", "and"}


@dataclass
class Layout:
    delimiter: str
    width: int  # the fields of a row, less empty ones at its end
    used: list[int]  # the fields that hold numbers
    start: int = 0  # the first line of points, among the lines that are not blank
    header: Sequence[str] = ()
    empty: Sequence[int] = ()  # the fields that are left out because they seem to hold nothing

    def has_width(self, row: list[str]) -> bool:
        """Where rows end in a note, one may lack it, or have delimiters inside it."""
        end = max(self.used, default=-1) + 1
        has_note = end < min(self.width, len(row)) and not NUMERIC_START.match(row[end])
        return end <= len(row) and (has_note or len(filled(row)) <= self.width)

    def fits(self, line: str) -> bool:
        row = split(line, self.delimiter)
        fields = [row[place] for place in self.used] if self.has_width(row) else []
        return any(fields) and all(NUMBER.fullmatch(f) or GAP.fullmatch(f) for f in fields)

    def is_comment(self, line: str) -> bool:
        """A label in the first column may start as a comment does."""
        return is_marked(line) and (0 in self.used or not self.fits(line))


def unclear(cause: str) -> NoReturn:
    raise ValueError(f"{cause}. Give columns, such as x,y,z,intensity, to say what they are")


def words_of(line: str, delimiter: str) -> list[str]:
    """Of a line that may be a header, without its comment mark. A unit stays with its name."""
    line = re.sub(r"(?i)^\s*(?:#|//|%|!)+ *(?:(?:columns|fields)\b:? *)?", "", line)
    line = re.sub(r"(?<=\S)\s+(?=[(\[])", "", line) if delimiter == " " else line
    return filled(split(line, delimiter))


def names_in(line: str, delimiter: str, width: int = 0) -> list[str]:
    """The line's words, if it names x and y. It may be a comment with another delimiter."""
    for mark in [delimiter, *DELIMITERS]:
        x, y, z = places_of_axes(names := words_of(line, mark))
        # A sentence that only mentions the axes has them apart, and has too many words.
        together = bool(x and y and z) and max(*x, *y, *z) - min(*x, *y, *z) == 2
        if x and y and (mark != " " or together or len(names) <= width):
            return names
        if len(names) <= width and (bare := set(map(plain, names))) & LATITUDE and bare & LONGITUDE:
            unclear("it has latitudes and longitudes, which are not lengths and need projecting")
    return []


def without_points(lines: list[str], delimiter: str) -> Layout:
    """Such a file has at most a header or a count, beside comments."""
    rest = list(filterfalse(is_marked, lines))
    if len(rest) > 1 or any(not (line.strip().isdecimal() or names_in(line, " ")) for line in rest):
        raise ValueError("no line has the three numbers of a point. Check delimiter and encoding")
    if sum(numbers_in(split(line, delimiter)[1:]) >= 3 for line in lines) > 1:
        raise ValueError("all of its points are on lines that start as comments do")
    header = next(filter(None, (names_in(line, " ") for line in reversed(lines))), [*"xyz"])
    return Layout(" ", len(header), list(range(len(header))), len(lines), header)


def check_without_header(layout: Layout, lines: list[str], rows: list[list[str]]) -> None:
    """Refuses a file whose first three numbers may not be x, y and z."""
    if any(re.match(r"(?i)\s*ncols\b", line) for line in lines[: layout.start]):
        raise ValueError("it is an ESRI grid of heights, and not a list of points")
    first = words_of(lines[layout.start], layout.delimiter)
    if first == list(map(str, range(len(first)))) and len(rows) > 1:
        unclear(f"its first line, {' '.join(first)[:40]}, could be a point or the columns' numbers")
    # As many words as columns are a header, unless they are a sentence or a remark.
    above, spaced = ["", *lines][layout.start], layout.delimiter == " "
    if len(words := words_of(above, layout.delimiter)) == layout.width and not (
        all(map(NO_NAME.fullmatch, words))
        or (spaced and OF_SENTENCES & set(map(str.lower, words)))
        or (is_marked(above) and (numbers_in(words) or (spaced and layout.width == 3)))
    ):
        unclear(f"no column could be x, among the names in its header: {', '.join(words)[:300]}")
    # A total station numbers its points, with gaps, before three coordinates with fractions.
    ids, *rest = ([row[place] for row in rows[:100]] for place in layout.used[:4] or [0])
    if len(rest) == 3 and all(map(str.isdecimal, ids)) and len(set(ids)) > max(2, 0.9 * len(ids)):
        counts_up = all(int(b) - int(a) == 1 for a, b in pairwise(ids))
        if all(any(map(FRACTION.search, column)) for column in rest[: 1 if counts_up else 3]):
            unclear("its first column could be x or the points' numbers")


def find_layout(lines: list[str], later: list[str], delimiter: str, columns: Columns) -> Layout:
    """From a file's first lines that are not blank, and some from all over the rest."""
    sample = (split(line, delimiter) for line in filterfalse(is_marked, lines + later))
    if not (points := [row for row in sample if numbers_in(row) >= 3]):
        return without_points(lines, delimiter)
    # Titles may hold numbers too, so the most common length decides, and of equals the last.
    size = Counter(map(len, reversed(points))).most_common(1)[0][0]
    rows = [row for row in points if len(row) == size]
    values = [list(filterfalse(GAP.fullmatch, column)) for column in zip(*rows, strict=True)]
    numeric = [i for i, column in enumerate(values) if 2 * numbers_in(column) >= len(column)]
    width = max(len(filled(row)) for row in rows)
    layout = Layout(delimiter, width, [i for i in numeric if i < width])

    def is_point(n: int) -> bool:
        """A title such as "Scan 2024 05 17" could pass for a label and three numbers."""
        row = split(lines[n], delimiter)
        may_be_title = not NUMERIC_START.match(lines[n]) and not FRACTION.search(lines[n])
        if may_be_title and (len(row) < width or names_in([*lines, ""][n + 1], delimiter)):
            return False
        return layout.fits(lines[n]) and not layout.is_comment(lines[n])

    layout.start = next(filter(is_point, range(len(lines))), len(lines) - 1)
    for at in () if isinstance(columns, Sequence) else reversed(range(layout.start)):
        if not (header := names_in(lines[at], delimiter, size)):
            continue
        notes = any(len(row) > size and not NUMERIC_START.match(row[size]) for row in points)
        if not max(layout.used, default=0) < len(header) <= size + notes:
            hint = " Are its commas both decimal marks and separators?" * (delimiter == ",")
            raise ValueError(f"its header has {len(header)} names, for {width} columns.{hint}")
        # Below a header, all but a count and a row of units are points, even damaged ones.
        for n in reversed(range(at + 1, layout.start)):
            row = filled(split(lines[n], delimiter))
            if len(row) > 1 and not any(map(NUMERIC_START.match, row)):
                for i in chain(*places_of_axes(header[: len(row)])):
                    header[i] += f" [{row[i].strip('[]()')}]"
            elif len(row) > 1 and not layout.is_comment(lines[n]):
                layout.start = n
        # A first column without a name numbers the rows.
        named = (i for i in numeric if any(header[i : i + 1]) or (i > 0 and values[i]))
        used = sorted({*chain(*places_of_axes(header)), *named})
        return Layout(delimiter, len(header), used, layout.start, header)

    # A number in a form that is not understood must not pass for text, or the next column is x.
    spoiled = [i for i, column in enumerate(values) if any(map(MEASURE.fullmatch, column))]
    layout.used = sorted({*(i for i in numeric if values[i]), *spoiled})
    layout.empty = [i for i in numeric if not values[i] and i < width]
    # A damaged point above the first whole one counts too, so that it is reported.
    while not is_marked(line := ["#", *lines][layout.start]):
        numbers = numbers_in(row := filled(split(line, delimiter)))
        if numbers < 2 or not (len(row) == width or 2 * numbers * numbers_in(row[:1]) > len(row)):
            break
        layout.start -= 1
    # pandas and R write row numbers under an empty name. pandas may number the columns too.
    is_pandas = words_of(lines[layout.start], delimiter) == ["", *map(str, range(width - 1))]
    layout.start += is_pandas
    above = split(["", *lines][layout.start], delimiter)
    if above[:1] == [""] and len(above) == width and not isinstance(columns, Sequence):
        layout.used = [place for place in layout.used if place > 0]
    if columns is None and not is_pandas:
        check_without_header(layout, lines, rows)
    return layout
