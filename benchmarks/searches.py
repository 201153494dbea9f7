"""Time sampling, 16 nearest points and a ball query of 32, beside the installed peers.

Prints Markdown tables in microseconds. A wrong result of ours stops the run. A peer's time is
followed by the number of elements in which it differs, if any.
"""

import argparse
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import cpu_peers
import scenes
import vicino
from checks import differing, expect
from scenes import MOST_PEER_PAIRS, Array, Case
from table import peer_cell, print_row
from timing import eager_time, graph_time, wall_time
from vicino._device import add_device_argument, choose_device

NEAREST = 16
CAP = 32
MOST_SAMPLES = 100_000
CHECKED_PAIRS = 10**7

Row = dict[str, str]


def sample_count(case: Case) -> int:
    """As many as there are queries, or a quarter of the points where all are queries."""
    points, queries = case.points.shape[1], case.queries.shape[1]
    return min(queries if queries < points else points // 4, MOST_SAMPLES)


def operators(case: Case, points: Any, queries: Any) -> dict[str, Callable[[], Any]]:
    """Each gives indices."""
    return {
        "Sampling": lambda: vicino.farthest_points(points, sample_count(case)),
        "Nearest": lambda: vicino.knn(points, queries, NEAREST)[0],
        "Ball query": lambda: vicino.ball_query(points, queries, case.radius, CAP)[0],
    }


def checked_results(case: Case) -> dict[str, Array]:
    """Search on the CPU, and compare what is affordable of the last cloud with brute force."""
    results = {name: call() for name, call in operators(case, *case[:2]).items()}
    valid = np.flatnonzero(np.isfinite(case.points[-1]).all(1))
    points = case.points[-1, valid].T.copy()
    affordable = max(32, CHECKED_PAIRS // len(valid))

    def squares(query: Array) -> Array:
        dx, dy, dz = points - query[:, None]
        result: Array = (dx * dx + dy * dy) + dz * dz
        return result

    left = np.full(len(valid), np.inf)
    for sample in results["Sampling"][-1, :affordable]:
        expect("sampling", sample[None], valid[[left.argmax()]])
        left = np.minimum(left, squares(case.points[-1, sample]))
    for row in np.random.default_rng(0).permutation(case.queries.shape[1])[:affordable]:
        distances = squares(case.queries[-1, row])
        near = np.flatnonzero(distances <= np.partition(distances, NEAREST - 1)[NEAREST - 1])
        nearest = near[np.argsort(distances[near], kind="stable")]
        expect("knn", results["Nearest"][-1, row], valid[nearest[:NEAREST]])
        inside = distances <= distances.dtype.type(case.radius**2)
        ball = np.concatenate([valid[inside], np.full(CAP, -1)])[:CAP]
        expect("ball_query", results["Ball query"][-1, row], ball)
    return results


def cpu_rows(case: Case, with_peers: bool) -> dict[str, Row]:
    results = checked_results(case)
    calls = operators(case, *case[:2])
    rows = {name: {"Vicino": f"{wall_time(call):,.0f}"} for name, call in calls.items()}
    if with_peers and importlib.util.find_spec("fpsample"):
        call = partial(cpu_peers.samples_with_fpsample, case.points, sample_count(case))
        # Its start counts in an order of its own, so Vicino starts where it did.
        theirs = call()
        ours = [
            vicino.farthest_points(p, len(t), start=t[0])
            for p, t in zip(case.points, theirs, strict=True)
        ]
        rows["Sampling"]["fpsample"] = peer_cell(wall_time(call), differing(theirs, np.stack(ours)))
    if with_peers and cpu_peers.build_nanoflann():
        call = partial(cpu_peers.nearest_with_nanoflann, *case[:2], NEAREST)
        wrong = differing(call(), vicino.knn(*case[:2], results["Nearest"].shape[2])[1])
        rows["Nearest"]["nanoflann"] = peer_cell(wall_time(call), wrong)
    return rows


def gpu_rows(case: Case, with_peers: bool, ordinal: int) -> dict[str, Row]:
    import torch

    import torch_peers

    torch.cuda.set_device(ordinal)
    expected = checked_results(case)
    points, queries = (torch.from_numpy(array).cuda() for array in case[:2])
    rows = {}
    for name, call in operators(case, points, queries).items():
        expect(f"{name} on the GPU", call(), expected[name])
        rows[name] = {"Vicino": f"{graph_time(call):,.1f}", "Eager": f"{eager_time(call):,.0f}"}

    expected["Ball query"] = torch_peers.filled(torch.from_numpy(expected["Ball query"])).numpy()
    affordable = points[..., 0].numel() * queries.shape[1] <= MOST_PEER_PAIRS
    if not with_peers:
        return rows
    calls: dict[tuple[str, str], Callable[[], Any]] = {}
    for library, peer in torch_peers.installed(True).items():
        calls["Sampling", library] = partial(peer.sample, points, sample_count(case))
        calls["Nearest", library] = partial(peer.nearest, points, queries, NEAREST)
        calls["Ball query", library] = partial(peer.ball, points, queries, case.radius, CAP)
    for library, sample in torch_peers.samplers().items():
        calls["Sampling", library] = partial(sample, points, sample_count(case))
    # Few of them take invalid points.
    affordable &= bool(points.isfinite().all())
    for (name, library), call in calls.items():
        rows[name][library] = "not run"
        if affordable and (result := call()) is not None:
            wrong = differing(torch_peers.filled(result), expected[name])
            rows[name][library] = peer_cell(eager_time(call), wrong)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scenes.add_case_arguments(parser)
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    measure = cpu_rows if device.ordinal is None else partial(gpu_rows, ordinal=device.ordinal)

    tables: dict[str, list[Row]] = {}
    for name, case in scenes.chosen_cases(options):
        for title, row in measure(case, not options.no_peers).items():
            asked = sample_count(case) if title == "Sampling" else case.queries.shape[1]
            sizes = ", ".join(map(str, (*case.points.shape[:2], asked)))
            tables.setdefault(title, []).append({"Case": name, "B, P, Q": sizes} | row)
    for title, rows in tables.items():
        print(f"\n{title} on {device.name}, in microseconds:\n")
        for number, row in enumerate(rows):
            print_row(row, heading=number == 0)


if __name__ == "__main__":
    main()
