"""What `print(fast)` says."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from vicino import _core
from vicino._optimize.graphs import name_of

LIBRARIES = tuple(str(Path(module.__file__).parent) for module in (torch, _core))  # type: ignore[arg-type]


def users_line(frames: list[tuple[str, Any]]) -> str:
    """The innermost that is in neither torch nor Vicino."""
    outside = [frame for frame in frames if not frame[0].startswith(LIBRARIES)]
    return ":".join(map(str, (outside or frames)[-1])) if frames else "an unknown line"


def line_of(node: Node) -> str:
    return users_line(re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or ""))


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in counts.most_common())


class Record:
    """What became of one of Dynamo's graphs."""

    def __init__(self, arenas: _core.Arenas, misses: Counter[str], ending: str | None) -> None:
        self.arenas, self.misses, self.ending = arenas, misses, ending
        self.engines: list[_core.Engine] = []
        self.steps = 0  # in Vicino
        self.in_torch: dict[tuple[str, str], Counter[str]] = {}  # by line and reason
        self.objection: str | None = None

    def note(self, steps: int, reasons: dict[Node, str]) -> None:
        self.steps, self.in_torch = steps, {}
        for node, reason in reasons.items():
            self.in_torch.setdefault((line_of(node), reason), Counter())[name_of(node)] += 1

    def miss(self, reason: str) -> None:
        self.misses[reason] += 1

    def give_up(self, objection: Any) -> None:
        self.objection = objection.text
        if objection.is_wrong:
            warnings.warn(
                f"a part of this model stays in torch, because through Vicino {objection.text}",
                stacklevel=2,
            )

    def release(self) -> None:
        self.engines.clear()
        self.arenas = _core.Arenas()

    def lines(self) -> list[str]:
        if self.objection is not None:
            lines = [f"all {self.steps} steps stay in torch, because {self.objection}"]
        else:
            operators = sum((Counter(engine.operators) for engine in self.engines), Counter[str]())
            fused = sum((Counter(engine.fused) for engine in self.engines), Counter[str]())
            lines = [f"in Vicino: {listed(operators)}"] if operators else []
            lines += [f"fused: {listed(fused)}"] if fused else []
        for (line, reason), names in self.in_torch.items():
            lines.append(f"in torch, at {line}: {listed(names)}, because {reason}")
        return lines + ([self.ending] if self.ending else [])


def report(records: list[Record], misses: Counter[str]) -> str:
    ours = sum(record.steps for record in records if record.objection is None)
    steps = sum(
        record.steps + sum(map(Counter.total, record.in_torch.values())) for record in records
    )
    graphs = f"{len(records)} graph{'s' * (len(records) != 1)}"
    lines = [
        f"{ours} of {steps} steps ({100 * ours // max(steps, 1)}%) run in Vicino, in {graphs}. "
        f"Calls that missed: {misses.total()}."
    ]
    lines += [f"  {count} missed, because {reason}" for reason, count in misses.most_common(5)]
    for number, record in enumerate(records, 1):
        lines += [f"Graph {number}:", *(f"  {line}" for line in record.lines())]
    return "\n".join(lines)
