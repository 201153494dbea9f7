"""The programs of one function: a few, for the kinds of input that come most."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vicino import _core
from vicino._optimize.nesting import NotCaptured, flatten, summary_of, unflatten
from vicino._optimize.program import Program, TooFewSites
from vicino._optimize.replay import CAPTURING
from vicino._optimize.state import TRACING
from vicino._optimize.trace import HasSites, Input, trace
from vicino._optimize.verify import difference

MOST_PROGRAMS = 8
MOST_COUNTED = 256  # kinds of input without a program
FEWEST_ROWS = 32  # of an input that is taken for a frame's points or sites
CHANGES_ITSELF = "it changes its own attributes"


class Differs(RuntimeError):
    """A rewritten graph does not give the model's result."""


def convolutions_use_tf32() -> bool:
    """From torch 2.9 on, reading the older switch raises once anyone has set the newer."""
    convolutions = getattr(torch.backends.cudnn, "conv", None)
    if convolutions is not None:
        return bool(convolutions.fp32_precision == "tf32")
    return bool(torch.backends.cudnn.allow_tf32)


def settings_for(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """What else decides the operators that a model calls."""
    casts = [
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        for kind in ("cpu", "cuda")
    ]
    return *casts, any(tensor.is_cuda for tensor in tensors) and convolutions_use_tf32()


def copy_like(tensor: Tensor) -> Tensor:
    """With its gaps, unless elements overlap."""
    if TRACING.overlap_of(tensor) == 1:
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


class Programs:
    """`original()` returns the function to trace, and one that says if a call left it as it was."""

    def __init__(self, original: Callable[[], tuple[Any, Callable[[], bool]]]) -> None:
        self.original = original
        self.has_rows = False  # it is a sparse network, whose frames differ in size
        self.known: OrderedDict[Any, Program | str] = OrderedDict()  # a text says why there is none
        self.sightings: OrderedDict[Any, int] = OrderedDict()
        # Making a program takes seconds. If sizes keep changing, fewer and fewer get one.
        self.patience = 2

    def are_all_refused(self) -> bool:
        """Then a change to the module can spoil no program, and is unlikely to allow one."""
        known = list(self.known.values())
        return bool(known) and all(isinstance(one, str) and one != CHANGES_ITSELF for one in known)

    def inputs_of(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        inputs = []
        counts: dict[int, int] = {}
        for tensor in tensors:
            shape = tensor.shape
            if self.has_rows and 1 <= len(shape) <= 2 and shape[0] >= FEWEST_ROWS:
                shape = (counts.setdefault(shape[0], -1 - len(counts)), *shape[1:])  # type: ignore[assignment]
            inputs.append((shape, tensor.stride(), tensor.dtype, tensor.device))
        return tuple(inputs)

    def find(self, form: Any, tensors: list[Tensor], at_once: bool) -> Program | str | None:
        """None if this kind of input has not yet come often enough."""
        key = form, self.inputs_of(tensors), settings_for(tensors)
        if (found := self.known.get(key)) is not None:
            try:
                self.known.move_to_end(key)
            except KeyError:  # another thread has just dropped it
                return found
            return found
        # Other threads need not wait for a program. They have torch.
        if not CAPTURING.acquire(blocking=at_once):
            return None
        try:
            if key in self.known or (not at_once and not self.is_due(key)):
                return self.known.get(key)
            try:
                with torch.inference_mode(False), torch.no_grad():
                    found = self.make(form, tensors)
            except (NotCaptured, Differs) as error:
                if at_once and isinstance(error, Differs):
                    raise
                found = str(error)
            except TooFewSites:
                return None
            self.known[form, self.inputs_of(tensors), key[2]] = found
            if len(self.known) > MOST_PROGRAMS:
                self.known.popitem(last=False)
                self.patience *= 2
            return found
        finally:
            CAPTURING.release()

    def is_due(self, key: Any) -> bool:
        self.sightings[key] = count = self.sightings.pop(key, 0) + 1
        if count >= self.patience or len(self.sightings) > MOST_COUNTED:
            self.sightings.popitem(last=count >= self.patience)
        return count >= self.patience

    def make(self, form: Any, tensors: list[Tensor]) -> Program:
        function, is_unchanged = self.original()
        inputs = [Input(*one) for one in self.inputs_of(tensors)]
        try:
            traced = trace(function, form, inputs, self.has_rows)
        except HasSites:
            self.has_rows = True
            return self.make(form, tensors)
        if not is_unchanged():
            raise NotCaptured(CHANGES_ITSELF)

        def result_of(call: Callable[[list[Tensor]], Any]) -> Any:
            copies = list(map(copy_like, tensors))
            gpus = {tensor.device for tensor in tensors if tensor.is_cuda}
            with torch.random.fork_rng(gpus):
                return call(copies), [copies[number] for number in traced.written]

        def in_torch(copies: list[Tensor]) -> Any:
            arguments, keywords = unflatten(form, copies)
            return function(*arguments, **keywords)

        expected = result_of(in_torch)
        try:
            with TRACING.without_autocast():
                program = Program(traced, inputs, settings_for(tensors)[-1])
            result_of(program.start_graph)
            result = result_of(program)
        except (NotCaptured, TooFewSites):
            raise
        except Exception as error:  # the model itself has just run
            raise NotCaptured(f"rewriting it failed ({summary_of(error)})") from error
        if why := difference(result, expected, program.rounding):
            raise Differs(f"its rewritten form gives another result: {why}")
        return program

    def call(self, fallback: Any, arguments: Any, keywords: Any, at_once: bool = False) -> Any:
        """`fallback(reason)` is called where there is no program. The reason may be None."""
        tensors: list[Tensor] = []
        try:
            form = flatten((arguments, keywords), tensors)
        except NotCaptured as error:
            return fallback(str(error))
        if _core.is_watched(*tensors):
            return fallback(None)
        gpu = next((tensor.get_device() for tensor in tensors if tensor.is_cuda), None)
        if gpu is not None:
            _core.raise_bad_value(gpu)  # a replay makes no call that would
        is_captured = gpu is not None and torch.cuda.is_current_stream_capturing()
        if is_captured:
            found = self.known.get((form, self.inputs_of(tensors), settings_for(tensors)))
        else:
            found = self.find(form, tensors, at_once)
        if not isinstance(found, Program):
            return fallback(found)
        if found.written and len({t.untyped_storage().data_ptr() for t in tensors}) < len(tensors):
            return fallback(None)
        try:
            return found(tensors, may_replay=not is_captured)
        except TooFewSites:
            return fallback(None)

    def report(self) -> list[str]:
        lines = []
        for (_, inputs, _), found in list(self.known.items()):
            if isinstance(found, Program):
                lines.append(f"for {', '.join(map(described, inputs)) or 'no tensors'}:")
                lines += [f"  {line}" for line in found.report()]
        return lines


def described(one: Any) -> str:
    shape, _, dtype, device = one
    sizes = ", ".join("any" if size < 0 else str(size) for size in shape)
    return f"{str(dtype).removeprefix('torch.')} ({sizes}) on {device}"
