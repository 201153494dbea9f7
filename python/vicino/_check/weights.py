"""Tries the candidate with other values in the weights whose initial values hide faults.

A new norm is the identity, and a zero or a small layer scale switches a whole branch off. So both
models are built again, and such *trivial* weights get random values. That can be done at two times:

- After construction, weight by weight. This misses a copy that the candidate made in `__init__`,
  such as a norm folded into a convolution, and a weight that it stores in another form.
- During construction, in each weight before it is used, or in every trivial tensor as torch makes
  it. This reaches such copies, but may miss a weight or change a mask, so a mismatch is no proof.

A candidate fails only if the first way gives a wrong result, and the second shows that the result
depends on no trivial tensor that the first one missed.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from vicino._check import probes, settings
from vicino._check.job import Facts, Rejected, some
from vicino._check.outputs import Errors, Outputs, elements, flatten
from vicino._check.subject import Subject, copied
from vicino._check.trials import Trials, Warn

Scope = Literal["weights", "tensors"]

NEGLIGIBLE = 1e-3  # a random weight is trivial if all of it is smaller
SMALL = 0.25  # of a typical weight; a smaller one is scaled up, so that its branch shows
PATIENCE = 3.0  # seconds for a redrawing build, beside ten times an ordinary one
STATISTIC = re.compile("running|mean|var|std")  # in the name of a norm's buffer


def is_trivial(tensor: Tensor) -> bool:
    """Constant, or only zeros and ones, or negligible."""
    dense = tensor.layout == torch.strided and not (is_lazy(tensor) or tensor.is_meta)
    if not (dense and tensor.is_floating_point() and tensor.numel()):
        return False
    least, most = (float(bound) for bound in tensor.detach().float().aminmax())
    if least == most or max(-least, most) < NEGLIGIBLE:
        return True
    return (least, most) == (0, 1) and bool(((tensor == 0) | (tensor == 1)).all())


def is_vector(tensor: Tensor) -> bool:
    return tensor.squeeze().dim() <= 1


def redrawn(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Values keep their signs, and zeros in a vector turn positive, so a variance stays valid."""
    old = tensor.detach().double().cpu()
    noise = torch.rand(old.shape, generator=generator, dtype=old.dtype, device="cpu")
    if is_vector(old):
        typical, for_zeros = 0.5, 0.25 + noise / 2
    else:
        typical = old[0].numel() ** -0.5  # keeps the size of a layer's outputs
        for_zeros = (2 * noise - 1) * typical
    largest = float(old.abs().max())
    gain = typical / largest if 0 < largest < SMALL * typical else 1
    # No factor is near 1, so even a single number changes by a quarter.
    factors = noise / 2 + torch.where(noise < 0.5, 0.5, 1.0)
    return (old * gain * factors).where(old != 0, for_zeros).to(tensor)


class RedrawingMode(TorchFunctionMode):
    """Redraws trivial weights before each use, or also every trivial tensor that torch returns.

    Equal tensors get equal values, so two models agree however they name and order theirs.
    """

    def __init__(self, scope: Scope, seconds: float) -> None:
        super().__init__()
        self.scope = scope
        self.deadline = time.monotonic() + seconds
        self.statistics: dict[int, Tensor] = {}

    def note_buffer(self, _: torch.nn.Module, name: str, buffer: Tensor) -> None:
        if isinstance(buffer, Tensor) and STATISTIC.search(name):
            self.statistics[id(buffer)] = buffer

    @staticmethod
    def redraw(tensor: Tensor) -> None:
        if tensor.numel() == 1:  # it stays trivial, so a second visit must change nothing
            tensor.data.fill_(0.625)
        else:
            tensor.data.copy_(redrawn(tensor, torch.Generator().manual_seed(tensor.numel())))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # An initialiser that draws until its values are in range may never be content with ours.
        if time.monotonic() > self.deadline:
            raise TimeoutError("a model's __init__ does not end with other values in its tensors")
        for value in args:
            is_weight = isinstance(value, torch.nn.Parameter) or id(value) in self.statistics
            if is_weight and is_trivial(value):
                self.redraw(value)
        result = func(*args, **(kwargs or {}))
        # A single number that is no weight is a bound or a rate, as a rule.
        changes = self.scope == "tensors" and isinstance(result, Tensor) and is_trivial(result)
        if changes and result.numel() > 1:
            self.redraw(result)
        return result


def tensors_of(subject: Subject) -> Outputs:
    model = subject.model
    buffers = dict(model.named_buffers()) if isinstance(model, torch.nn.Module) else {}
    return probes.weights_of(subject) | buffers


def trivial_weights(reference: Subject) -> Iterator[str]:
    """Leaves out the problem's constants: frozen matrices, and buffers other than a norm's."""
    tensors, parameters = tensors_of(reference), probes.weights_of(reference)
    buffers = (name.rpartition(".") for name in tensors.keys() - parameters.keys())
    norms = {layer for layer, _, name in buffers if STATISTIC.search(name)}
    for name, tensor in tensors.items():
        learned = name in parameters or name.rpartition(".")[0] in norms
        if learned and is_trivial(tensor) and (tensor.requires_grad or is_vector(tensor)):
            yield name


