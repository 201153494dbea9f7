"""A set abstraction's MLP and maximum as one call for each pass, on the CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ReLU
from torch.nn.functional import batch_norm, linear

from vicino import _core
from vicino._points import group
from vicino._rows import track
from vicino._torch.operator import has_tangent
from vicino._watch import is_autocast, is_traced

HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class Norm(NamedTuple):
    """Without a mean, it takes the batch's statistics."""

    mean: Tensor | None
    variance: Tensor | None
    eps: float


def is_untouched(layer: Module, kind: type[Module]) -> bool:
    everyones = (getattr(torch.nn.modules.module, f"_global{hooks}") for hooks in HOOKS)
    hooked = any(getattr(layer, hooks) for hooks in HOOKS) or any(everyones)
    return type(layer) is kind and not hooked and "forward" not in vars(layer)


def can_fuse(mlp: Sequence[Any], points: Tensor, features: Tensor | None) -> bool:
    """Nobody could tell it from the written-out form, but by its rounding."""
    layers = list(mlp)
    kinds = [Linear, BatchNorm1d, ReLU] * (len(layers) // 3)
    if not points.is_cpu or len(layers) != len(kinds) or not all(map(is_untouched, layers, kinds)):
        return False
    if any(dense.bias is not None for dense in layers[::3]):
        return False
    tensors = [dense.weight for dense in layers[::3]] + ([] if features is None else [features])
    tensors += [tensor for norm in layers[1::3] for tensor in (norm.weight, norm.bias)]
    return (
        all(
            tensor is not None and tensor.is_cpu and tensor.dtype == torch.float32
            for tensor in tensors
        )
        and points.dtype in {torch.float32, torch.float64}
        and not is_traced(points, *tensors)
        and not is_autocast(points)
        and not any(map(has_tangent, (points, *tensors)))
    )


def layers_of(parameters: Sequence[Tensor], norms: Sequence[Norm]) -> list[tuple[Any, ...]]:
    return [(*parameters[3 * i : 3 * i + 3], *norm) for i, norm in enumerate(norms)]


def written_out(rows: Sequence[Any], layers: Sequence[Any]) -> Tensor:
    """The same values from torch's own operators, with no running statistics to update."""
    points, centres, projected, indices, counts = rows
    indices, occupied = indices.maximum(indices[..., :1]), counts > 0
    values = (
        (group(points, indices)[occupied] - centres[occupied].unsqueeze(1)).float().flatten(0, 1)
    )
    for number, (weight, gain, bias, mean, variance, eps) in enumerate(layers):
        values = linear(values, weight)
        if number == 0 and projected is not None:
            values = values + group(projected, indices)[occupied].flatten(0, 1)
        values = batch_norm(values, mean, variance, gain, bias, mean is None, eps=eps).relu()
    maxima: Tensor = values.view(-1, indices.shape[2], values.shape[1]).max(1).values
    return maxima.new_zeros(*counts.shape, values.shape[1]).index_put((occupied,), maxima)


class GroupedMlp(torch.autograd.Function):
    """Takes the norms, the five tensors of the rows, and each layer's weight, gain and bias."""

    @staticmethod
    def forward(ctx: Any, norms: Sequence[Norm], *tensors: Any) -> tuple[Tensor, Tensor]:
        values, *kept = _core.grouped_mlp(tensors[:5], layers_of(tensors[5:], norms), True)
        ctx.save_for_backward(*kept, *tensors)
        ctx.mark_non_differentiable(kept[0])
        ctx.norms = norms
        return values, kept[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _statistics: Any) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
        kept, tensors = saved[:3], saved[3:]
        if torch.is_grad_enabled() or is_traced(gradient):
            return None, *followed_gradients(gradient, tensors, needed, ctx.norms)
        rows, parameters = tensors[:5], tensors[5:]
        results = gradient.contiguous(), *kept
        flat, of_projected, *of_clouds = _core.grouped_mlp_gradient(
            rows, layers_of(parameters, ctx.norms), results, any(needed[:2])
        )
        parts = flat.split([parameter.numel() for parameter in parameters])
        found = *of_clouds, of_projected, None, None, *map(Tensor.view_as, parts, parameters)
        return None, *(one if wanted else None for one, wanted in zip(found, needed, strict=True))


def followed_gradients(
    gradient: Tensor, tensors: Sequence[Any], needed: Sequence[bool], norms: Sequence[Norm]
) -> list[Tensor | None]:
    """For a backward pass that torch differentiates again, or transforms."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, since one input may be made from another.
        own = [t.view_as(t) if wanted else t for t, wanted in zip(tensors, needed, strict=True)]
        values = written_out(own[:5], layers_of(own[5:], norms))
    leaves = [tensor for tensor, wanted in zip(own, needed, strict=True) if wanted]
    found = iter(torch.autograd.grad(values, leaves, gradient, create_graph=again))
    return [next(found) if wanted else None for wanted in needed]


def norm_of(layer: Any) -> Norm:
    if layer.training or layer.running_var is None:
        return Norm(None, None, layer.eps)
    return Norm(layer.running_mean.float().clone(), layer.running_var.float().clone(), layer.eps)


def fused(
    mlp: Sequence[Any], unit: float, clouds: Sequence[Any], balls: Sequence[Tensor]
) -> Tensor:
    """`clouds` are the points, centres and features, and `balls` is the result of `ball_query`."""
    (first, *others), norms = list(mlp)[::3], list(mlp)[1::3]
    points, centres, features = clouds
    projected = None if features is None else linear(features, first.weight[:, 3:])
    given = points, centres, projected, *balls
    rows = tuple(
        t if t is None else (t[None] if points.dim() == 2 else t).contiguous() for t in given
    )
    weights = first.weight[:, :3] / unit, *(dense.weight for dense in others)
    parameters = [
        tensor.contiguous()
        for weight, norm in zip(weights, norms, strict=True)
        for tensor in (weight, norm.weight, norm.bias)
    ]
    settings = list(map(norm_of, norms))
    if _core.is_watched(*rows, *parameters):
        values, statistics = GroupedMlp.apply(settings, *rows, *parameters)
    else:
        values, statistics = _core.grouped_mlp(rows, layers_of(parameters, settings), False)

    if any(norm.training for norm in norms):
        count = torch.tensor(float(int(balls[1].count_nonzero()) * balls[0].shape[-1]))
        of_layers = statistics.split([len(weight) for weight in weights], 1)
        for norm, (mean, variance) in zip(norms, of_layers, strict=True):
            if norm.training and norm.track_running_stats:
                track(norm, mean, variance, count)
    out: Tensor = values[0] if points.dim() == 2 else values
    return out
