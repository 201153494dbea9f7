"""The small frame that a file holds with its results, so that any machine can check itself."""

import contextlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _core
from vicino._export.conditions import Condition
from vicino._optimize.graphs import Size, shape_of, value_of
from vicino._optimize.reference import Reference
from vicino._optimize.verify import TIMES_THE_NOISE

MOST_ROWS = 2048
MOST_CLOUDS = 2
QUANTILES = 256
PERIOD = 65521  # elements of a larger input that are stored; a prime, so that no two rows are alike


class Sample(NamedTuple):
    tensors: dict[str, Tensor]
    sizes: dict[Size, int]
    expected: list[tuple[list[int], float, bool]]


def shortened(reference: Reference, examples: list[Tensor], least: dict[Size, int]) -> list[Tensor]:
    shapes = [shape_of(value_of(node)) for node in reference.inputs]
    varying = [[size for size in shape if not isinstance(size, int)] for shape in shapes]
    rows = {sizes[-1] for sizes in varying if sizes}
    ends = {size: max(MOST_ROWS if size in rows else MOST_CLOUDS, least[size]) for size in least}
    return [
        example[tuple(slice(ends.get(size)) for size in shape)]
        for example, shape in zip(examples, shapes, strict=True)
    ]


def stored_part(x: Tensor, is_fixed: bool) -> Tensor:
    """Repeating rows of points or sites would change what they mean, so those are stored whole."""
    return x.flatten()[:PERIOD] if is_fixed else x.flatten()


def sample_of(
    reference: Reference,
    examples: list[Tensor],
    least: dict[Size, int],
    conditions: list[Condition],
) -> Sample:
    # Shortened inputs may be invalid, as when offsets count the rows.
    with contextlib.suppress(ValueError, IndexError, RuntimeError):
        # On a GPU, an index that the shortening has put out of range would end the process.
        inputs = shortened(reference, examples, least)
        if any(x.is_cuda and x.dim() == 1 and not x.is_floating_point() for x in examples):
            inputs = examples
        sample = results_for(reference, inputs)
        if all(one.margin.subs(sample.sizes) >= 0 for one in conditions):
            return sample
    return results_for(reference, examples)


def stored_values(result: Tensor, hangs_on_choice: bool) -> Tensor:
    """Rounding can reorder a detector's boxes, but hardly changes their numbers' quantiles."""
    values = result.double().flatten()
    if not hangs_on_choice or len(values) == 0:
        return values[:: _core.sample_step(len(values))]
    places = (2 * torch.arange(QUANTILES) + 1) * len(values) // (2 * QUANTILES)
    return values.nan_to_num(torch.inf, torch.inf, -torch.inf).sort()[0][places]


def results_for(reference: Reference, inputs: list[Tensor]) -> Sample:
    shapes = [shape_of(value_of(node)) for node in reference.inputs]
    parts = [
        stored_part(x, all(isinstance(size, int) for size in shape))
        for x, shape in zip(inputs, shapes, strict=True)
    ]
    inputs = [
        part.repeat(x.numel() // max(len(part), 1) + 1)[: x.numel()].view(x.shape)
        for part, x in zip(parts, inputs, strict=True)
    ]
    wanted, sizes = reference.with_sizes(inputs)
    noisy = reference(inputs, torch.Generator(inputs[0].device).manual_seed(0))
    tensors = {f"sample.{number}": part for number, part in enumerate(parts)}
    expected: list[Any] = []
    for result, other, is_chosen in zip(wanted, noisy, reference.hang_on_choices(), strict=True):
        values, others = (stored_values(one, is_chosen) for one in (result, other))
        tolerance = 0.0
        if result.is_floating_point() and len(values) > 0:
            tolerance = (
                2 * torch.finfo(result.dtype).eps * float(values.abs().nan_to_num(0, 0, 0).max())
            )
        if len(values) == len(others) > 0:
            errors = (others - values).abs().nan_to_num(0, 0, 0)
            tolerance += TIMES_THE_NOISE * float(errors.quantile(0.9 if is_chosen else 1))
        tensors[f"result.{len(expected)}"] = values
        expected.append((list(result.shape), tolerance, is_chosen))
    return Sample(tensors, sizes, expected)
