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
from collections.abc import Sequence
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


def measure(command: Sequence[Any], runs: int) -> dict[str, str]:
    """The run with the median wall time."""
    results = []
    for _ in range(runs):
        start = time.perf_counter()
        timed = [sys.executable, "-S", "-c", TIMER, *map(str, command)]
        cpu, peak = map(float, subprocess.check_output(timed).split())
        results.append((time.perf_counter() - start, cpu, peak / 1024))
    wall, cpu, peak = sorted(results)[runs // 2]
    return {"Wall s": f"{wall:.1f}", "CPU s": f"{cpu:.1f}", "Peak MiB": f"{peak:,.0f}"}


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
            return [sys.executable, *f"-m vicino {job} --device cpu".split(), survey, "-o", out]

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
        for number, (name, command) in enumerate(jobs.items()):
            print_row({"Job": name} | measure(command, options.runs), heading=number == 0)
        for workers in (1, 2) if options.dask else ():
            cluster = importlib.import_module("distributed").LocalCluster(
                n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0"
            )
            with cluster:
                row = measure([*ours(pool), "--scheduler", cluster.scheduler_address], options.runs)
            print_row(
                {"Job": f"`pool` on {workers} Dask worker{'s' * (workers - 1)} of one thread"}
                | row
                | {"CPU s": "", "Peak MiB": ""},
                False,
            )


if __name__ == "__main__":
    main()
