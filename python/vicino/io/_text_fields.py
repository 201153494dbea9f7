"""Splits a line of text into fields, and tells numbers from gaps, words and comments."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

DELIMITERS = [";", "\t", "|", ",", " "]  # the last one is any run of white space
SPACERS = " '\u2019\u00a0\u2009\u202f"  # stand between thousands, whatever the decimal mark
PLAIN_NUMBER = r"[-+]?(?:(?:\d+(?:[{0}]\d*)?|[{0}]\d+)(?:e[-+]?\d+)?|nan|inf|infinity)"
GROUPED_NUMBER = r"[-+]?[1-9]\d?\d?(?:[{1}]\d\d\d)+(?:[{0}]\d*)?"  # {0}: decimal, {1}: thousands
NUMBER = re.compile(f"(?ai){PLAIN_NUMBER}|{GROUPED_NUMBER}".format(".,", ".," + SPACERS))
# A spreadsheet's errors, such as #N/A, #DIV/0! and #WERT!, are gaps too.
GAP = re.compile(r"(?i)|na|n/a|null|none|#n/a|#nv|#[^\W\d][\w/]*[!?]")
NO_BREAK_SPACER = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3}(?!\d))")


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == " " and re.search(r"\S[ \t]+\S", line):
        line = NO_BREAK_SPACER.sub("", line)
    if '"' not in line:
        return line.split() if delimiter == " " else list(map(str.strip, line.split(delimiter)))
    text = " ".join(line.split()) if delimiter == " " else line.replace("\r", " ")
    fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return list(map(str.strip, fields))


def numbers_in(fields: Sequence[str]) -> int:
    return len(list(filter(NUMBER.fullmatch, fields)))


def filled(fields: list[str]) -> list[str]:
    """Without the empty fields that spreadsheets add at the end."""
    end = len(fields)
    while end and not fields[end - 1]:
        end -= 1
    return fields[:end]


def is_marked(line: str) -> bool:
    """Whether the line starts as a comment does."""
    mark = re.match(r"\s*((?:#|//|%|!)[^\s,;|]*)", line)
    return mark is not None and not GAP.fullmatch(mark[1])


def choose_delimiter(lines: Sequence[str]) -> str:
    """The first that finds points on most lines, in even rows, with one number to a field."""

    def merit(delimiter: str) -> tuple[int, int, bool]:
        points = [row for line in lines if numbers_in(row := split(line, delimiter)) >= 3]
        # "1,5 200,5" is two numbers with decimal commas, rather than 1, 5200 and 5.
        joined = any(
            numbers_in(field.split()) > 1
            and not any(map(str.isalpha, field))
            and (delimiter == "," or not NUMBER.fullmatch(field))
            for row in points
            for field in row
        )
        return len(points), max(Counter(map(len, points)).values(), default=0), not joined

    return max(DELIMITERS, key=merit)


class Notation:
    """Which marks in a file's numbers are decimal marks, and which stand between thousands."""

    UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,234 can be either

    def __init__(self, sample: list[str], decimal: str | None) -> None:
        text = "\n".join(sample)
        if not decimal and (grouped := re.search(r"\d([.,])\d{3}[.,]\d", text)):
            decimal = ".,".replace(grouped[1], "")
        marks = [mark for mark in ".," if mark in text]
        if len(marks) == 2:
            clear = "".join(field for field in sample if not self.UNCLEAR.fullmatch(field))
            marks = [mark for mark in marks if mark in clear]
        self.decimals = decimal or "".join(marks) or "." * ("," not in text)
        thousands = SPACERS + (".,".replace(decimal, "") if decimal else "")
        self.grouped = re.compile(GROUPED_NUMBER.format(decimal or ".,", thousands))
        self.plain = re.compile("(?ai)" + PLAIN_NUMBER.format(decimal or ".,"))
        self.ungroup = str.maketrans("", "", thousands)

    def standard(self, field: str) -> str:
        """The field as NumPy parses it: with a decimal point, and "nan" for a gap."""
        if self.grouped.fullmatch(field):
            field = field.translate(self.ungroup)
        if not self.plain.fullmatch(field):
            if GAP.fullmatch(field):
                return "nan"
            raise ValueError(f"has {field[:40]!r} where a number should be")
        if (unclear := self.UNCLEAR.fullmatch(field)) and unclear[1] not in self.decimals:
            raise ValueError(f"has {field}, whose decimal mark is unclear. Give decimal, as . or ,")
        return field.replace(",", ".")
