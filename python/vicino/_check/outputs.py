"""A model's outputs, and their comparison with the reference's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vicino._check.job import Facts, Rejected
from vicino._core import Comparison, compare, typical_size

Outputs = dict[str, Tensor]
Moves = Callable[[], Outputs]  # how far each element of the reference moves when its inputs do

# An element may be off by this much of its own size, plus a margin: see `Errors.judge`.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def flatten(value: Any, name: str = "output") -> Outputs:
    """The tensors and numbers in a result, by name. Anything that could be lazy is refused."""
    kind = type(value)
    if kind in {torch.Tensor, torch.nn.Parameter}:
        return {name: value}
    if kind in {bool, int, float}:
        return {name: torch.from_numpy(np.array(value))}
    if value is None:
        return {}
    if isinstance(value, Tensor):
        raise Rejected(
            "lazy_output",
            f"{name} is a {kind.__name__}, a tensor subclass that could put off its work",
        )
    for base in (tuple, list, dict):
        if isinstance(value, base):
            # The base type's own methods give what is stored, whatever a subclass overrides.
            items = dict.items(value) if base is dict else enumerate(base.__iter__(value))  # type: ignore[arg-type]
            return {
                path: leaf
                for key, item in items
                for path, leaf in flatten(item, f"{name}[{key!r}]").items()
            }
    raise Rejected("wrong_form", f"{name} is a {kind.__name__}; it must be a tensor or a number")


def elements(tensor: Tensor) -> Tensor:
    """In one row on the CPU, and in a type that C++ compares, with no value changed."""
    tensor = tensor.detach().to_dense().resolve_conj().resolve_neg().contiguous().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if tensor.dtype not in TOLERANCES:
        tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
    return tensor.reshape(-1)


def check_form(got: Outputs, expected: Outputs) -> None:
    if got.keys() != expected.keys():
        raise Rejected(
            "wrong_form",
            f"it returns {', '.join(got) or 'nothing'}, but the reference {', '.join(expected)}",
        )
    for name, want in expected.items():
        for what in ("shape", "dtype", "device"):
            mine, theirs = (getattr(tensor, what) for tensor in (got[name], want))
            if mine != theirs:
                raise Rejected(
                    "wrong_form", f"the {what} of {name} is {mine}; the reference's is {theirs}"
                )


@dataclass
class Errors:
    """Adds up over outputs and calls."""

    tolerance: float | None = None  # by default, each type's own
    elements: int = 0
    mismatches: int = 0
    max_error: float = 0
    total_error: float = 0
    max_relative_error: float = 0
    first: Facts | None = None
    bounds: dict[str, Facts] = field(default_factory=dict)

    def judge(self, name: str, have: Tensor, want: Tensor, moves: Moves | None) -> Comparison:
        """An element's margin is how far it moves, kept between a rounding and T times typical.

        So a sum that cancels may be as far off as its terms' roundings put it, while a small
        value that is well determined, as at the start of a scan, must be right in itself.
        """
        relative = least = most = 0.0
        if want.is_floating_point() and self.tolerance != 0:
            relative = self.tolerance or TOLERANCES[want.dtype]
            typical = typical_size(want)
            most = relative * typical
            least = min(16 * torch.finfo(want.dtype).eps * typical, most)
        self.bounds[name] = {"relative": relative, "absolute": most}
        # Moves cost several calls of the reference, so they are asked for only where they decide.
        strict = compare(have, want, relative, least)
        if strict.mismatches == 0 or least == most:
            return strict
        loose = compare(have, want, relative, most)
        if moves is None or loose.mismatches == strict.mismatches or name not in moves():
            return loose
        return compare(have, want, relative, least, moves()[name].clamp(max=most).numpy())

    def add(self, got: Outputs, expected: Outputs, moves: Moves | None = None) -> "Errors":
        """Without `moves`, every element has the widest margin."""
        check_form(got, expected)
        for name, tensor in expected.items():
            have, want = elements(got[name]), elements(tensor)
            found = self.judge(name, have, want, moves)
            self.elements += len(want)
            self.mismatches += found.mismatches
            self.max_error = max(self.max_error, found.max_error)
            self.total_error += found.mean_error * len(want)
            self.max_relative_error = max(self.max_relative_error, found.max_relative_error)
            if self.first is None and found.first is not None:
                shape = (*tensor.shape, 2) if tensor.is_complex() else tensor.shape
                self.first = {
                    "output": name,
                    "index": [int(i) for i in np.unravel_index(found.first, shape)],
                    "got": have[found.first].item(),
                    "expected": want[found.first].item(),
                }
        return self

    def facts(self) -> Facts:
        return {
            "elements": self.elements,
            "mismatches": self.mismatches,
            "first_mismatch": self.first,
            "max_absolute_error": self.max_error,
            "mean_absolute_error": self.total_error / max(self.elements, 1),
            "max_relative_error": self.max_relative_error,
            "tolerances": self.bounds,
        }

    def describe(self) -> str:
        assert self.first is not None
        return (
            f"{self.mismatches:,} of {self.elements:,} elements are wrong. The first is "
            "{output}{index}: {got!r}, where {expected!r} was expected".format(**self.first)
        )
