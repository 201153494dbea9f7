"""Time maximum ball pooling beside the installed peers. Prints a Markdown table in microseconds.

Each result is checked before it is timed. A wrong result of ours stops the run. A peer's time is
followed by the number of elements in which it differs, if any.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np

import scenes
import vicino
from checks import differing, expect
from scenes import MOST_PEER_PAIRS, Array, Case
from table import peer_cell, print_row
from timing import eager_time, graph_time, wall_time
from vicino import _core
from vicino._device import add_device_argument, choose_device

CAP = 32
CHECKED_PAIRS = 10**8
LAUNCH_FLOOR = 1.6

FIRST_CALL = """
import time, torch, vicino
points = torch.rand(100_000, 3, device="cuda")
features = torch.rand(100_000, 64, device="cuda")
torch.cuda.synchronize()
start = time.perf_counter()
vicino.ball_pool(points, points[:4096], features, 0.02)
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def checked_result(case: Case, cap: int | None) -> Array:
    """Pool on the CPU, and compare as many queries as is affordable with brute force."""
    result: Array = vicino.ball_pool(*case, max_neighbors=cap)
    sample = np.random.default_rng(0).permutation(case.queries.shape[1])
    sample = sample[: max(64, CHECKED_PAIRS // case.points[..., 0].size)]
    call = _core.PoolCall(
        **case._replace(queries=case.queries[:, sample])._asdict(),
        max_neighbors=cap,
        with_counts=True,
    )
    expect("ball_pool", result[:, sample], call.reference()[0])
    return result


def bytes_moved(case: Case, result: Array) -> int:
    return sum(array.nbytes for array in (*case[:3], result))


class CpuRun:
    def __init__(self, with_peers: bool) -> None:
        import cpu_peers

        self.peers = cpu_peers.installed() if with_peers else {}
        self.speedups: dict[str, list[float]] = {name: [] for name in self.peers}
        source, target = np.ones(2**28, np.uint8), np.ones(2**28, np.uint8)
        self.bandwidth = 2 * source.nbytes / wall_time(partial(np.copyto, target, source), 0.2)

    def row(self, case: Case) -> dict[str, str]:
        result = checked_result(case, None)
        ours = wall_time(partial(vicino.ball_pool, *case))
        row = {
            "Vicino": f"{ours:,.0f}",
            "Floor": f"{bytes_moved(case, result) / self.bandwidth:,.0f}",
        }
        for name, peer in self.peers.items():
            wrong = differing(peer(case), result)
            time = wall_time(partial(peer, case))
            row[name] = peer_cell(time, wrong)
            self.speedups[name].append(time / ours)
        return row

    def finish(self) -> None:
        print(f"The floor is at one thread's copy rate, {self.bandwidth / 1e3:.0f} GB/s.")
        for name, speedups in self.speedups.items():
            print(
                f"Speed-up over {name}: {statistics.geometric_mean(speedups):.2f}x (geometric mean)"
            )


class GpuRun:
    def __init__(self, with_peers: bool, ordinal: int) -> None:
        import torch

        import torch_peers

        torch.cuda.set_device(ordinal)
        self.peers: dict[str, Any] = dict(torch_peers.installed(True)) if with_peers else {}
        if with_peers and importlib.util.find_spec("warp"):
            self.peers["Warp"] = importlib.import_module("warp_peer").Warp()
        source, target = torch.ones(2, 2**30, dtype=torch.uint8, device="cuda")
        self.bandwidth = 2 * source.nbytes / eager_time(partial(target.copy_, source), 10)

    def row(self, case: Case) -> dict[str, str]:
        import torch

        points, queries, features = (torch.from_numpy(array).cuda() for array in case[:3])
        arguments = points, queries, features, case.radius
        expected = {cap: checked_result(case, cap) for cap in (None, CAP)}
        row = {}
        for column, cap in {"Vicino": None, f"Cap {CAP}": CAP}.items():
            call = partial(vicino.ball_pool, *arguments, max_neighbors=cap)
            expect("ball_pool on the GPU", call(), expected[cap])
            row[column] = f"{graph_time(call):,.1f}"
        plan = _core.PoolCall(points, queries, features, radius=case.radius)
        rows = case.points[..., 0].size + case.queries[..., 0].size
        row |= {
            "Eager": f"{eager_time(partial(vicino.ball_pool, *arguments)):,.0f}",
            "Floor": f"{max(LAUNCH_FLOOR, bytes_moved(case, expected[None]) / self.bandwidth):.1f}",
            "Launches": str(plan.launches),
            "Workspace, MB": f"{plan.workspace_size / 1e6:.1f}",
            "Bytes a row": f"{plan.workspace_size / rows:.0f}",
        }
        for name, peer in self.peers.items():
            row[name] = "not run"
            pairs = case.points[..., 0].size * case.queries.shape[1]
            if name == "Warp" or pairs <= MOST_PEER_PAIRS:
                wrong = differing(peer.pool(*arguments), expected[peer.cap])
                row[name] = peer_cell(eager_time(partial(peer.pool, *arguments)), wrong)
        return row

    def finish(self) -> None:
        import torch

        print(f"The floor is at the GPU's copy rate, {self.bandwidth / 1e6:.2f} TB/s, or a launch.")
        points, queries, features = (
            torch.randn(4, *shape, device="cuda") for shape in [(512, 3), (64, 3), (512, 32)]
        )
        ours = eager_time(lambda: vicino.ball_pool(points, queries, features, 0.12), 200)
        add = eager_time(lambda: queries + queries, 200)
        print(
            f"Small calls back to back: {ours:.1f} us each; x + x: {add:.1f} us ({ours / add:.2f}x)"
        )
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_CALL]
            seconds = subprocess.check_output(command, env=os.environ | {"VICINO_CACHE_DIR": cache})
        print(f"First call on an empty cache: {float(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scenes.add_case_arguments(parser)
    add_device_argument(parser)
    options = parser.parse_args()
    cases = scenes.chosen_cases(options)
    device = choose_device(options.device)
    with_peers = not options.no_peers
    run = CpuRun(with_peers) if device.ordinal is None else GpuRun(with_peers, device.ordinal)
    print(f"On {device.name}, in microseconds:\n")
    for number, (name, case) in enumerate(cases):
        sizes = (*case.points.shape[:2], case.queries.shape[1], case.features.shape[2])
        row = {"Case": name, "B, P, Q, C": ", ".join(map(str, sizes))} | run.row(case)
        print_row(row, heading=number == 0)
    print()
    run.finish()


if __name__ == "__main__":
    main()
