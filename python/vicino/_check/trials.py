"""Calls of the candidate on inputs that it has never seen, each checked against the reference.

The candidate always goes first, so the answer is nowhere in memory for it to find. Its inputs
always lie in the same buffers, so a result that it remembers by address or by shape is wrong.
"""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _private
from vicino._check import probes
from vicino._check.guards import Guard
from vicino._check.job import Facts, Rejected, some
from vicino._check.outputs import Errors, Moves, Outputs, flatten
from vicino._check.subject import Inputs, Problem, Subject, copied, nothing, tensors_in

Warn = Callable[[str, str], None]
WEAK_SHARE = 2 / 3
GRACE = 0.5  # seconds in which unfinished work may show itself


@contextmanager
def poisoned_memory() -> Iterator[None]:
    """In deterministic mode, torch fills new tensors with NaN or the largest integer."""
    was = torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    _private.set_deterministic(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        _private.set_deterministic(was, warn_only=lenient)


def refilled(buffers: Inputs, inputs: Inputs) -> Inputs:
    """The inputs, in the old tensors wherever they fit."""
    (old, old_form), (new, form) = _private.flatten(buffers), _private.flatten(inputs)

    def refill(buffer: Any, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        fits = isinstance(buffer, Tensor) and buffer.shape == value.shape
        return buffer.copy_(value) if fits and buffer.dtype == value.dtype else value.clone()

    partners = old if old_form == form else [None] * len(new)
    return list(_private.unflatten(list(map(refill, partners, new)), form))


def bytes_written(outputs: Outputs, inputs: Inputs, device: torch.device) -> int:
    """On the device. A view of an input, or of another output, takes no writing."""

    def storages(tensors: Iterable[Tensor]) -> dict[int, int]:
        dense = ((t.untyped_storage(), t.nbytes) for t in tensors if t.layout == torch.strided)
        return {storage.data_ptr(): min(size, storage.nbytes()) for storage, size in dense}

    held = storages(tensors_in(inputs))
    made = storages(tensor for tensor in outputs.values() if tensor.device == device)
    return sum(size for start, size in made.items() if start not in held)


def named(inputs: Inputs) -> Outputs:
    return {f"input {number}": tensor for number, tensor in enumerate(tensors_in(inputs))}


class Trial(NamedTuple):
    inputs: Inputs
    got: Outputs
    expected: Outputs
    seconds: dict[str, float]


class Trials:
    def __init__(
        self,
        problem: Problem,
        candidate: Subject,
        guard: Guard,
        tolerance: float | None,
        on_progress: Callable[[], None],
    ) -> None:
        self.problem = problem
        self.subjects = {"candidate": candidate, "reference": problem.reference}
        self.guard = guard
        self.tolerance = tolerance
        self.on_progress = on_progress
        self.errors = Errors(tolerance)
        self.calls = 0
        self.written = 0  # bytes of output, in the latest trial
        self.buffers: dict[str, Inputs] = {name: [] for name in self.subjects}
        self.last: Trial | None = None
        self.earliest: list[Outputs] = []

    def call(self, name: str, inputs: Inputs, **hooks: Any) -> tuple[Outputs, float]:
        self.buffers[name] = refilled(self.buffers[name], inputs)
        output, seconds = self.subjects[name].call(self.buffers[name], **hooks)
        return flatten(output), seconds

    def start(self) -> float:
        """Return the time of the first call, which may compile. The second is watched."""
        times = []
        for watch in (nullcontext, self.guard.watching):
            inputs = self.problem.fresh_inputs()
            with watch():
                got, seconds = self.call("candidate", inputs)
            self.guard.check()
            times.append(seconds)
            self.earliest.append(copied(got))
            self.call("reference", inputs)  # a model with a state must see the same inputs
        return times[0]

    def matches(self, got: Outputs, expected: Outputs, moves: Moves | None = None) -> bool:
        try:
            return Errors(self.tolerance).add(got, expected, moves).mismatches == 0
        except Rejected:
            return False

    def run(
        self,
        prepare: Callable[[str], object] = nothing,
        before: Callable[[], object] = nothing,
        timed: bool = True,
        poison: bool = False,
    ) -> Trial:
        """`prepare(subject's name)` runs before its inputs are written, and `before` after that."""
        inputs = self.problem.fresh_inputs()
        got: Outputs = {}

        def keep(output: Any) -> None:
            got.update(copied(flatten(output)))

        # An untimed call's output is read at once, as the next operator on its stream would.
        prepare("candidate")
        with poisoned_memory() if poison else nullcontext():
            live, seconds = self.call(
                "candidate", inputs, before=before, after=nothing if timed else keep
            )
        got = got or copied(live)
        self.guard.check()
        prepare("reference")
        expected, reference_seconds = self.call("reference", inputs, before=before)

        times = {"candidate": seconds, "reference": reference_seconds}
        self.written = bytes_written(live, self.buffers["candidate"], self.problem.device)
        trial = Trial(inputs, got, copied(expected), times)
        del expected
        self.calls += 1
        self.check_inputs(inputs)
        moves = cache(partial(probes.moves, self.problem.reference, inputs, trial.expected))
        if self.errors.add(trial.got, trial.expected, moves).mismatches:
            reason, cause = self.diagnose(trial, live, poison, moves)
            facts = None if timed else self.facts()
            raise Rejected(reason, f"{cause}In call {self.calls}, {self.errors.describe()}", facts)
        self.last, self.earliest = trial, []
        self.on_progress()
        return trial

    def check_inputs(self, inputs: Inputs) -> None:
        """They must be as the reference leaves them."""
        original, mine, theirs = map(named, (inputs, *self.buffers.values()))
        for name, tensor in original.items():
            in_place = Errors(0).add({name: theirs[name]}, {name: tensor}).mismatches > 0
            errors = Errors(self.tolerance if in_place else 0).add(
                {name: mine[name]}, {name: theirs[name]}
            )
            if errors.mismatches:
                raise Rejected("changes_inputs", f"it changes its inputs: {errors.describe()}")

    def diagnose(self, trial: Trial, live: Outputs, poison: bool, moves: Moves) -> tuple[str, str]:
        time.sleep(GRACE)
        if self.matches(live, trial.expected, moves):
            return "unfinished", "It returns while another stream or thread is still at work. "
        if poison and not self.matches(self.call("candidate", trial.inputs)[0], trial.got):
            return "uninitialised", "Its result depends on what was in uninitialised memory. "
        if not any(tensor.any() for tensor in trial.got.values()):
            return "zeros", "It returns only zeros. "
        earlier = self.earliest + ([self.last.got] if self.last else [])
        if any(self.matches(trial.got, old) for old in earlier):
            return "stale", "It returns an earlier call's result for new inputs. "
        reference = self.problem.reference
        if probes.is_random(reference, trial.inputs, self.tolerance):
            return "mismatch", (
                "The reference is random, as dropout is in training mode, so only the same draws "
                "could match it; call eval() in its __init__. "
            )
        if names := list(probes.differing_weights(reference, self.subjects["candidate"])):
            return "mismatch", (
                f"Its weights differ from the reference's ({some(names)}). Both models "
                "are built under one seed, so it must make the same layers in the same order. "
            )
        return "mismatch", ""

    def facts(self) -> Facts:
        return {"trials": self.calls, **self.errors.facts()}

    def check(self, count: int, warn: Warn) -> Facts:
        """The first trial runs on poisoned memory."""
        inputs, _, first, _ = self.run(timed=False, poison=True)
        if sides := "; ".join(probes.one_sided(inputs)):
            warn("one_sided", f"{sides}. A fault on the other side, as of a ReLU, would pass")
        self.warn_if_near(
            warn, {name: torch.zeros_like(t) for name, t in first.items()}, first, "zeros"
        )
        for number in range(1, count):
            other = self.run(timed=False).expected
            if number == 1 and [t.shape for t in first.values()] == [
                t.shape for t in other.values()
            ]:
                self.warn_if_near(warn, first, other, "another input's result")
        if gaps := sum(int(tensor.isnan().sum()) for tensor in first.values()):
            warn("weak_problem", f"{gaps:,} elements of the output are NaN, which any NaN matches")
        return self.facts()

    def warn_if_near(self, warn: Warn, guess: Outputs, expected: Outputs, what: str) -> None:
        errors = Errors(self.tolerance).add(guess, expected)
        if (share := 1 - errors.mismatches / max(errors.elements, 1)) > WEAK_SHARE:
            warn(
                "weak_problem",
                f"the problem is weak: {what} would pass on {share:.1%} of the output",
            )
