"""A user's torch MLP as one fused call, wherever nobody could tell but by its rounding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import Module

from vicino import _core, _private
from vicino._ops import eager
from vicino._rows import NORMS, Groups, class_of, is_altered, is_pointwise, leaves_of
from vicino._torch.operator import has_tangent, needs_gradient, transforms
from vicino._torch.points import nearest_three
from vicino._watch import is_autocast, operators

TYPES = torch.float16, torch.bfloat16, torch.float32


class Layer(NamedTuple):
    dense: Any
    norm: Any
    slope: float


def layers_of(mlp: Module) -> list[Layer] | None:
    """None if any module is of another kind, or has a hook."""
    layers: list[Layer] = []
    stage = 0  # 1 after a linear map, 2 after its norm, and 0 after its activation
    for module in leaves_of(mlp):
        if is_altered(module):
            return None
        kind = class_of(module)
        if kind in (nn.Linear, nn.Conv1d, nn.Conv2d) and is_pointwise(module):
            layers.append(Layer(module, None, 1.0))
            stage = 1
        elif kind in NORMS and stage == 1 and not any(module is layer.norm for layer in layers):
            layers[-1], stage = Layer(layers[-1].dense, module, 1.0), 2
        elif kind in (nn.ReLU, nn.LeakyReLU) and stage > 0:
            slope = 0.0 if kind is nn.ReLU else float(module.negative_slope)  # type: ignore[arg-type]
            layers[-1], stage = Layer(layers[-1].dense, layers[-1].norm, slope), 0
        elif kind is not nn.Identity:
            return None
    fits = 0 < len(layers) <= _core.max_mlp_layers and all(layer.slope >= 0 for layer in layers)
    return layers if fits else None


def vectors_of(layer: Layer, weight: Tensor) -> list[Tensor]:
    """Its part of the parameters. A bias before a norm is taken off the norm's mean."""
    norm, bias = layer.norm, layer.dense.bias
    of_norm = (
        (None,) * 4
        if norm is None
        else (norm.weight, norm.bias, norm.running_mean, norm.running_var)
    )
    gain, shift, mean, variance = [
        weight.new_full(weight.shape[:1], neutral) if vector is None else vector
        for vector, neutral in zip(of_norm, (1, 0, 0, 1), strict=True)
    ]
    return [
        weight.reshape(-1),
        gain,
        shift,
        mean if bias is None else mean.float() - bias,
        variance,
    ]


def type_for(weight: Tensor, groups: Groups) -> torch.dtype | None:
    """None where torch must do the work, or say what is wrong."""
    dtypes = [tensor.dtype for tensor in groups[:2] if tensor is not None]
    if weight.dtype not in TYPES or any(dtype not in TYPES for dtype in dtypes):
        return None
    if is_autocast(weight):
        return torch.get_autocast_dtype(weight.device.type)
    return weight.dtype if all(dtype == weight.dtype for dtype in dtypes) else None


def check_widths(weights: Sequence[Tensor], groups: Groups) -> None:
    """The operator sees only the parameters' total, which wrong widths can match by chance."""
    parts = [t.shape[-1] for t in (groups.features, groups.query_features) if t is not None]
    came = sum(parts) + (0 if groups.points is None else 3)
    for number, weight in enumerate(weights):
        if weight.shape[1] != came:
            source = (
                "the layer before it gives" if number else "a row of positions and features has"
            )
            raise ValueError(
                f"layer {number} of the MLP takes {weight.shape[1]} channels, but {source} {came}"
            )
        came = weight.shape[0]


def update_running_statistics(layers: Sequence[Layer], statistics: Tensor) -> None:
    """In two launches, if the norms agree on their momentum."""
    widths = [layer.dense.weight.shape[0] for layer in layers]
    targets = torch.split(statistics.detach()[2:4].flatten(), widths * 2)
    counters = []
    by_momentum: dict[Any, tuple[list[Tensor], list[Tensor]]] = {}
    for number, (dense, norm, _) in enumerate(layers):
        if norm is None or not norm.training or not norm.track_running_stats:
            continue
        mean, variance = targets[number], targets[len(layers) + number]
        mean = mean if dense.bias is None else mean + dense.bias.detach()
        buffers = [norm.running_mean, norm.running_var]
        goals = [mean.to(norm.running_mean.dtype), variance.to(norm.running_var.dtype)]
        counters.append(norm.num_batches_tracked)
        if norm.momentum is None:
            for buffer, goal in zip(buffers, goals, strict=True):
                buffer.add_((goal - buffer) / (norm.num_batches_tracked + 1))
        else:
            before = by_momentum.get(norm.momentum, ([], []))
            by_momentum[norm.momentum] = before[0] + buffers, before[1] + goals
    for momentum, (buffers, goals) in by_momentum.items():
        _private.lerp_each(buffers, goals, momentum)
    if counters:
        _private.add_each(counters, 1)


