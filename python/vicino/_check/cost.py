"""Memory, launches, and the distance to the roofline."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from vicino._check.job import Facts, Rejected, duration
from vicino._check.subject import Problem, Subject
from vicino._check.timing import median, writing_time

Call = Callable[[], object]


def recorded(call: Call, activity: ProfilerActivity) -> Any:
    with profile(
        activities=[activity], profile_memory=activity == ProfilerActivity.CPU, acc_events=True
    ) as record:
        call()
    return record


def peak_bytes(call: Call, device: torch.device) -> int:
    """The most memory that torch holds for the call at one time."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    events = recorded(call, ProfilerActivity.CPU).profiler.kineto_results.events()
    changes = sorted(
        (event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]"
    )
    return max(accumulate((change for _, change in changes), initial=0))


def computes(name: str) -> bool:
    """Whether a profiled event is a torch operator that does more than allocate or take a view."""
    space, _, short = name.partition("::")
    packet = getattr(getattr(torch.ops, space), short, None) if short else None
    if packet is None or "empty" in short:
        return False
    return not any(getattr(packet, overload).is_view for overload in packet.overloads())


def launches_of(problem: Problem, subject: Subject) -> Facts:
    call = partial(subject.call, problem.fresh_inputs())
    if problem.device.type == "cpu":
        events = recorded(call, ProfilerActivity.CPU).events()
        # Code outside torch's operators cannot be seen, but there must be some.
        return {"launches": max(1, sum(e.cpu_parent is None and computes(e.name) for e in events))}
    events = recorded(call, ProfilerActivity.CUDA).events()
    spans = sorted(
        (e.time_range.start, e.time_range.end) for e in events if e.device_type == DeviceType.CUDA
    )
    busy = reached = 0.0
    for start, end in spans:
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return {"launches": len(spans) or None, "device_seconds": busy / 1e6 or None}


def roofline(problem: Problem, gpu: Facts) -> Facts:
    inputs = problem.fresh_inputs()
    with FlopCounterMode(display=False) as counter:
        problem.reference.call(inputs)
    operations = counter.get_total_flops()
    floors = {
        "memory": problem.bytes / gpu["bytes_per_second"],
        "compute": operations / gpu["operations_per_second"],
    }
    bound = max(floors, key=floors.__getitem__)
    return {
        "bytes": problem.bytes,
        "operations": operations,
        "bound": bound,
        "floor_seconds": floors[bound],
    }


def measure(problem: Problem, candidate: Subject, roof: Facts, times: Facts) -> Facts:
    facts = dict(roof)
    for name, subject in {"candidate": candidate, "reference": problem.reference}.items():
        launched = launches_of(problem, subject)
        launched["peak_bytes"] = peak_bytes(
            partial(subject.call, problem.fresh_inputs()), problem.device
        )
        launched["share_of_light"] = roof["floor_seconds"] / (
            launched.get("device_seconds") or median(times, name)
        )
        facts[name] = launched
    ours, theirs = facts["candidate"]["launches"], facts["reference"]["launches"]
    return facts | {"fusion_ratio": theirs / ours if ours and theirs else None}


def check_writing(facts: Facts, again: Callable[[], Facts], written: int, gpu: Facts) -> None:
    """Wall time has a launch and a wait in it, which can hide that a GPU wrote nothing."""

    def busy(launched: Facts) -> float:
        return float(launched.get("device_seconds") or 0)

    # If the reference seems idle too, the profiler is blind. It may also miss a single call.
    least = writing_time(written, gpu)
    if busy(facts["candidate"]) < least <= busy(facts["reference"]) and busy(again()) < least:
        time = duration(busy(facts["candidate"]))
        message = f"the GPU is busy for {time}, too short to write {written:,} bytes of output"
        raise Rejected("too_fast", message)
