"""What the parent and the child tell each other."""

from dataclasses import dataclass, field
from typing import Any

Facts = dict[str, Any]


@dataclass(frozen=True)
class Job:
    problem: str
    candidate: str | None  # None to try the problem alone
    device: str
    seed: int
    trials: int
    tolerance: float | None
    sizes: Facts = field(default_factory=dict)  # module-level values to replace
    gpu: Facts | None = None  # if an earlier run has measured it
    profile: bool = False  # only run the candidate once, for ncu


@dataclass(frozen=True)
class Finding:
    stage: str
    reason: str  # a fixed word, for programs
    message: str
    fails: bool = True


class Rejected(Exception):
    """The candidate fails, in whichever stage is running."""

    def __init__(self, reason: str, message: str, facts: Facts | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.facts = facts


def some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size * 0.9995:
            return f"{seconds / size:.3g} {unit}" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds / 1e-6:.3g} us"
