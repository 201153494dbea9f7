"""The `vicino` command."""

import argparse
import errno
import importlib
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vicino import __version__
from vicino._cli import run

COMMANDS = [
    "pool",
    "normals",
    "thin",
    "run",
    "check",
    "demo",
    "info",
    "tune",
    "source",
    "precompile",
    "inspect",
]


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """So that unfinished files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 for a failure and 2 for wrong input."""
    parser = argparse.ArgumentParser(
        prog="vicino", description="Exact, fast neighbourhood kernels for 3D perception."
    )
    parser.add_argument("--version", action="version", version=f"vicino {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[:1] == ["run"]:
        words[1:], program = run.split(words[1:])
        parser.set_defaults(program=program)
    if arguments is None and words[:1] in (["pool"], ["normals"], ["thin"]):
        # Idle threads would spin while a file is decompressed. Both are read as libraries load.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Only the one that is needed, since `run` must start at once.
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:
        command = importlib.import_module(f"{__name__}.{name}")
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        # Otherwise argparse takes a viewpoint such as -5,0,1 for an option.
        subparser._negative_number_matcher = re.compile(r"-\.?\d")
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(words)
    try:
        with unwinding_on_sigterm():
            return options.run(options) or 0
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError) as error:
        is_memory = isinstance(error, MemoryError) and "memory" not in str(error)
        print(
            f"vicino {options.command}: {'memory ran out' if is_memory else error}", file=sys.stderr
        )
        is_full = isinstance(error, OSError) and error.errno in {
            errno.ENOSPC,
            errno.EDQUOT,
            errno.ENOMEM,
        }
        return 1 if is_full or isinstance(error, RuntimeError | MemoryError | ImportError) else 2
    except KeyboardInterrupt:
        return 130
