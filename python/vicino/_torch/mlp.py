"""The gradient of the fused MLP. Its parameters are one vector, as include/vicino/mlp.hpp says."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, linear

from vicino._rows import Groups, batch_moments
from vicino._torch.operator import OPERATORS, Named, needs_gradient, without
from vicino._torch.points import group, weights_by_distance

forward, backward = OPERATORS["grouped_mlp"], OPERATORS["grouped_mlp_backward"]


def grouped_mlp(parameters: Tensor, **arguments: Any) -> Any:
    learns = needs_gradient(parameters) or any(map(needs_gradient, arguments.values()))
    return forward(parameters, with_winners=learns, **arguments)


def keep(arguments: Named, results: Named) -> Named:
    if not arguments["with_winners"] and arguments["nearest"] is None:
        results = forward.again(arguments, with_winners=True)
    return arguments | without(results, "values")


@forward.gradient(keep)
def mlp_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    if torch.is_grad_enabled() or kept["nearest"] is not None:
        return written_out_gradient(kept, gradients["values"], needed)
    found = backward.on(
        kept,
        gradient=gradients["values"],
        of_features=bool(needed & {"features", "query_features"}),
        of_coordinates=bool(needed & {"points", "queries"}),
    )
    return backward.named_results(found)


def written_out_gradient(arguments: Named, gradient: Tensor, needed: set[str]) -> Named:
    """For a backward pass that torch differentiates again, and for one through an interpolation.

    A layer interpolates inside its MLP only if nothing needs a gradient, so the second case is that
    of a graph that was traced for inference, and is now being trained.
    """
    again = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
        # Views, since one input may be made from another.
        leaves = {name: arguments[name].view_as(arguments[name]) for name in sorted(needed)}
        values = written_out(arguments | leaves)
    found = torch.autograd.grad(
        values, list(leaves.values()), gradient, create_graph=again, allow_unused=True
    )
    return dict(zip(leaves, found, strict=True))


def written_out(arguments: Named) -> Tensor:
    """The same values from torch's own operators, in float32."""
    groups = Groups(**{name: arguments[name] for name in Groups._fields})
    if (nearest := arguments["nearest"]) is not None:
        weights = weights_by_distance(nearest, arguments["squared_distances"])
        groups = groups._replace(features=group.on(arguments, indices=nearest, weights=weights))
    indices, valid = groups.filled()
    grouped = groups.rows(indices, valid, torch.float32, arguments["relative"]).float()
    rows, kept = grouped.flatten(0, -2), valid.expand(*grouped.shape[:-1], 1).reshape(-1, 1)
    parameters = arguments["parameters"]
    layers = zip(arguments["widths"], arguments["slopes"], arguments["epsilons"], strict=True)
    for number, (width, slope, epsilon) in enumerate(layers):
        size = width * rows.shape[1]
        gain, bias, mean, variance = parameters[size : size + 4 * width].view(4, width)
        rows = linear(rows, parameters[:size].view(width, -1))
        if arguments["takes_batch"] >> number & 1:
            mean, variance, _ = batch_moments(rows, kept)
        rows = leaky_relu((rows - mean) * (variance + epsilon).rsqrt() * gain + bias, slope)
        parameters = parameters[size + 4 * width :]
    return groups.largest(rows.view(*grouped.shape[:-1], -1), valid).to(arguments["dtype"])
