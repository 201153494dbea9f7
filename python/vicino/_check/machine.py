"""The device, and its measured limits."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from vicino._check.job import Facts
from vicino._core import cpu_vector_level, has_driver, sample_times, time_call

BEYOND_CACHES = 1 << 28  # bytes


@cache
def why_not_the_gpu() -> str:
    """Empty if torch can use it, or if there is none."""
    try:
        if has_driver():
            torch.ones(1, device="cuda").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return ""


def choose(setting: str) -> torch.device:
    if setting == "cpu" or (setting == "auto" and (not has_driver() or why_not_the_gpu())):
        return torch.device("cpu")
    ordinal = int(setting.partition(":")[2] or 0)
    if ordinal >= torch.cuda.device_count():
        raise ValueError(f"--device is {setting}, but torch sees {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(ordinal)
    return torch.device("cuda", ordinal)


def cache_flusher(device: torch.device) -> Callable[[], object]:
    return partial(torch.zeros(BEYOND_CACHES // 4, dtype=torch.int32, device=device).add_, 1)


def rate(amount: float, call: Callable[[], object], device: torch.device) -> float:
    calls = 10 if device.type == "cuda" else 1  # enough to hide a launch and a wait
    call()
    measure = partial(time_call, device.index, lambda: [call() for _ in range(calls)])
    return calls * amount / sample_times(measure, 3, 20, 0.1).least


def describe(device: torch.device, dtype: torch.dtype) -> Facts:
    if device.type == "cuda":
        gpu: Any = torch.cuda.get_device_properties(device)
        facts = {
            "name": gpu.name,
            "multiprocessors": gpu.multi_processor_count,
            "memory_bytes": gpu.total_memory,
            "shared_memory_bytes": gpu.shared_memory_per_block_optin,
        }
    else:
        facts = {
            "name": f"CPU ({cpu_vector_level()})",
            "threads": torch.get_num_threads(),
            "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        }
    # Few CPUs compute in 16 bits, and no device multiplies narrower floats through torch.mm.
    narrow = (torch.float16, torch.bfloat16) if device.type == "cuda" else ()
    dtype = dtype if dtype in {torch.float64, *narrow} else torch.float32
    side = 4096 if device.type == "cuda" else 768
    a, b, product = torch.rand(3, side, side, device=device).to(dtype)
    multiply: Callable[[], object] = partial(torch.mm, a, b, out=product)
    if device.type == "cpu":  # torch's BLAS is slow on some makers' processors
        multiply = partial(np.matmul, a.numpy(), b.numpy(), out=product.numpy())
    source, target = torch.ones(2, BEYOND_CACHES // 4, dtype=torch.int32, device=device)
    return facts | {
        "device": str(device),
        "bytes_per_second": rate(2 * source.nbytes, partial(target.copy_, source), device),
        "operations_per_second": rate(2 * side**3, multiply, device),
        "operations_type": str(dtype).removeprefix("torch."),
    }
