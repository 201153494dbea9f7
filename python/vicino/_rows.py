"""An MLP written out on rows, of which some are padding. Those reach no value or gradient."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import Module
from torch.nn.functional import linear

from vicino import _private
from vicino._points import group
from vicino._watch import may_wait, operators

NORMS = nn.BatchNorm1d, nn.BatchNorm2d


def is_valid(points: Tensor) -> Tensor:
    return points.isfinite().all(-1, keepdim=True)


def with_padding_marked(points: Tensor, **lengths: Any) -> Any:
    """A copy with NaN in each row past its cloud's length.

    `lengths` is `point_lengths` or `query_lengths`, as the caller knows them.
    """
    ((name, values),) = lengths.items()
    if points.dim() != 3:
        raise ValueError(
            f"{name} came with clouds of shape {tuple(points.shape)}; it needs a (B, N, 3) batch"
        )
    rows = torch.arange(points.shape[1], device=points.device).expand(points.shape[:2])
    tables = values if name == "point_lengths" else None, values, None, None
    return operators(points).group(points, rows, tables=tables, marks_missing=True)


def is_plain(layer: Module, kind: type[Module]) -> bool:
    return isinstance(layer, kind) and type(layer).forward is kind.forward


def class_of(layer: Module) -> type[Module]:
    """torch.export may hand out a layer as a proxy, whose class is derived from the layer's."""
    kind = type(layer)
    if torch.compiler.is_dynamo_compiling() or kind.__bases__[0].__name__ != "AttrProxy":
        return kind
    return kind.__bases__[1]


def is_altered(layer: Module) -> bool:
    """A hook sees it, or it does not do what its class says."""
    return _private.has_hook(layer) or "forward" in layer.__dict__


def is_untouched(layer: Module, kind: type[Module]) -> bool:
    return isinstance(layer, kind) and class_of(layer) is kind and not is_altered(layer)


def leaves_of(mlp: Any) -> list[Module]:
    if not is_untouched(mlp, nn.Sequential):
        return [mlp]
    return [leaf for module in mlp for leaf in leaves_of(module)]


def is_pointwise(layer: Any) -> bool:
    """It is a linear map of each row."""
    if not is_plain(layer, nn.Conv1d) and not is_plain(layer, nn.Conv2d):
        return is_plain(layer, nn.Linear)
    padded = not isinstance(layer.padding, str) and any(layer.padding)
    return max(*layer.kernel_size, *layer.stride, layer.groups) == 1 and not padded


def is_row_wise(layer: Module) -> bool:
    """A layer of any other kind might mix its rows while it trains."""
    if getattr(layer, "running_var", True) is None:
        return False  # a norm that always takes the statistics of its input
    simple = any(is_plain(layer, kind) for kind in (nn.ReLU, nn.LeakyReLU, nn.Identity))
    return not layer.training or simple or is_pointwise(layer)


def track(norm: Any, mean: Tensor, variance: Tensor, count: Tensor) -> None:
    """Update the running statistics with those of `count` rows."""
    with torch.no_grad():
        norm.num_batches_tracked += 1
        step = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
        share = step * (count > 1).to(mean.dtype)
        unbiased = variance * count / (count - 1).clamp(min=1)
        norm.running_mean += share * (mean - norm.running_mean)
        norm.running_var += share * (unbiased - norm.running_var)


