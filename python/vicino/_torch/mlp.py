"""The fused MLP in torch. Its parameters are one vector, as include/vicino/mlp.hpp describes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, linear

from vicino import _core
from vicino._rows import Groups, batch_moments
from vicino._torch.operator import Operator

VALUES, STATISTICS, WINNERS = range(3)  # how many results a call has
ARGUMENTS = (
    "Tensor parameters, Tensor? features, Tensor? query_features, Tensor? points, Tensor? queries,"
    " Tensor? indices, int[] widths, float[] slopes, float[] epsilons, bool[] takes_batch,"
    " float position_scale, ScalarType dtype"
)
DIFFERENTIABLE = 5  # of those


class Settings(NamedTuple):
    widths: list[int]
    slopes: list[float]
    epsilons: list[float]
    takes_batch: list[bool]
    position_scale: float
    dtype: torch.dtype


def dense(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Only features may have gaps."""
    parameters, features, query_features, *rest = arguments
    tables = (None if tensor is None else tensor.contiguous() for tensor in rest[:3])
    return parameters.contiguous(), features, query_features, *tables, *rest[3:]


def run_backward(
    gradient: Tensor,
    statistics: Tensor,
    winners: Tensor,
    of_features: bool,
    of_coordinates: bool,
    *arguments: Any,
) -> Any:
    results = gradient.contiguous(), statistics.contiguous(), winners.contiguous()
    return _core.grouped_mlp_gradient(results, of_features, of_coordinates, *dense(arguments))


grouped_mlp = Operator(
    f"grouped_mlp({ARGUMENTS}, int results) -> (Tensor, Tensor, Tensor)",
    lambda *arguments: _core.grouped_mlp(arguments[-1], *dense(arguments)),
    lambda *arguments: _core.fake_grouped_mlp(arguments[-1], *arguments),
)
grouped_mlp_backward = Operator(
    "grouped_mlp_backward(Tensor gradient, Tensor statistics, Tensor winners, bool of_features,"
    f" bool of_coordinates, {ARGUMENTS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    run_backward,
    lambda _gradient, _statistics, _winners, *rest: _core.fake_grouped_mlp_gradient(*rest),
)


def keep(output: Any, *arguments: Any) -> Any:
    *given, results = arguments
    if results != WINNERS:
        # The call was traced without gradients, and is now being trained.
        with torch.no_grad():
            output = grouped_mlp.op(*given, WINNERS)
    return *output[1:], *given


@grouped_mlp.gradient(keep)
def mlp_gradient(
    needed: Sequence[bool], gradient: Tensor, _statistics: Any, _winners: Any, *kept: Any
) -> Sequence[Tensor | None]:
    statistics, winners, *arguments = kept
    needed = needed[:DIFFERENTIABLE]
    if torch.is_grad_enabled():
        return followed_gradients(gradient, arguments, needed)
    found = grouped_mlp_backward(
        gradient, statistics, winners, any(needed[1:3]), any(needed[3:]), *arguments
    )
    return [one if wanted else None for one, wanted in zip(found, needed, strict=True)]


def followed_gradients(
    gradient: Tensor, arguments: Sequence[Any], needed: Sequence[bool]
) -> list[Tensor | None]:
    """For a backward pass that torch differentiates again."""
    # Views, since one input may be made from another.
    own = [t.view_as(t) if wanted else t for t, wanted in zip(arguments, needed, strict=False)]
    settings = Settings(*arguments[6:])
    groups = Groups(*own[1:], arguments[5], settings.position_scale)  # type: ignore[call-arg]
    with torch.autocast(gradient.device.type, enabled=False):
        values = written_out(own[0], groups, settings)
    leaves = [tensor for tensor, wanted in zip(own, needed, strict=True) if wanted]
    found = iter(torch.autograd.grad(values, leaves, gradient, create_graph=True))
    return [next(found) if wanted else None for wanted in needed]


def written_out(parameters: Tensor, groups: Groups, settings: Settings) -> Tensor:
    """The same values from torch's own operators, in float32."""
    indices, valid = groups.filled()
    grouped = groups.rows(indices, valid, torch.float32).float()
    rows, kept = grouped.flatten(0, -2), valid.expand(*grouped.shape[:-1], 1).reshape(-1, 1)
    for width, slope, epsilon, takes_batch in zip(*settings[:4], strict=True):
        size = width * rows.shape[1]
        gain, bias, mean, variance = parameters[size : size + 4 * width].view(4, width)
        rows = linear(rows, parameters[:size].view(width, -1))
        if takes_batch:
            mean, variance, _ = batch_moments(rows, kept)
        rows = leaky_relu((rows - mean) * (variance + epsilon).rsqrt() * gain + bias, slope)
        parameters = parameters[size + 4 * width :]
    return groups.largest(rows.view(*grouped.shape[:-1], -1), valid).to(settings.dtype)