def fused(mlp: Module, groups: Groups, relative: bool = False, search: Any = None) -> Any:
    """None if it cannot be fused.

    With `search`, which is `interpolate`'s points, queries and tables, each query's features are
    interpolated from those of `groups`. That is only for inference.
    """
    layers = layers_of(mlp)
    if layers is None or transforms():
        return None
    weights = [layer.dense.weight for layer in layers]
    check_widths(weights, groups)
    if (dtype := type_for(weights[0], groups)) is None:
        return None
    features, query_features, points, queries, indices, position_scale = groups
    vectors = [part for pair in zip(layers, weights, strict=True) for part in vectors_of(*pair)]
    scalar = torch.float32
    if any(tensor is not None and tensor.dtype == torch.float64 for tensor in (points, queries)):
        scalar = torch.float64
    points, queries = [
        None if tensor is None else tensor.to(scalar) for tensor in (points, queries)
    ]
    parameters = torch.cat(vectors).float()
    tensors = parameters, features, query_features, points, queries, indices
    norms = [layer.norm for layer in layers]
    batch = [norm is not None and (norm.training or norm.running_var is None) for norm in norms]
    interpolation = {}
    if search is not None:
        coarse, fine, tables = search
        if any(batch) or any(map(needs_gradient, (*tensors, coarse))):
            return None
        found = nearest_three(coarse, fine, features, tables)
        interpolation = {name: found[name] for name in ("point_offsets", "query_offsets")}
        interpolation.update({"nearest": found["indices"], "squared_distances": found["squares"]})
    calls = operators(*tensors)
    if calls is not eager and any(tensor is not None and has_tangent(tensor) for tensor in tensors):
        return None
    values, statistics, _ = calls.grouped_mlp(
        parameters,
        features=features,
        query_features=query_features,
        points=points,
        queries=queries,
        indices=indices,
        widths=[weight.shape[0] for weight in weights],
        slopes=[layer.slope for layer in layers],
        epsilons=[0.0 if norm is None else norm.eps for norm in norms],
        takes_batch=sum(1 << number for number, takes in enumerate(batch) if takes),
        position_scale=position_scale,
        relative=relative,
        dtype=dtype,
        with_statistics=any(batch),
        **interpolation,
    )
    if any(batch):
        update_running_statistics(layers, statistics)
    return values


def on_groups(mlp: Module, groups: Groups, relative: bool = False) -> Tensor:
    values = fused(mlp, groups, relative)
    return groups.through(mlp, relative) if values is None else values


def grouped_mlp(
    mlp: Module,
    indices: Tensor,
    features: Tensor | None = None,
    *,
    points: Tensor | None = None,
    queries: Tensor | None = None,
    query_features: Tensor | None = None,
    relative: bool = False,
    position_scale: float = 1.0,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Tensor:
    """Take each query's maximum of `mlp` over its neighbours' rows, with no grouped tensor.

    A row is the neighbour's position relative to its query, its features, and the query's features.
    Any part may be missing. A query with no neighbours gets zeros. In the batch's statistics, a
    short list repeats its first neighbour.

    Args:
        mlp: Linear layers or 1x1 convolutions, each followed by any of BatchNorm, and ReLU or
            LeakyReLU. Other modules, and those with hooks, run on the grouped tensor.
        indices: (B, Q, K) or (Q, K), from any search, with -1 for none.
        features: (B, P, C) or (P, C).
        points: (B, P, 3) or (P, 3).
        queries: (B, Q, 3) or (Q, 3). With `points`, they give the relative positions.
        query_features: (B, Q, D) or (Q, D).
        relative: Subtract `query_features` from each neighbour's features, as EdgeConv does.
        position_scale: Multiplies the relative positions.
        point_offsets: For a packed batch, as in the search.
        query_offsets: Likewise.

    Returns:
        (B, Q, F) or (Q, F), where F is the MLP's last width.
    """
    if not isinstance(mlp, Module):
        raise TypeError(f"mlp is of type {type(mlp).__name__}; it must be a torch.nn.Module")
    groups = Groups(features, query_features, points, queries, indices, float(position_scale))
    for name, tensor in zip(Groups._fields[:5], groups[:5], strict=True):
        if not isinstance(tensor, Tensor) and (tensor is not None or name == "indices"):
            raise TypeError(f"{name} is of type {type(tensor).__name__}; it must be a torch tensor")
    if (points is None) != (queries is None):
        raise ValueError("points or queries is missing; relative positions need both")
    if features is None and points is None:
        raise ValueError("features and points are both missing; give one or both")
    sizes = [0 if tensor is None else tensor.shape[-1] for tensor in (features, query_features)]
    if relative and not 0 < sizes[0] == sizes[1]:
        raise ValueError(
            f"features has {sizes[0]} channels and query_features {sizes[1]}; "
            "with relative=True, they must have as many"
        )
    if point_offsets is not None or query_offsets is not None:
        if indices.is_floating_point():
            raise ValueError(f"indices is {indices.dtype}; it must be int32 or int64")
        count = (features if points is None else points).shape[0]  # type: ignore[union-attr]
        tables = None, None, point_offsets, query_offsets
        rows = operators(indices).batch_rows(indices, point_count=count, tables=tables)
        groups = Groups(*groups[:4], rows, groups.position_scale)
    return on_groups(mlp, groups, relative)
