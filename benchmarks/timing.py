"""Timers. Each returns the median time of one call, in microseconds. The call must be warm."""

import os
from collections.abc import Callable
from functools import partial

from vicino._core import sample_times, time_call, time_replay

Call = Callable[[], object]


PATIENCE = float(os.environ.get("VICINO_BENCHMARK_TIME", "1"))  # a factor on every budget


def wall_time(call: Call, budget: float = 1.0, ordinal: int | None = None) -> float:
    """Repeat for about `budget` seconds, and at least three times."""
    return sample_times(partial(time_call, ordinal, call), 3, 10**6, budget * PATIENCE).median * 1e6


def eager_time(call: Call, calls: int = 1, budget: float = 0.2) -> float:
    """Wall time on a GPU, of `calls` calls and one wait."""
    import torch

    def run() -> None:
        for _ in range(calls):
            call()

    run()
    return wall_time(run, budget, torch.cuda.current_device()) / calls


def graph_time(call: Call, calls: int = 10) -> float:
    """Device time, of `calls` calls replayed as one CUDA graph."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    stream = torch.cuda.current_stream()
    measure = partial(time_replay, stream.device.index, stream.cuda_stream, graph.replay)
    return sample_times(measure, 3, 21, 1.0).median * 1e6 / calls


def kernel_time(call: Call) -> float:
    """How long the GPU is busy during one eager call. Kernels that overlap count once."""
    from torch.profiler import DeviceType, ProfilerActivity, profile

    eager_time(call, budget=0)
    with profile(activities=[ProfilerActivity.CUDA]) as record:
        call()
    spans = [event.time_range for event in record.events() if event.device_type == DeviceType.CUDA]
    total = reached = 0.0
    for start, end in sorted((span.start, span.end) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total
