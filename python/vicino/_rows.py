"""An MLP on rows, of which some are padding. Those reach no value, statistic or gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ReLU

from vicino._points import farthest_points
from vicino._watch import is_traced


def is_valid(points: Tensor) -> Tensor:
    return points.isfinite().all(-1, keepdim=True)


def within_lengths(points: Tensor, lengths: Any, name: str) -> Tensor:
    """(B, P, 1): whether each row comes before its cloud's length."""
    given = torch.as_tensor(lengths)
    if points.dim() != 3 or given.shape != points.shape[:1]:
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}, and its clouds {tuple(points.shape)}; "
            "it needs one entry for each cloud of a (B, N, 3) batch"
        )
    rows = torch.arange(points.shape[-2], device=points.device)
    return (rows < given.to(points.device)[:, None]).unsqueeze(-1)


def with_padding_marked(points: Tensor, lengths: Any) -> Tensor:
    if not is_traced(points):
        farthest_points(points, 0, point_lengths=lengths)  # checks the lengths
    return points.where(within_lengths(points, lengths, "point_lengths"), torch.nan)


def is_plain(layer: Module, kind: type[Module]) -> bool:
    return isinstance(layer, kind) and type(layer).forward is kind.forward


def is_row_wise(layer: Module) -> bool:
    """A layer of any other kind might mix its rows while it trains."""
    if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and layer.running_var is None:
        return False
    return not layer.training or is_plain(layer, Linear) or is_plain(layer, ReLU)


def track(norm: Any, mean: Tensor, variance: Tensor, count: Tensor) -> None:
    """Update the running statistics with those of `count` rows."""
    with torch.no_grad():
        norm.num_batches_tracked += 1
        step = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
        share = step * (count > 1).to(mean.dtype)
        unbiased = variance * count / (count - 1).clamp(min=1)
        norm.running_mean += share * (mean - norm.running_mean)
        norm.running_var += share * (unbiased - norm.running_var)


def masked_norm(norm: Any, rows: Tensor, valid: Tensor) -> Tensor:
    """BatchNorm's training pass, with the statistics of the valid rows."""
    wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
    count = valid.sum().to(wide.dtype)
    mean = wide.where(valid, 0).sum(0) / count.clamp(min=1)
    centred = (wide - mean).where(valid, 0)
    variance = centred.square().sum(0) / count.clamp(min=1)
    if norm.training and norm.running_var is not None:
        track(norm, mean, variance, count)
    gain = (variance + norm.eps).rsqrt()
    out: Tensor = (
        centred * gain if norm.weight is None else centred.mul(gain * norm.weight) + norm.bias
    )
    return out.to(rows.dtype).clone()  # torch 2.4 cannot export an in-place ReLU of a cast


def on_rows(layers: Sequence[Module], values: Tensor, valid: Tensor) -> Tensor:
    """`valid` has a last axis of 1, and broadcasts. Other rows must be finite, and stay so."""

    def through(rows: Tensor) -> Tensor:
        for layer in layers:
            rows = layer(rows)
        return rows

    rows = values.flatten(0, -2)
    mixing = [layer for layer in layers if not is_row_wise(layer)]
    may_wait = not is_traced(rows) and not (
        rows.is_cuda and torch.cuda.is_current_stream_capturing()
    )
    if not mixing or (may_wait and valid.all()):
        rows = through(rows)
    else:
        kept = valid.expand(*values.shape[:-1], 1).reshape(-1, 1)
        if may_wait or not all(is_plain(layer, BatchNorm1d) for layer in mixing):
            places = kept[:, 0].nonzero()[:, 0]
            some = through(rows[places])
            rows = some.new_zeros(len(rows), some.shape[1]).index_copy(0, places, some)
        else:
            for layer in layers:
                rows = layer(rows) if is_row_wise(layer) else masked_norm(layer, rows, kept)
    return rows.view(*values.shape[:-1], rows.shape[-1])
