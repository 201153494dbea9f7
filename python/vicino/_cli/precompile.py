"""Run a program, and compile the kernels that its calls need into a bundle. Needs no GPU."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from vicino import _core
from vicino._conv import arch_number
from vicino._files import check_output, replacing
from vicino._progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", required=True, help="of the GPU to deploy on, such as sm_87")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="BUNDLE")
    parser.add_argument("program", nargs="+", help="after --, the command that runs your program")


def run(options: argparse.Namespace) -> None:
    arch = arch_number(options.arch)
    check_output(options.output, [], [Path(word) for word in options.program if len(word) < 255])
    _core.make_bundle([], arch, print)  # refuses an unknown architecture before the program runs
    with tempfile.TemporaryDirectory() as folder:
        (notes := Path(folder, str(arch))).mkdir()
        environment = os.environ | {"VICINO_RECORD": str(notes)}
        if status := subprocess.call(options.program, env=environment):
            raise RuntimeError(f"the program ended with status {status}, so no bundle was written")
        sources = [path.read_bytes().decode() for path in notes.iterdir()]
    if not sources:
        raise ValueError(
            "the program called no operator of Vicino's, so there is nothing to compile"
        )
    with Progress("Compiling") as progress:
        bundle = _core.make_bundle(sources, arch, progress.show)
    with replacing(options.output) as file:
        file.write(bundle)
    print(f"Wrote {options.output}: {len(sources)} kernels for {options.arch}")
    print(f"To use it, set VICINO_BUNDLE={options.output.resolve()}")
