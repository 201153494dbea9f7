"""Time `vicino.io.read` beside NumPy, on a LiDAR sweep and a CSV file. Prints a Markdown table."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from table import print_row
from vicino import io
from vicino._street import street_sweep


def cpu_times(calls: list[Callable[[], object]], runs: int) -> list[float]:
    """Medians in milliseconds. The calls take turns, since a machine's speed drifts."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs):
        for call, of_call in zip(calls, times, strict=True):
            start = time.thread_time()
            call()
            of_call.append(time.thread_time() - start)
    return [statistics.median(of_call) * 1e3 for of_call in times]


def read(path: Path) -> object:
    return io.read(path).features  # which is made on first use


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", type=Path, help="a KITTI .bin file (default: a generated one)")
    parser.add_argument("--rows", type=int, default=500_000, help="of the CSV file")
    parser.add_argument(
        "--runs", type=int, default=5, help="for the CSV; 40 times as many for the sweep"
    )
    options = parser.parse_args()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        sweep, text = options.sweep or Path(folder, "sweep.bin"), Path(folder, "points.csv")
        if not options.sweep:
            street_sweep(random).astype("<f4").tofile(sweep)
        table = random.random((options.rows, 4)) * [1000, 1000, 50, 255] + [5e5, 4e6, 0, 0]
        np.savetxt(text, table, "%.3f,%.3f,%.3f,%d", header="x,y,z,intensity", comments="")

        def copy(columns: int) -> object:
            return np.fromfile(sweep, np.float32).reshape(-1, 4)[:, :columns].copy()

        cases: list[tuple[Path, str, Callable[[], object]]] = [
            (sweep, "`np.fromfile`, and a copy of x, y and z", partial(copy, 3)),
            (sweep, "`np.fromfile`, and a plain copy", partial(copy, 4)),
            (text, "`np.loadtxt`", lambda: np.loadtxt(text, delimiter=",", skiprows=1)),
        ]
        for number, (path, name, peer) in enumerate(cases):
            runs = options.runs * (40 if path == sweep else 1)
            theirs, ours = cpu_times([peer, partial(read, path)], runs)
            row = {
                "File": f"{path.suffix}, {len(io.read(path).points):,} points",
                "Peer": name,
                "Peer, ms": f"{theirs:.3g}",
                "Vicino, ms": f"{ours:.3g}",
                "Peer over Vicino": f"{theirs / ours:.2f}",
            }
            print_row(row, heading=number == 0)


if __name__ == "__main__":
    main()
