"""XYZ, PTS and CSV text, as people save it.

A sample of the lines gives the layout. Lines that hold more than numbers and delimiters are then
rewritten as plain numbers, or emptied, and `np.loadtxt` parses them all.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, filterfalse, islice
from pathlib import Path

import charset_normalizer
import numpy as np

from vicino.io._checks import check_count, check_orientation
from vicino.io._names import Columns, names_for, numbered
from vicino.io._numbers import parse
from vicino.io._scan import Scan, scan_of
from vicino.io._text_fields import NUMBER, Notation, choose_delimiter, is_marked, numbers_in, split
from vicino.io._text_layout import Layout, find_layout

SAMPLE = 1000  # lines from the start, and as many from the rest
BLOCK = 1 << 17  # characters that stay in the cache
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits
BLANK = " \t,;|\"'\x1a"
COLOURS = ["red", "green", "blue"]
PTS_NAMES = {4: ["intensity"], 6: COLOURS, 7: ["intensity", *COLOURS]}
PTS_COUNT = re.compile(rf"(?m)^[{BLANK}]*(\d+)[{BLANK}]*$")
NEXT_LINE = re.compile(r"\n(.*)")
QUOTED = re.compile(r'"(?<![^\s,;|]")[^"]*(?:""[^"]*)*"')


def unbroken(quoted: re.Match[str]) -> str:
    """A line break in a quoted field becomes a carriage return, unless a point follows it."""
    _, *rest = quoted[0].split("\n")
    is_stray = any(numbers_in(split(line, choose_delimiter([line]))) >= 3 for line in rest)
    return quoted[0] if is_stray else quoted[0].replace("\n", "\r")


def odd_lines(block: str, layout: Layout, decimals: str) -> list[int]:
    """The numbers of the lines that have an empty field, or more than numbers and delimiters."""
    # Two bytes in a row weigh 2 or more if one is foreign, or if both end a field.
    weights, spaced = bytearray([2] * 256), layout.delimiter == " "
    for byte in f"0123456789+-eE{decimals}".encode() + b" \t" * spaced:
        weights[byte] = 0
    weights[ord("\n")], weights[ord(layout.delimiter)] = 1, not spaced
    data = f"\n{block}\n".encode()
    each = np.frombuffer(data.translate(weights), np.uint8)
    odd = np.flatnonzero(each[1:] + each[:-1] > 1)
    starts = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) if len(odd) else odd
    return list(np.unique(np.searchsorted(starts, odd, "right")) - 1)


def rewritten(line: str, layout: Layout, notation: Notation) -> str:
    row = split(line, layout.delimiter)
    if not layout.has_width(row):
        hint = " It is cut short" * (len(row) < layout.width)
        raise ValueError(f"has {len(row)} fields, where the others have {layout.width}.{hint}")
    if lost := [row[place] for place in layout.empty if NUMBER.fullmatch(row[place])]:
        raise ValueError(f"has {lost[0]} in a column that has no name or other value")
    return layout.delimiter.join([notation.standard(row[place]) for place in layout.used])


def plain_blocks(
    text: str, start: int, layout: Layout, notation: Notation, check_all: bool
) -> Iterator[list[str]]:
    """The lines from that character on, as `np.loadtxt` takes them."""
    above = set(text[:start].split("\n"))  # files that were joined repeat their headers
    decimals = notation.decimals.replace(layout.delimiter, "")
    while start < len(text):
        end = text.find("\n", start + BLOCK)
        block = text[start : end if end >= 0 else None]
        lines = block.split("\n")
        plain = block.replace(",", ".").split("\n") if "," in decimals else lines.copy()
        for n in range(len(lines)) if check_all else odd_lines(block, layout, decimals):
            skipped = not lines[n].strip(BLANK) or lines[n] in above or layout.is_comment(lines[n])
            try:
                plain[n] = "" if skipped else rewritten(lines[n], layout, notation)
            except ValueError as error:
                before = text[:start] + "".join(lines[:n])
                number = before.count("\n") + before.count("\r") + n + 1
                raise ValueError(f"line {number} {error}") from None
        yield plain
        start += len(block) + 1


def read(
    path: Path, columns: Columns, delimiter: str | None, decimal: str | None, encoding: str | None
) -> Scan:
    encodings = [encoding] if encoding else ENCODINGS
    fits = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=10)
    decoded = min(fits, key=lambda fit: encoding or ENCODINGS.index(fit.encoding), default=None)
    if decoded is None or "\0" in (text := str(decoded)):
        raise ValueError(f"it is not text in {' or '.join(encodings)}. Give its encoding")
    text = text.replace("\ufeff", "").replace("\N{MINUS SIGN}", "-")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    text = QUOTED.sub(unbroken, text) if '"' in text else text
    # A PTS file gives the number of points before each scan.
    is_pts = path.suffix.lower() == ".pts"
    claimed = sum(map(int, PTS_COUNT.findall(text))) if is_pts else 0
    text = PTS_COUNT.sub("", text) if is_pts else text

    first = list(islice((line for line in re.finditer(".+", text) if line[0].strip(BLANK)), SAMPLE))
    places = range(first[-1].end() if first else 0, len(text), len(text) // SAMPLE + 1)
    spread = {line.start(): line[1] for at in places if (line := NEXT_LINE.search(text, at))}
    head, later = [line[0] for line in first], list(spread.values())
    sample = list(filterfalse(is_marked, head + later)) or head
    delimiter = delimiter or choose_delimiter(sample[:: len(sample) // 100 + 1])
    layout = find_layout(head, later, delimiter, columns)
    rows = [split(line, delimiter) for line in head[layout.start :] + later]
    fields = (row[place] for row in rows if layout.has_width(row) for place in layout.used)
    notation = Notation(list(filter(NUMBER.fullmatch, fields)), decimal)

    def lines(check_all: bool = len(layout.used) < layout.width) -> Iterator[str]:
        start = first[layout.start].start() if layout.start < len(first) else len(text)
        return chain.from_iterable(plain_blocks(text, start, layout, notation, check_all))

    try:
        values = parse(lines, len(layout.used), layout.delimiter.strip(" ") or None)
    except ValueError:
        deque(lines(check_all=True), 0)  # raises a message that names the line
        raise
    check_count(claimed, len(values[0]))
    if not layout.header and columns is None:
        check_orientation(len(values[0]), layout.width)

    names = numbered(len(values), PTS_NAMES.get(len(values), []) if is_pts else [])
    if header := names_for(layout.width, columns, list(layout.header)):
        names = [header[place] or f"column{place + 1}" for place in layout.used]
    labels = sorted(set(range(layout.width)) - {*layout.used, *layout.empty})
    unread = (f"the column {(header and header[place]) or place + 1}" for place in labels)
    return scan_of(zip(names, values, strict=True), unread)
