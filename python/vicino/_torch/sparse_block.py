"""The autograd nodes of an eager sparse layer. Each is one call into C++ in each direction.

They are not `Operator`s, since they update a norm's running statistics in place.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from vicino import _private
from vicino._ops import eager
from vicino._rows import masked_norm
from vicino._torch import voxels
from vicino._torch.conv import activated, lowered
from vicino._torch.operator import Named, only_needed, savable
from vicino._watch import is_traced

# A norm that takes the batch's statistics changes these, and its gradient does not read them.
UPDATED = "running_mean", "running_variance", "batches"


def by_taps(weight: Tensor) -> Tensor:
    return weight.reshape(weight.shape[0], -1, weight.shape[-1])


class PairLists:
    """A GPU lists a table's pairs for a weight's gradient, once for all the layers on that table.

    The lists last for one backward pass, on one stream. So no CUDA graph reads another's.
    """

    def __init__(self, table: Tensor) -> None:
        self.table = table  # so that no other table gets its id()
        self.lists: Tensor | None = None


awaited_lists: WeakValueDictionary[tuple[int, bool, int], PairLists] = WeakValueDictionary()


def lists_for(table: Tensor, mirrored: bool) -> PairLists:
    key = id(table), mirrored, _private.current_stream(table.get_device())
    if (shared := awaited_lists.get(key)) is None or shared.lists is not None:
        shared = awaited_lists[key] = PairLists(table)
    return shared


def save(ctx: Any, named: Named, **tensors: Any) -> None:
    """Tensors go through `save_for_backward`, so that a backward pass frees them."""
    if named["activation"] is None:
        tensors["residual"] = None
    ctx.options = {}
    for name, value in named.items():
        if not isinstance(value, Tensor):
            ctx.options[name] = value
        elif name not in UPDATED or not named["takes_batch"]:
            tensors[name] = value
    ctx.names = list(tensors)
    ctx.save_for_backward(*map(savable, tensors.values()))


def saved(ctx: Any) -> Named:
    kept: Named = ctx.options | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
    return kept


def epilogue_again(x: Tensor, is_site: Tensor, kept: Named) -> Tensor:
    """In torch's operators, and with no effect on the running statistics."""
    gain, shift = kept["gain"], kept["shift"]
    if kept.get("takes_batch"):
        norm = SimpleNamespace(training=False, weight=gain, bias=shift, eps=kept["epsilon"])
        x = masked_norm(norm, x, is_site)
    elif "takes_batch" in kept:
        running = kept["running_mean"], kept["running_variance"]
        x = nn.functional.batch_norm(x, *running, gain, shift, eps=kept["epsilon"])
    x = x if kept["residual"] is None else x + kept["residual"]
    return activated(x, kept["activation"], kept["negative_slope"]).where(is_site, 0)


def differentiable_gradients(
    ctx: Any, gradient: Tensor, names: Sequence[str], forward: Callable[[Named], Tensor]
) -> tuple[Tensor | None, ...]:
    """For second derivatives, or under a tracer: the forward pass runs again, written out."""
    kept = saved(ctx)
    wanted = [name for name, needs in zip(names, ctx.needs_input_grad, strict=False) if needs]
    if "residual" in wanted and kept["residual"] is None:  # its value changes no gradient
        kept["residual"] = torch.zeros_like(gradient, requires_grad=True)
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
        # A view of each input keeps out the paths by which one input depends on another.
        views = {name: kept[name].view_as(kept[name]) for name in wanted}
        out = forward(kept | views)
    found = torch.autograd.grad(out, list(views.values()), gradient, create_graph=keeps_graph)
    return *map(dict(zip(wanted, found, strict=True)).get, names), None


class NormBlock(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Any, gain: Any, shift: Any, named: Named) -> Any:
        out, statistics = eager.sparse_norm(x, residual=residual, gain=gain, shift=shift, **named)
        save(ctx, named, x=x, residual=residual, gain=gain, shift=shift, statistics=statistics)
        return out

    @staticmethod
    def again(kept: Named) -> Tensor:
        x, sites = kept["x"], kept["sites"]
        is_site = x.new_ones(len(x), 1, dtype=torch.bool) if sites is None else sites[:, :1] != -1
        return epilogue_again(x, is_site, kept)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled() or is_traced(gradient):
            names = "x", "residual", "gain", "shift"
            return differentiable_gradients(ctx, gradient, names, NormBlock.again)
        needs = ctx.needs_input_grad
        of_gain, of_shift, of_residual, of_x = eager.sparse_norm_backward(
            gradient, of_residual=needs[1], **saved(ctx)
        )
        return only_needed(needs, of_x, of_residual, of_gain, of_shift)


class ConvBlock(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Any,
        residual: Any,
        gain: Any,
        shift: Any,
        named: Named,
    ) -> Any:
        inputs = {"bias": bias, "residual": residual, "gain": gain, "shift": shift}
        out, statistics, sums = eager.sparse_block(
            features, weight, with_sums=True, **inputs, **named
        )
        save(
            ctx, named, features=features, weight=weight, statistics=statistics, sums=sums, **inputs
        )
        ctx.shared = lists_for(named["written"], named["mirrored"]) if out.is_cuda else None
        return out

    @staticmethod
    def again(kept: Named) -> Tensor:
        weight, bias = (lowered(kept[name], kept["features"].dtype) for name in ("weight", "bias"))
        plain = {"weight": by_taps(weight), "bias": bias, "residual": None, "activation": None}
        sums = voxels.convolution.on(kept, **plain)
        return epilogue_again(sums, voxels.is_site(kept["written"]), kept)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if torch.is_grad_enabled() or is_traced(gradient):
            names = "features", "weight", "bias", "residual", "gain", "shift"
            return differentiable_gradients(ctx, gradient, names, ConvBlock.again)
        needs = ctx.needs_input_grad
        shared, ctx.shared = ctx.shared, None
        of_gain, of_shift, of_residual, of_features, of_weight, of_bias, lists = (
            eager.sparse_block_backward(
                gradient,
                of_features=needs[0],
                of_weight=needs[1],
                of_bias=needs[2],
                of_residual=needs[3],
                lists=None if shared is None else shared.lists,
                **saved(ctx),
            )
        )
        if shared is not None and lists is not None:
            shared.lists = lists
        return only_needed(needs, of_features, of_weight, of_bias, of_residual, of_gain, of_shift)
