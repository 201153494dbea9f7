"""Adds up gcov's counts for kernels/, over all kernels that the test driver compiled.

Usage: line_coverage.py FOLDER, which was VICINO_DRIVER_COVERAGE. `make kernel-coverage` calls it.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
LEAST_SHARE = 0.8
HOPPER = [
    "*/hopper*",
    "conv/element_epilogue.cuh",
    "conv/gathered_patches.cuh",
    "conv/split_epilogue.cuh",
    "ptx/cluster.cuh",
    "ptx/tma.cuh",
    "ptx/wgmma.cuh",
    "tile/ring.cuh",
    "tile/tma_loader.cuh",
]


def read_counts(folder):
    """For each file, whether any instance of each line of code ran."""
    files = defaultdict(lambda: defaultdict(bool))
    for notes in folder.glob("*/*.gcno"):
        command = ["gcov", "--json-format", "--stdout", notes.name]
        report = subprocess.run(command, cwd=notes.parent, capture_output=True, check=True).stdout
        for file in json.loads(report)["files"]:
            for line in file["lines"]:
                files[file["file"]][line["line_number"]] |= line["count"] > 0
    return files


def main(folder):
    files = read_counts(folder)
    executed = total = 0
    for path in sorted(ROOT.glob("kernels/**/*.*")):
        if any(map(path.match, HOPPER)):
            continue
        name = str(path.relative_to(ROOT))
        lines = files[name]
        missed = [number for number in sorted(lines) if not lines[number]]
        executed += len(lines) - len(missed)
        total += len(lines)
        if missed:
            print(f"{name}: not executed:", *missed)
        elif not lines:
            print(f"{name}: no kernel has code from it")
    print(f"{executed} of {total} lines executed: {executed / total:.1%}")
    return executed >= LEAST_SHARE * total


if __name__ == "__main__":
    sys.exit(0 if main(Path(sys.argv[1])) else 1)
