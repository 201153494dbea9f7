"""The errors that all readers raise for a damaged file or a missing library."""

import csv
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'this format needs {error.name}. Run `pip install "vicino[io]"`.'
        ) from error


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Readers meet a damaged file with all kinds of exceptions. A Rust panic is no Exception."""
    try:
        yield
    except (ImportError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"it is not a whole {what} file ({error})") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    except MemoryError as error:
        raise MemoryError(f"memory ran out while {path} was being read") from error


def check_count(claimed: int, held: int) -> None:
    if held < claimed:
        raise ValueError(
            f"it is cut short: its header claims {claimed:,} points, but it holds {max(held, 0):,}"
        )


def check_rest(rest: bytes | memoryview) -> None:
    """Writers may pad a file, but anything else after its data shows a wrong header."""
    if bytes(rest).strip(b"\0 \t\r\n\x1a"):
        raise ValueError(
            "it holds more than its header describes, so a count or a type there is wrong"
        )


def check_orientation(rows: int, count: int) -> None:
    if rows >= 3 and count > max(16, 4 * rows):
        raise ValueError(
            f"it has {rows} rows of {count} numbers, which could be {rows} points or {count}. "
            "Transpose it, or give columns"
        )
