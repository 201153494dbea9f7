"""Run a Python program, whose imports of other point libraries get Vicino."""

import argparse
import os
import sys

from vicino.compat._finder import PACKAGES, pass_on

OPTIONS = {"--verbose", "-h", "--help"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "vicino run [--verbose] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument("--verbose", action="store_true", help="list the replaced packages")


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our own options, and Python's command line, which argparse must not touch."""
    end = next((n for n, word in enumerate(words) if word not in OPTIONS), len(words))
    return words[:end], words[end + (words[end : end + 1] == ["--"]) :]


def run(options: argparse.Namespace) -> None:
    if not options.program:
        raise ValueError("give a script, or -m and a module")
    if options.verbose:
        print(f"Vicino replaces {', '.join(PACKAGES)}", file=sys.stderr, flush=True)
    pass_on(PACKAGES)
    os.execv(sys.executable, [sys.executable, *options.program])
