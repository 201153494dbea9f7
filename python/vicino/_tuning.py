"""What people see of the autotuner."""

import sys
import warnings
from typing import TextIO

from vicino._core import ConvCall, ConvConfig, ConvTrial, cache_folder


def show_progress(stage: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{stage}: {done}/{total}", end="\n" if done == total else "", file=sys.stderr)
    elif done == total:
        print(f"{stage}: {done}/{total}", file=sys.stderr)


def table(trials: list[ConvTrial], operations: float) -> str:
    lines = ["rank  loop    block_m  block_n  block_k  stages  threads        us  TFLOP/s"]
    for rank, trial in enumerate(trials, 1):
        config = trial.config
        result = f"  {trial.verdict.upper()}: {trial.problem}"
        if trial.verdict == "right":
            result = f"{trial.microseconds:10.1f}{operations / trial.microseconds / 1e6:9.1f}"
        lines.append(
            f"{rank:4}  {config.loop:6}{config.block_m:9}{config.block_n:9}{config.block_k:9}"
            f"{config.stages:8}{config.threads:9}{result}"
        )
    return "\n".join(lines)


def tune(call: ConvCall, report: TextIO | None) -> ConvConfig:
    trials, stored = call.tune(show_progress if report else lambda *_: None)
    if report:
        print(table(trials, call.operations()), file=report)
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
