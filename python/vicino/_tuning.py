"""What people see of the autotuner."""

import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TextIO

from vicino._configs import Trial
from vicino._core import cache_folder
from vicino._progress import Progress


def table(trials: list[Trial], operations: float | None) -> str:
    lines = ["rank  loop       block_m  block_n  block_k  stages  threads        us"]
    lines[0] += "  TFLOP/s" if operations else ""
    for rank, trial in enumerate(trials, 1):
        config = trial.config
        result = f"  {trial.verdict.upper()}: {trial.problem}"
        if trial.verdict == "right":
            result = f"{trial.microseconds:10.1f}"
            result += f"{operations / trial.microseconds / 1e6:9.1f}" if operations else ""
        lines.append(
            f"{rank:4}  {getattr(config, 'loop', '-'):9}{config.block_m:9}{config.block_n:9}"
            f"{config.block_k:9}{config.stages:8}{config.threads:9}{result}"
        )
    return "\n".join(lines)


def refuse_capture(name: str, *arguments: Any) -> None:
    on_gpu = any(getattr(argument, "is_cuda", False) for argument in arguments)
    if on_gpu and sys.modules["torch"].cuda.is_current_stream_capturing():
        raise RuntimeError(f"{name} waits for the GPU; call it before the graph is captured")


def tune(
    race: Callable[..., tuple[list[Trial], bool]],
    report: TextIO | None,
    operations: float | None = None,
) -> Any:
    """Return the winner of `race(progress)`."""
    progress = Progress("Tuning")
    with progress if report else nullcontext():
        trials, stored = race(lambda stage, done, total: progress.show(done, total, f"{stage} "))
    if report:
        print(table(trials, operations), file=report)
    problems = [
        f"{trial.config} was left out, {trial.verdict.upper()}: {trial.problem}"
        for trial in trials
        if trial.verdict != "right"
    ]
    if not stored:
        problems.append(
            f"The result could not be stored in '{cache_folder()}', and ends with this process"
        )
    for problem in problems:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)
    return trials[0].config