def counterparts(reference: Outputs, candidate: Outputs) -> dict[str, str]:
    """Pairs equal tensors by name, then by a name's last word, then by value, where unambiguous."""
    sides = [
        {name: hash(elements(tensor).double().numpy().tobytes()) for name, tensor in side.items()}
        for side in (reference, candidate)
    ]
    labels: list[Callable[[str], str]] = [str, lambda name: name.rpartition(".")[2], lambda _: ""]
    pairs = {}
    for label in labels:
        groups: dict[Any, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for number, side in enumerate(sides):
            for name, digest in side.items():
                groups[label(name), digest][number].append(name)
        for left, right in groups.values():
            if len(left) == len(right) == 1:
                pairs[left[0]] = right[0]
                del sides[0][left[0]], sides[1][right[0]]
    return pairs


def assign(subject: Subject, values: Outputs) -> None:
    tensors = tensors_of(subject)
    for name, value in values.items():
        tensors[name].copy_(value.reshape(tensors[name].shape))


class WeightTrial:
    """Each model is called once, straight after it is built, so no cache of its weights is old."""

    def __init__(self, trials: Trials, classes: dict[str, Any], names: list[str]) -> None:
        self.trials = trials
        self.classes = classes
        self.slowest_build = 0.0
        self.inputs = trials.problem.fresh_inputs()
        reference = self.build("reference")
        tensors = tensors_of(reference)
        self.initial = {name: tensors[name].clone() for name in names}
        generator = torch.Generator().manual_seed(reference.seed)
        self.values = {name: redrawn(old, generator) for name, old in self.initial.items()}
        assign(reference, self.values)
        self.reference = reference

    def build(self, name: str, redraw: Scope | None = None) -> Subject:
        self.trials.on_progress()
        settings.apply(self.trials.subjects[name].settings)
        construct = partial(self.trials.problem.construct, self.classes[name])
        if redraw:
            mode = RedrawingMode(redraw, PATIENCE + 10 * self.slowest_build)
            with mode, register_module_buffer_registration_hook(mode.note_buffer):
                subject = construct()
        else:
            start = time.monotonic()
            subject = construct()
            self.slowest_build = max(self.slowest_build, time.monotonic() - start)
        if any(map(is_lazy, tensors_of(subject).values())):
            self.output(subject)
        return subject

    def output(self, subject: Subject) -> Outputs:
        outputs: Outputs = copied(flatten(subject.call(copied(self.inputs)).output))
        return outputs

    def difference(self, got: Outputs, reference: Subject) -> str | None:
        expected = self.output(reference)
        if any(tensor.numel() and tensor.isnan().all() for tensor in expected.values()):
            raise ValueError("with other values the reference gives only NaN")
        moves = cache(partial(probes.moves, reference, self.inputs, expected))
        try:
            errors = Errors(self.trials.tolerance).add(got, expected, moves)
        except Rejected as other_form:
            return str(other_form)
        return errors.describe() if errors.mismatches else None

    def misses_weights(self, pairs: dict[str, str], got: Outputs) -> bool:
        """Whether the candidate's result depends on trivial tensors that `pairs` does not reach."""
        theirs = tensors_of(self.build("reference", redraw="tensors"))
        candidate = self.build("candidate", redraw="tensors")
        mine = tensors_of(candidate)
        for name, partner in pairs.items():
            # They differ if the candidate transposes that weight, or folds another one into it.
            one, other = elements(theirs[name]).double(), elements(mine[partner]).double()
            if torch.allclose(one, other, rtol=1e-2, atol=1e-4):
                assign(candidate, {partner: self.values[name]})
        return not self.trials.matches(self.output(candidate), got)

    def agrees_when_built_anew(self, scope: Scope) -> bool:
        got = self.output(self.build("candidate", redraw=scope))
        reference = self.build("reference", redraw=scope)
        tensors = tensors_of(reference)
        reached = not any(tensors[name].equal(old) for name, old in self.initial.items())
        return reached and not self.difference(got, reference)

    def is_conclusive(self) -> bool:
        """True if the candidate is right. Raises `Rejected` if it is certainly wrong."""
        candidate = self.build("candidate")
        trivial = {name: t for name, t in tensors_of(candidate).items() if is_trivial(t)}
        pairs = counterparts(self.initial, trivial)
        assign(candidate, {partner: self.values[name] for name, partner in pairs.items()})
        got = self.output(candidate)
        del candidate, trivial
        if not (difference := self.difference(got, self.reference)):
            return True
        missed = self.misses_weights(pairs, got)
        renamed = any(name != partner for name, partner in pairs.items())
        if (missed or renamed) and any(map(self.agrees_when_built_anew, get_args(Scope))):
            return True
        if missed:
            return False
        absent = [name for name in self.values if name not in pairs]
        raise Rejected(
            "ignores_weights",
            f"it is right only at the initial values of {some(absent or list(self.values))}, "
            f"which training would change. With other values, {difference}. "
            "It must hold those weights, and use them as the reference does",
        )


def check(trials: Trials, candidate_class: Any, names: list[str], warn: Warn) -> Facts:
    """`names` are the reference's trivial weights."""
    classes = {"reference": trials.problem.module.Model, "candidate": candidate_class}
    try:
        checked = not names or WeightTrial(trials, classes, names).is_conclusive()
        cause = (
            "it is wrong once they change, but it may have copied them in __init__ in a way that "
            "the checker cannot follow. Keep the reference's names, and fold in the first call"
        )
    except Rejected:
        raise
    except Exception as error:
        checked, cause = False, f"trying other values raised {error!r}"
    if not checked:
        warn("unchecked_weights", f"{some(names)} passed only at their initial values: {cause}")
    return {"changed": names, "checked": checked}
