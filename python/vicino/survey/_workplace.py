"""A run's scratch folder, and its record of the outputs that are finished."""

import fcntl
import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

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


def try_to_lock(file: IO[str], folder: Path) -> bool:
    """False on a file system without locks, as some Lustre, NFS and FUSE mounts are."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"another run is writing the same output in {folder}") from None
    except OSError:
        return False
    return True


@contextmanager
def scratch_folder(home: Path, notes: list[str]) -> Iterator[Path]:
    """A new folder in `home`, which this run alone may use. A killed run's leftovers go first."""
    home.mkdir(exist_ok=True)
    with (home / "lock").open("w") as lock:
        is_alone = try_to_lock(lock, home.parent)
        scratch = home / secrets.token_hex(8)
        ended = scratch.with_suffix(".ended")
        try:
            for old in filter(Path.is_dir, list(home.iterdir())):
                if is_alone:
                    shutil.rmtree(old, ignore_errors=True)
                else:
                    notes.append(f"{old} is another run's scratch. Remove it if that run is over.")
            scratch.mkdir()
            yield scratch
        finally:
            # Renamed, it gets no new files from tasks that are still running.
            with suppress(OSError):
                scratch.rename(ended)
            shutil.rmtree(ended, ignore_errors=True)
            if is_alone or not any(map(Path.is_dir, home.glob("*"))):
                shutil.rmtree(home, ignore_errors=True)


class Record:
    """Lines of JSON: the format and the job, then each finished output's name, points and stamp.

    A line is added before its output appears, so an output counts only if it has that stamp. The
    job is a digest of the work, a space, and the maker: the version of Vicino, or a random word for
    a user's function. The same work by another maker is done again, and may replace these outputs.
    So may any work if the job is a single digest, as in Vicino 0.1. Only `names` are looked at.
    """

    def __init__(self, folder: Path, names: set[str], work: str, maker: str) -> None:
        self.path = folder / RECORD
        self.head = {"format": FORMAT, "job": f"{work} {maker}"}
        self.replaceable: dict[str, int] = {}
        self.is_current = False  # whether those outputs are this job's, and so finished
        self.is_rewritten = False
        damage = FileNotFoundError, ValueError, TypeError, LookupError
        with suppress(*damage), self.path.open("rb") as file:
            head = json.loads(file.readline())
            self.is_current = head == self.head
            old_work, space, _ = str(head["job"]).partition(" ")
            if head["format"] == FORMAT and (old_work == work or not space):
                for name, count, stamped in map(json.loads, file):
                    path = folder / name
                    if name in names and path.is_file() and stamp(path) == stamped:
                        self.replaceable[name] = count

    @property
    def finished(self) -> dict[str, int]:
        return self.replaceable if self.is_current else {}

    def add(self, name: str, count: int, draft: Path) -> None:
        if not self.is_rewritten:
            # Written anew, since a kill may have torn its last line.
            kept = [[n, c, stamp(self.path.parent / n)] for n, c in self.finished.items()]
            with replacing(new := draft.with_suffix(".record")) as file:
                file.write("".join(json.dumps(line) + "\n" for line in [self.head, *kept]).encode())
            new.replace(self.path)
            self.is_rewritten = True
        with self.path.open("a") as lines:
            lines.write(json.dumps([name, count, stamp(draft)]) + "\n")