def batch_moments(rows: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the number of the valid rows."""
    count = valid.sum().to(rows.dtype)
    mean = rows.where(valid, 0).sum(0) / count.clamp(min=1)
    return mean, (rows - mean).where(valid, 0).square().sum(0) / count.clamp(min=1), count


def masked_norm(norm: Any, rows: Tensor, valid: Tensor) -> Tensor:
    """BatchNorm's training pass, with the statistics of the valid rows."""
    wide = rows.to(torch.promote_types(rows.dtype, torch.float32))
    mean, variance, count = batch_moments(wide, valid)
    centred = (wide - mean).where(valid, 0)
    if norm.training and norm.running_var is not None:
        track(norm, mean, variance, count)
    gain = (variance + norm.eps).rsqrt()
    out: Tensor = centred * (gain if norm.weight is None else gain * norm.weight)
    out = out if norm.bias is None else out + norm.bias
    return out.to(rows.dtype).clone()  # torch 2.4 cannot export an in-place ReLU of a cast


def can_be_masked(layer: Module) -> bool:
    return any(is_plain(layer, kind) for kind in NORMS) and not is_altered(layer)


def on_rows(layers: Sequence[Module], values: Tensor, valid: Tensor) -> Tensor:
    """`valid` has a last axis of 1, and broadcasts. Other rows must be finite, and stay so."""
    # Convolutions get each row as an image of one pixel.
    parts = [part for layer in layers for part in layer.modules()]
    pixel = [1] * max(
        [0] + [len(part.kernel_size) for part in parts if isinstance(part, (nn.Conv1d, nn.Conv2d))]
    )

    def apply(layer: Module, rows: Tensor) -> Tensor:
        out: Tensor = layer(rows.view(*rows.shape, *pixel)).flatten(1) if pixel else layer(rows)
        return out

    def through(rows: Tensor) -> Tensor:
        for layer in layers:
            rows = apply(layer, rows)
        return rows

    rows = values.flatten(0, -2)
    mixing = [layer for layer in layers if not is_row_wise(layer)]
    waits = may_wait(rows)
    if not mixing or (waits and valid.all()):
        rows = through(rows)
    else:
        kept = valid.expand(*values.shape[:-1], 1).reshape(-1, 1)
        if waits or not all(map(can_be_masked, mixing)):
            places = kept[:, 0].nonzero()[:, 0]
            some = through(rows[places])
            rows = some.new_zeros(len(rows), some.shape[1]).index_copy(0, places, some)
        else:
            for layer in layers:
                rows = apply(layer, rows) if is_row_wise(layer) else masked_norm(layer, rows, kept)
    return rows.view(*values.shape[:-1], rows.shape[-1])


class Groups(NamedTuple):
    """The inputs of `grouped_mlp`, each a tensor or None.

    Without indices, a cloud's valid points are one group or, if there are queries in place of
    points, each valid query has its own row alone.
    """

    features: Any
    query_features: Any
    points: Any
    queries: Any
    indices: Any
    position_scale: float = 1.0

    def filled(self) -> tuple[Any, Tensor]:
        """The indices with each list's first in its gaps, and which (B, Q, K) rows count."""
        if self.indices is None and self.queries is None:
            return None, is_valid(self.points).unsqueeze(-3)
        if self.indices is None:
            return None, is_valid(self.queries).unsqueeze(-2)
        exists = self.indices >= 0
        first = self.indices.gather(-1, exists.byte().argmax(-1, keepdim=True))
        return self.indices.where(exists, first), (first >= 0).unsqueeze(-1)

    def members(self, values: Tensor, indices: Any, valid: Tensor) -> Tensor:
        if indices is None:
            return values.unsqueeze(-3 if self.queries is None else -2).where(valid, 0)
        grouped: Tensor = group(values, indices)
        return grouped

    def steps(self, indices: Any, valid: Tensor, dtype: torch.dtype) -> Tensor:
        steps = self.members(self.points, indices, valid)
        if self.queries is not None:
            steps = (steps - self.queries.unsqueeze(-2)).where(valid, 0)
        return (steps if self.position_scale == 1 else steps * self.position_scale).to(dtype)

    def rows(
        self, indices: Any, valid: Tensor, dtype: torch.dtype, relative: bool = False
    ) -> Tensor:
        """The grouped tensor. `dtype` is that of the relative positions."""
        parts = [] if self.points is None else [self.steps(indices, valid, dtype)]
        if self.features is not None:
            parts.append(self.members(self.features, indices, valid))
        if self.query_features is not None:
            of_queries = self.query_features.unsqueeze(-2).where(valid, 0)
            if relative:
                parts[-1] = parts[-1] - of_queries
            parts.append(of_queries.expand(*parts[0].shape[:-1], -1))
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def largest(self, values: Tensor, valid: Tensor) -> Tensor:
        """`amax` is faster than `max`, but its gradient keeps the whole input."""
        if self.indices is None and self.queries is not None:
            return values.where(valid, 0).squeeze(-2)
        if self.indices is None:
            values = values.where(valid, -torch.inf)
        maxima = values.max(-2).values if values.requires_grad else values.amax(-2)
        return maxima.where(valid.any(-2), 0)

    def through(self, mlp: Module, relative: bool = False) -> Tensor:
        """The written-out form, which calls each of the MLP's modules."""
        indices, valid = self.filled()
        layers: list[Any] = leaves_of(mlp)
        source = self.points if self.features is None else self.features
        dtype = [*mlp.parameters(), source][0].dtype
        listed = indices is not None and self.points is not None and self.query_features is None
        if listed and layers and is_untouched(layers[0], nn.Linear):
            # Being linear, it can meet each point's features once, before grouping.
            first, *layers = layers
            rows = linear(self.steps(indices, valid, dtype), first.weight[:, :3], first.bias)
            if self.features is not None:
                features = self.features.where(is_valid(self.points), 0)
                rows += group(linear(features, first.weight[:, 3:]), indices)
        else:
            rows = self.rows(indices, valid, dtype, relative)
        return self.largest(on_rows(layers, rows, valid), valid)
