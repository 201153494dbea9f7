"""Time the survey commands beside laspy, and PDAL where it is installed. Prints a Markdown table.

The survey is copies of one LAS or LAZ file, side by side, as one LAZ file. Each job is a process.
"""

import argparse
import importlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from table import print_row

COPY_WITH_LASPY = """
import sys, laspy
with laspy.open(sys.argv[1]) as source, laspy.open(sys.argv[2], "w", header=source.header) as out:
    for points in source.chunk_iterator(500_000):
        out.write_points(points)
"""

# A small process in between, since a child starts with its parent's peak memory.
TIMER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def write_copies(source: Path, copies: int, path: Path) -> int:
    laspy = importlib.import_module("laspy")
    cloud = laspy.read(source)
    x, y, columns = np.array(cloud.X), np.array(cloud.Y), int(np.ceil(copies**0.5))
    with laspy.open(path, "w", header=cloud.header) as out:
        for row, column in (divmod(copy, columns) for copy in range(copies)):
            cloud.X, cloud.Y = x + column * np.ptp(x), y + row * np.ptp(y)
            out.write_points(cloud.points)
    return copies * len(x)


def measure(command: Sequence[Any]) -> tuple[float, float, float]:
    start = time.perf_counter()
    timed = [sys.executable, "-S", "-c", TIMER, *map(str, command)]
    cpu, peak = map(float, subprocess.check_output(timed).split())
    return time.perf_counter() - start, cpu, peak / 1024


def rows_of(jobs: dict[str, list[Any]], runs: int) -> Iterator[dict[str, str]]:
    """Each job's run with the median wall time. Jobs take turns, since a machine's speed drifts."""
    turns = [{name: measure(command) for name, command in jobs.items()} for _ in range(runs)]
    for name in jobs:
        wall, cpu, peak = sorted(turn[name] for turn in turns)[runs // 2]
        yield {
            "Job": name,
            "Wall s": f"{wall:.1f}",
            "CPU s": f"{cpu:.1f}",
            "Peak MiB": f"{peak:,.0f}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--copies", type=int, default=45)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--dask", action="store_true", help="also pool on one and on two workers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        survey, out = Path(folder, "survey.laz"), Path(folder, "out.laz")
        print(f"{write_copies(options.source, options.copies, survey):,} points\n")

        def ours(job: str) -> list[Any]:
            return [
                sys.executable,
                *f"-m vicino {job} --device cpu --overwrite".split(),
                survey,
                "-o",
                out,
            ]

        pool = "pool --radius 7 --features z --reduce min"
        jobs = {f"`vicino {job}`": ours(job) for job in (pool, "normals --k 17", "thin --size 6")}
        if not options.no_peers:
            jobs["laspy reads and writes it"] = [sys.executable, "-c", COPY_WITH_LASPY, survey, out]
        if not options.no_peers and shutil.which("pdal"):
            pdal = ["pdal", "translate", survey, out, "--writers.las.forward=all"]
            normals = ["normal", "--filters.normal.knn=16", "--writers.las.extra_dims=all"]
            jobs["PDAL's normals"] = pdal + normals
            jobs["PDAL's voxeldownsize"] = [
                *pdal,
                "voxeldownsize",
                "--filters.voxeldownsize.cell=6",
                "--filters.voxeldownsize.mode=first",
            ]
        for number, row in enumerate(rows_of(jobs, options.runs)):
            print_row(row, heading=number == 0)
        jobs = {}
        with ExitStack() as stack:
            for workers in (1, 2) if options.dask else ():
                cluster = importlib.import_module("distributed").LocalCluster(
                    n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0"
                )
                name = f"`pool` on {workers} Dask worker{'s' * (workers - 1)} of one thread"
                jobs[name] = [
                    *ours(pool),
                    "--scheduler",
                    stack.enter_context(cluster).scheduler_address,
                ]
            for row in rows_of(jobs, options.runs):
                print_row(row | {"CPU s": "", "Peak MiB": ""}, heading=False)


if __name__ == "__main__":
    main()
