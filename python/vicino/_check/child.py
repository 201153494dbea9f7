"""The stages that run the problem and the candidate. Each result is written at once."""

import json
import os
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import torch

from vicino._check import cost, machine, sources, timing, weights
from vicino._check.guards import Guard
from vicino._check.job import Facts, Job, Rejected
from vicino._check.subject import Problem, Subject
from vicino._check.trials import Trials
from vicino._core import time_call

LONGEST_MESSAGE = 6000


def explain(error: BaseException) -> str:
    """The exception, and the frames of the user's own files."""
    ours = tuple(str(Path(file).parent) for file in (__file__, torch.__file__))
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    lines = [*traceback.format_exception_only(error), *traceback.format_list(frames[-4:])]
    text = "".join(lines).strip()
    half = LONGEST_MESSAGE // 2
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:half]}\n...\n{text[-half:]}"


class Stages:
    def __init__(self, job: Job, events: TextIO) -> None:
        self.job = job
        self.events = events
        self.stage = "problem"

    def tell(self, *event: Any) -> None:
        print(json.dumps(event), file=self.events, flush=True)

    def begin(self, stage: str) -> None:
        self.stage = stage
        self.tell("begin", stage)

    def report(self, facts: Facts) -> None:
        self.tell("facts", self.stage, facts)

    def warn(self, reason: str, message: str) -> None:
        self.tell("finding", reason, message, False)

    def refuse(self, error: BaseException) -> None:
        sizes = "".join(f" with {name}={value}" for name, value in self.job.sizes.items())
        self.tell("refused", f"{self.job.problem} is broken{sizes}: {explain(error)}")

    def run(self) -> None:
        try:
            device = machine.choose(self.job.device)
        except ValueError as error:
            return self.tell("refused", str(error))
        try:
            problem = Problem(self.job, device)
        except BaseException as error:
            return self.refuse(error)
        gpu = self.job.gpu or machine.describe(device, problem.dtype)
        if self.job.device == "auto" and (why := machine.why_not_the_gpu()):
            gpu["why_no_gpu"] = why
        self.tell("facts", "card", gpu)
        try:
            if self.job.candidate is not None:
                self.check(problem, Path(self.job.candidate), gpu)
        except Rejected as rejection:
            if rejection.facts:
                self.report(rejection.facts)
            self.tell("finding", rejection.reason, str(rejection), True)
        except BaseException as error:
            files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
            if self.job.candidate not in files and self.job.problem in files:
                return self.refuse(error)
            self.tell("finding", "error", explain(error), True)
        return self.tell("done")

    def check(self, problem: Problem, path: Path, gpu: Facts) -> None:
        guard = Guard(problem)
        self.begin("run")
        trivial = list(weights.trivial_weights(problem.reference))
        made: list[tuple[Any, Subject]] = []

        def build() -> None:
            # KernelBench runs both files in one namespace, and candidates rely on that.
            module = sources.load(path, "vicino_candidate", {}, vars(problem.module))
            if not hasattr(module, "ModelNew"):
                raise Rejected("no_model", f"{path.name} defines no ModelNew")
            made.append((module.ModelNew, problem.construct(module.ModelNew)))

        building = time_call(None, build)
        ((candidate_class, candidate),) = made
        guard.check()
        trials = Trials(
            problem, candidate, guard, self.job.tolerance, lambda: self.tell("progress")
        )
        first_call = trials.start()
        self.report({"build_seconds": building, "first_call_seconds": first_call})
        if self.job.profile:
            inputs = problem.fresh_inputs()
            with torch.cuda.profiler.profile():
                candidate.call(inputs)
            return

        self.begin("correctness")
        self.report(trials.check(self.job.trials, self.warn))
        self.begin("timing")
        roof = cost.roofline(problem, gpu)
        times = timing.measure(trials, roof, gpu, self.warn)
        self.report(times)
        self.begin("cost")
        costs = cost.measure(problem, candidate, roof, times)
        self.report(costs)
        again = partial(cost.launches_of, problem, candidate)
        cost.check_writing(costs, again, trials.written, gpu)
        # Last, since a second instance of the candidate may overwrite the first one's globals.
        self.begin("weights")
        self.report(weights.check(trials, candidate_class, trivial, self.warn))
        guard.check()


def main(folder: Path) -> None:
    job = Job(**json.loads((folder / "job.json").read_text()))
    with (folder / "events").open("a") as events, torch.no_grad():
        Stages(job, events).run()
    if not job.profile:
        sys.stdout.flush()
        os._exit(0)  # a thread that the candidate left running must not hold up the verdict
