"""Questions about the reference. They are put to copies, so that its own state stays in step."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from vicino._check.outputs import Errors, Outputs, elements, flatten
from vicino._check.subject import Inputs, Subject, copied, tensors_in

DRAWS = 4
SHAKE = 0.01
LEAST_SAMPLE = 32  # elements, for an input's signs to be no accident


def weights_of(subject: Subject) -> Outputs:
    model = subject.model
    return dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}


def twin_of(subject: Subject) -> Subject:
    twin = copy.copy(subject)
    twin.model = copy.deepcopy(subject.model)
    return twin


def shake(tensor: Tensor, generator: torch.Generator) -> None:
    if tensor.layout == torch.strided and (tensor.is_floating_point() or tensor.is_complex()):
        noise = torch.rand(tensor.shape, generator=generator, device=tensor.device)
        tensor.data = (tensor * (1 + SHAKE * (2 * noise - 1))).to(tensor.dtype)


def moves(reference: Subject, inputs: Inputs, expected: Outputs) -> Outputs:
    """The most that each element moves when each input and weight is scaled by up to 1%.

    An output is left out if nothing moves it or its shape changes, and all are if the reference
    cannot be copied or refuses such inputs.
    """
    generator = torch.Generator(reference.device).manual_seed(reference.seed)
    wanted = {name: elements(tensor).double() for name, tensor in expected.items()}
    most = {name: torch.zeros_like(values) for name, values in wanted.items()}
    for _ in range(DRAWS):
        try:
            twin, shaken = twin_of(reference), copied(inputs)
            for tensor in (*tensors_in(shaken), *weights_of(twin).values()):
                shake(tensor, generator)
            result = flatten(twin.call(shaken).output)
        except Exception:
            return {}
        for name in list(most):
            if name in result and result[name].shape == expected[name].shape:
                move = (elements(result[name]).double() - wanted[name]).abs_()
                most[name].copy_(most[name].maximum(move.nan_to_num_(torch.inf)))
            else:
                del most[name]
    return {name: move for name, move in most.items() if move.any()}


def is_random(reference: Subject, inputs: Inputs, tolerance: float | None) -> bool:
    try:
        twins = [twin_of(reference), twin_of(reference)]
        twins[1].seed += 1
        one, other = (flatten(twin.call(copied(inputs)).output) for twin in twins)
        return Errors(tolerance).add(one, other).mismatches > 0
    except Exception:
        return False


def differing_weights(reference: Subject, candidate: Subject) -> Iterator[str]:
    """The reference's weights whose values are in none of the candidate's of the same size."""
    held = [elements(tensor).double().sort().values for tensor in weights_of(candidate).values()]
    for name, weight in weights_of(reference).items():
        values = elements(weight).double().sort().values
        alike = [other for other in held if len(other) == len(values)]
        if alike and not any(torch.allclose(other, values, 1e-2, 1e-6) for other in alike):
            yield name


def one_sided(inputs: Inputs) -> Iterator[str]:
    for number, tensor in enumerate(tensors_in(inputs)):
        if tensor.is_floating_point() and len(values := elements(tensor)) >= LEAST_SAMPLE:
            for side, found in (("negative", values < 0), ("positive", values > 0)):
                if not found.any():
                    yield f"input {number} is never {side}"
