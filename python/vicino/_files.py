"""Writing results so that a failure leaves no partial file."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_output(path: Path, suffixes: Sequence[str], inputs: list[Path]) -> None:
    """Refuse a wrong destination before any work is done."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} must name a file in a folder that exists")
    check_replaceable([path], inputs)


def check_replaceable(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    sources = {
        (found.st_dev, found.st_ino) for found in map(Path.stat, filter(Path.exists, inputs))
    }
    for path in filter(Path.exists, outputs):
        found = path.stat()
        if (found.st_dev, found.st_ino) in sources:
            raise ValueError(f"{path} is also an input; choose another name for the output")
        if not path.is_file():
            raise ValueError(f"{path} is not a file, so no output can replace it")
        # Renaming over a file needs no permission of its own.
        if not found.st_mode & 0o222 or not os.access(path, os.W_OK):
            raise ValueError(f"{path} is read-only; allow writing, or choose another name")


def check_new(outputs: Iterable[Path]) -> None:
    for path in filter(Path.exists, outputs):
        raise FileExistsError(
            f"{path} exists. Choose another output, or replace it with --overwrite "
            "(overwrite=True in Python)"
        )


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only if the block succeeds."""
    path = path.resolve()
    draft = path.with_name(f".vicino-{secrets.token_hex(8)}")
    try:
        with draft.open("x+b") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
