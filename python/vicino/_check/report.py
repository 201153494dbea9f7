"""The verdict, as data and as a short table. The page shows the same rows."""

import json
import math
import textwrap
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from vicino._check.job import Facts, Finding, duration, some
from vicino._check.runner import Run

FORMAT = 1
NOT_MEASURED = "not measured"
TITLES = {
    "card": "GPU",
    "static": "Static check",
    "run": "Compile and run",
    "correctness": "Correctness",
    "timing": "Timing",
    "cost": "Cost",
    "weights": "Other weights",
}


class Row(NamedTuple):
    title: str
    status: str
    lines: list[str]
    findings: list[Finding]


def amount(value: float, unit: str) -> str:
    power = min(int(math.log10(max(value, 1) / 0.9995)) // 3, 5)
    return f"{value / 1000**power:.3g} {['', 'k', 'M', 'G', 'T', 'P'][power]}{unit}"


def gpu_lines(gpu: Facts) -> Iterator[str]:
    size = f"{gpu['memory_bytes'] / 2**30:.0f} GiB"
    if "threads" in gpu:
        yield f"{gpu['name']}, {gpu['threads']} threads, {size}"
        if "why_no_gpu" in gpu:
            yield f"torch cannot use the GPU: {gpu['why_no_gpu']}"
    else:
        shared = f"{gpu['shared_memory_bytes'] // 1024} KiB of shared memory a block"
        yield f"{gpu['name']}, {gpu['multiprocessors']} multiprocessors, {size}, {shared}"
    speed = amount(gpu["operations_per_second"], "FLOP/s")
    bandwidth = amount(gpu["bytes_per_second"], "B/s")
    yield f"measured: {bandwidth}, {speed} in {gpu['operations_type']}"


def run_lines(facts: Facts) -> Iterator[str]:
    yield f"built in {duration(facts['build_seconds'])}"
    yield f"first call: {duration(facts['first_call_seconds'])}"


def correctness_lines(facts: Facts) -> Iterator[str]:
    yield "{mismatches:,} mismatches in {elements:,} elements; trials: {trials}".format(**facts)
    yield (
        "absolute error: max {max_absolute_error:.3g}, mean {mean_absolute_error:.3g}; "
        "relative error: max {max_relative_error:.3g}".format(**facts)
    )


def timing_lines(facts: Facts) -> Iterator[str]:
    for name in ("candidate", "reference"):
        for cache, times in facts[name].items():
            median, mean, spread = (
                duration(times[f"{key}_seconds"]) for key in ("median", "mean", "spread")
            )
            yield f"{name}, {cache}: median {median}, mean {mean}, spread {spread}"
    yield f"speed-up: {facts['speedup']:,.2f}x"


def cost_lines(facts: Facts) -> Iterator[str]:
    for name in ("candidate", "reference"):
        of_subject = facts[name]
        launches = f"launches: {of_subject['launches'] or NOT_MEASURED}"
        if of_subject.get("device_seconds"):
            launches += f", busy for {duration(of_subject['device_seconds'])}"
        share = f"{of_subject['share_of_light'] * 100:.3g}% of the speed of light"
        yield f"{name}: peak {amount(of_subject['peak_bytes'], 'B')}; {launches}; {share}"
    ratio = facts["fusion_ratio"]
    yield f"fusion ratio: {f'{ratio:.3g}' if ratio else NOT_MEASURED}"
    work = f"{amount(facts['bytes'], 'B')} and {amount(facts['operations'], 'FLOP')}"
    floor = duration(facts["floor_seconds"])
    yield f"roofline: {work} take at least {floor}, bound by {facts['bound']}"
    profile = facts.get("profile", {})
    if "stalls" in profile:
        yield f"occupancy: {profile['occupancy']:.0%} in {profile['kernel'][:60]}"
        yield "warp stalls: " + ", ".join(
            f"{name} {share:.0%}" for name, share in profile["stalls"].items()
        )
    else:
        yield f"occupancy and warp stalls: {NOT_MEASURED}" + (
            f" ({profile['missing']})" if profile else ""
        )


def weights_lines(facts: Facts) -> Iterator[str]:
    if not facts["changed"]:
        yield "no weight starts at a value that could hide a fault"
    elif facts["checked"]:
        yield f"also right with random values in {some(facts['changed'])}"


LINES = {
    "card": gpu_lines,
    "run": run_lines,
    "correctness": correctness_lines,
    "timing": timing_lines,
    "cost": cost_lines,
    "weights": weights_lines,
}


def rows_of(run: Run) -> dict[str, Row]:
    rows = {}
    for stage, title in TITLES.items():
        findings = [finding for finding in run.findings if finding.stage == stage]
        status = "warning" if findings else "pass" if stage in run.stages else "not run"
        if any(finding.fails for finding in findings):
            status = "FAIL"
        lines = list(LINES[stage](run.stages[stage])) if run.stages.get(stage) else []
        rows[stage] = Row(title, status, lines, findings)
    return rows


def variation_row(run: Run) -> Row:
    failures = [finding for finding in run.findings if finding.fails]
    title = ", ".join(f"{name}={value}" for name, value in run.sizes.items())
    if failures:
        return Row(title, "FAIL", [], failures)
    times = run.stages["timing"]
    median = duration(times["candidate"]["warm"]["median_seconds"])
    line = f"median {median}, speed-up {times['speedup']:,.2f}x"
    return Row(title, "warning" if run.findings else "pass", [line], run.findings)


def finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass
class Report:
    problem: str
    candidate: str
    seed: int
    runs: list[Run]  # the problem's own sizes come first

    @property
    def passed(self) -> bool:
        return not any(finding.fails for run in self.runs for finding in run.findings)

    def rows(self) -> list[Row]:
        return [*rows_of(self.runs[0]).values(), *map(variation_row, self.runs[1:])]

    def footnote(self) -> str:
        changed = "".join(f", {name}={value}" for name, value in self.runs[0].sizes.items())
        which = "these" if changed else "the problem's own"
        alone = f" Only {which} sizes were tried; --vary tries others."
        return f"Seed {self.seed}{changed}." + (
            alone if self.passed and len(self.runs) == 1 else ""
        )

    def json(self) -> str:
        head = {"format": FORMAT, "verdict": "pass" if self.passed else "fail"}
        return json.dumps(finite(head | asdict(self)), indent=2) + "\n"

    def table(self) -> str:
        rows, lines = self.rows(), []
        width = max(len(row.title) for row in rows) + 2
        for row in rows:
            body = "\n".join([*(finding.message for finding in row.findings), *row.lines])
            body = textwrap.indent(body, " " * (width + 9)).strip()
            lines.append(f"{row.title:{width}}{row.status:9}{body}".rstrip())
        text = "\n".join(
            [
                *lines,
                "",
                f"{'PASS' if self.passed else 'FAIL'}: {self.candidate}. {self.footnote()}",
            ]
        )
        # A candidate's output must not steer the terminal.
        return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
