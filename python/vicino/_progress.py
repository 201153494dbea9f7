"""Progress on standard error, for work that takes more than a moment."""

import sys
import threading
import time
from collections.abc import Callable


class Progress:
    """A thread reports, so that one long call is covered too."""

    PAUSE = 1.0  # seconds

    def __init__(self, label: str) -> None:
        self.label = label
        self.share = ""
        self.bar = ""
        self.finished = threading.Event()
        self.thread = threading.Thread(target=self.report)

    def show(self, done: float, total: int, stage: str = "") -> None:
        self.share = f"{stage}{done / total:.0%}, "
        self.bar = f" [{'#' * int(30 * done / total):.<30}]"

    def counter(self, total: int) -> Callable[[int], None]:
        """A function that adds so many items to those that are done."""
        done = 0

        def advance(items: int) -> None:
            nonlocal done
            self.show(done := done + items, total)

        return advance

    def report(self) -> None:
        start, shown, terminal = time.monotonic(), False, sys.stderr.isatty()
        while not self.finished.wait(self.PAUSE * (5 if shown and not terminal else 1)):
            line = f"{self.label}: {self.share}{time.monotonic() - start:.0f} s"
            print(
                line, end=f"{self.bar}\033[K\r" if terminal else "\n", file=sys.stderr, flush=True
            )
            shown = True
        if shown and terminal:
            print("\033[K", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "Progress":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finished.set()
        self.thread.join()
