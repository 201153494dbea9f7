"""A run's scratch folder, and its record of the outputs that are finished."""

import fcntl
import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vicino._files import replacing

FORMAT = "vicino survey 1"
RECORD = ".vicino-survey"


def digest(described: Any) -> str:
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]


def stamp(path: Path) -> list[int]:
    found = path.stat()
    return [found.st_size, found.st_mtime_ns]


@contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    """Makes it, and removes it again if it stays empty."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def scratch_folder(home: Path) -> Iterator[Path]:
    """A new folder in `home`, which this run alone may use. A killed run's leftovers go first."""
    home.mkdir(exist_ok=True)
    with (home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is writing the same output in {home.parent}") from None
        own = home / secrets.token_hex(8)
        try:
            for old in filter(Path.is_dir, list(home.iterdir())):
                shutil.rmtree(old, ignore_errors=True)
            own.mkdir()
            yield own
        finally:
            # Renamed, it gets no new files from tasks that are still running.
            with suppress(OSError):
                own.rename(home / "ended")
            shutil.rmtree(home, ignore_errors=True)


class Record:
    """Lines of JSON: the format and the job, then each finished output's name, points and stamp.

    A line is added before its output appears. So an output counts only if it has that stamp, and
    a record of another job or format counts for nothing.
    """

    def __init__(self, folder: Path, job: str) -> None:
        self.path = folder / RECORD
        self.head = {"format": FORMAT, "job": job}
        self.finished: dict[str, int] = {}
        self.is_own = False
        with suppress(FileNotFoundError, ValueError, TypeError), self.path.open("rb") as file:
            if json.loads(file.readline()) == self.head:
                for name, count, stamped in map(json.loads, file):
                    if (folder / name).is_file() and stamp(folder / name) == stamped:
                        self.finished[name] = count

    def add(self, name: str, count: int, draft: Path) -> None:
        if not self.is_own:
            # Written anew, since a kill may have torn its last line.
            kept = [[n, c, stamp(self.path.parent / n)] for n, c in self.finished.items()]
            with replacing(new := draft.with_suffix(".record")) as file:
                file.write("".join(json.dumps(line) + "\n" for line in [self.head, *kept]).encode())
            new.replace(self.path)
            self.is_own = True
        with self.path.open("a") as lines:
            lines.write(json.dumps([name, count, stamp(draft)]) + "\n")
