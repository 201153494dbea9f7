"""Times the candidate and the reference in turn. Every timed call is also a checked trial."""

import time
from functools import partial

from vicino._check import machine
from vicino._check.job import Facts, Rejected, duration
from vicino._check.trials import Trials, Warn
from vicino._core import summarize

LEAST, MOST = 5, 20  # calls of each kind
BUDGET = 3.0  # seconds for each kind, making and checking the inputs included
SUSPECT_SPEEDUP = 10
# A branch predictor also remembers inputs, but cannot save both this factor and these seconds.
CACHE_GAIN, CACHE_SAVING = 3, 250e-6
WRITE_MARGIN = 4  # a cache can take writes this much faster than memory


def statistics(samples: list[float]) -> Facts:
    times = summarize(samples)
    return {
        "mean_seconds": times.mean,
        "median_seconds": times.median,
        "spread_seconds": times.spread,
        "calls": times.samples,
    }


class Timer:
    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self.flush = machine.cache_flusher(trials.problem.device)
        self.repeated: list[float] = []  # the candidate's times on the previous call's values

    def warm_up(self, name: str) -> None:
        assert self.trials.last is not None
        seconds = [self.trials.call(name, self.trials.last.inputs)[1] for _ in range(2)]
        if name == "candidate":
            self.repeated.append(seconds[-1])

    def round(self) -> Facts:
        self.repeated.clear()
        facts: Facts = {name: {} for name in self.trials.subjects}
        runs = {
            "warm": partial(self.trials.run, prepare=self.warm_up),
            "cold": partial(self.trials.run, before=self.flush),
        }
        for cache, run in runs.items():
            samples: list[dict[str, float]] = []
            end = time.monotonic() + BUDGET
            while len(samples) < LEAST or (len(samples) < MOST and time.monotonic() < end):
                samples.append(run().seconds)
            for name, times in facts.items():
                times[cache] = statistics([sample[name] for sample in samples])
        facts["speedup"] = median(facts, "reference") / median(facts)
        return facts

    def remembers(self, facts: Facts) -> bool:
        again = summarize(self.repeated).median
        return median(facts) > max(CACHE_GAIN * again, again + CACHE_SAVING)


def median(facts: Facts, name: str = "candidate", cache: str = "warm") -> float:
    return float(facts[name][cache]["median_seconds"])


def writing_time(written: int, gpu: Facts) -> float:
    """The least time in which that many bytes can be written."""
    return float(written / gpu["bytes_per_second"] / WRITE_MARGIN)


def measure(trials: Trials, roof: Facts, gpu: Facts, warn: Warn) -> Facts:
    timer = Timer(trials)

    def doubts(facts: Facts) -> list[tuple[str, str]]:
        found = []
        if (least := min(median(facts), median(facts, cache="cold"))) < roof["floor_seconds"]:
            floor = duration(roof["floor_seconds"])
            found.append(("under_roofline", f"{duration(least)} is under the roofline of {floor}"))
        if facts["speedup"] > SUSPECT_SPEEDUP:
            found.append(("large_speedup", f"a speed-up of {facts['speedup']:,.0f}x is very large"))
        return found

    facts = timer.round()
    if repeat := bool(doubts(facts) or timer.remembers(facts)):
        facts = timer.round()
    facts["checked_again"] = repeat

    cold, written = median(facts, cache="cold"), trials.written
    if cold < writing_time(written, gpu):
        message = (
            f"{duration(cold)} on a cold cache is too short to write {written:,} bytes of output"
        )
        raise Rejected("too_fast", message, facts)
    if repeat and timer.remembers(facts):
        again = duration(summarize(timer.repeated).median)
        anew = duration(median(facts))
        message = f"it remembers results: {again} on values that it has seen, {anew} on new ones"
        raise Rejected("cached", message, facts)
    for reason, message in doubts(facts):
        warn(
            reason,
            f"{message}. A second round agreed, and all {trials.calls} checked calls were right",
        )
    return facts
