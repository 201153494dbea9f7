"""Timers. Each returns the median time of one call, in microseconds."""

import statistics
import time
from collections.abc import Callable

Call = Callable[[], object]


def wall_time(call: Call, budget: float = 1.0) -> float:
    """Repeat for about `budget` seconds, and at least three times. The call must be warm."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def eager_time(call: Call, calls: int = 1, budget: float = 0.2) -> float:
    """Wall time on a GPU, of `calls` calls and one wait."""
    import torch

    def run() -> None:
        for _ in range(calls):
            call()
        torch.cuda.synchronize()

    run()
    return wall_time(run, budget) / calls


def graph_time(call: Call, calls: int = 10, replays: int = 21) -> float:
    """Device time, of `calls` calls replayed as one CUDA graph. The call must be warm."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    times = []
    for _ in range(replays):
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the card busy while the timed replay is queued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times) * 1e3 / calls
