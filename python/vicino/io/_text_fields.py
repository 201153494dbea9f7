"""The fields of a line of text, and what kind of thing each is."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

SEPARATORS = [";", "\t", "|", ",", None]  # None is any white space
COMMENT = ("#", "//", "%", "!")
NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+|\d{1,3}(?:[.,]\d{3})+(?:[.,]\d*)?)(?:e[-+]?\d+)?|nan|inf|infinity)",
    re.IGNORECASE | re.ASCII,
)
# A spreadsheet's errors, such as #N/A, #DIV/0! and #WERT!, are gaps too.
MISSING = re.compile(r"|na|n/a|null|none|#n/a|#nv|#[^\W\d][\w/]*[!?]", re.IGNORECASE)


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return [field.strip() for field in line.split(separator)]
    text = line if separator else " ".join(line.split())
    reader = csv.reader([text], delimiter=separator or " ", skipinitialspace=True)
    return [field.strip() for field in next(reader)]


def is_number(field: str) -> bool:
    return len(field) < 400 and NUMBER.fullmatch(field) is not None


def is_missing(field: str) -> bool:
    return MISSING.fullmatch(field) is not None


def numbers_in(fields: Sequence[str]) -> int:
    return sum(map(is_number, fields))


def filled(fields: list[str]) -> list[str]:
    """Without the empty fields that spreadsheets add at the end."""
    end = len(fields)
    while end and not fields[end - 1]:
        end -= 1
    return fields[:end]


def is_marked(line: str) -> bool:
    """As a comment."""
    line = line.lstrip()
    return line.startswith(COMMENT) and not is_missing(re.split(r"[\s,;|]", line, maxsplit=1)[0])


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
