"""Reductions, softmax, and the norms that take their input's own statistics."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from vicino._optimize.builder import Builder, Ref, require
from vicino._optimize.expression import Expression, cast
from vicino._optimize.lower.rules import Call, lowers

KINDS = {"amax": "max", "amin": "min", "any": "max", "all": "min"}


def reduced(builder: Builder, x: Ref, axes: Sequence[int], kind: str, dtype: torch.dtype) -> Ref:
    """The axes stay, with a size of 1."""
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if 0 in axes and builder.is_padded(x):
        if kind not in {"sum", "mean"}:  # the others must refuse a frame without rows
            builder.refuse_padding(x.shape[0])
        wide = wider(dtype) if kind == "mean" else dtype
        named = {"axes": axes, "kind": "sum", "dtype": wide}
        total = builder.node("reduce", wide, shape, x=builder.masked(x, 0), **named)
        if kind == "sum":
            return total
        e, share = Expression(builder, shape), total
        for axis in axes:
            share = e.apply("div", wide, share, x.shape[axis])  # type: ignore[assignment]
        return e.finish(share, dtype)
    return builder.node("reduce", dtype, shape, x=x, axes=axes, kind=kind, dtype=dtype)


def wider(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def axes_of(call: Call) -> list[int]:
    rank, axes = call[0].rank, call["dim"]
    require(rank > 0)
    axes = [axes] if isinstance(axes, int) else axes or range(rank)
    return sorted({axis % rank for axis in axes})


def by_counting(call: Call) -> Ref:
    """`any` or `all` of what may be no elements, which have no maximum."""
    builder, x, e = call.builder, call[0], Expression(call.builder, call[0].shape)
    test = "not_equal" if call.name == "any" else "equal"
    hits = e.finish(e.compare(test, x.dtype, x, 0), torch.int64)
    count = reduced(builder, hits, axes_of(call), "sum", torch.int64)
    e = Expression(builder, count.shape)
    return e.finish(e.compare(test, torch.int64, count, 0), torch.bool)


@lowers("sum mean prod", "sum")
@lowers("amax amin any all", "exact")
def reduction(call: Call) -> Ref:
    builder, x, dtype = call.builder, call[0], call.dtype
    require(call.name not in {"any", "all"} or (dtype == torch.bool and call["dim"] != []))
    sizes = [x.shape[axis] for axis in axes_of(call)]
    if call.name in {"any", "all"} and not all(isinstance(n, int) and n > 0 for n in sizes):
        return builder.reshape(by_counting(call), call.shape)
    if not x.dtype.is_floating_point or torch.promote_types(x.dtype, dtype) != dtype:
        x = cast(builder, x, dtype)
    x = cast(builder, x, dtype) if dtype in (torch.bool, torch.float64) else x
    kind = KINDS.get(call.name, call.name)
    return builder.reshape(reduced(builder, x, axes_of(call), kind, dtype), call.shape)


@lowers("max min argmax argmin", "exact")
def extreme(call: Call) -> Any:
    builder, x, kind = call.builder, call[0], call.name.removeprefix("arg")
    if "other" in call.named:
        e = Expression(builder, call.shape)
        return e.finish(e.apply(f"{kind}imum", call.dtype, x, call["other"]), call.dtype)
    if call["dim"] is None:
        x = builder.reshape(x, [math.prod(x.shape)])
    require(x.rank > 0)
    axes = [call.axis(x.rank)]
    values, places = (
        builder.reshape(reduced(builder, x, axes, *form), call.shape)
        for form in ((kind, x.dtype), (f"arg{kind}", torch.int64))
    )
    if call.name != kind:
        return places
    return values if call["dim"] is None else [values, places]


def moments(builder: Builder, x: Ref, axes: Sequence[int]) -> tuple[Ref, Ref]:
    """The mean, and the mean square around it, in float32 or wider."""
    wide = wider(x.dtype)
    mean, e = reduced(builder, x, axes, "mean", wide), Expression(builder, x.shape)
    centred = e.apply("sub", wide, x, mean)
    squares = e.finish(e.apply("mul", wide, centred, centred), wide)
    return mean, reduced(builder, squares, axes, "mean", wide)


@lowers("var std var_mean", "sum")
def variance(call: Call) -> Any:
    builder, x, axes, wide = call.builder, call[0], axes_of(call), wider(call.dtype)
    require("correction" in call.named)
    count = math.prod(x.shape[axis] for axis in axes)
    correction = 1 if call["correction"] is None else call["correction"]
    mean, squares = moments(builder, x, axes)
    e = Expression(builder, squares.shape)
    freedom = e.apply("maximum", wide, e.apply("sub", wide, count, correction), 0)
    value = e.apply("div", wide, e.apply("mul", wide, squares, count), freedom)
    value = e.apply("sqrt", wide, value) if call.name == "std" else value
    results = [e.finish(value, call.dtype), cast(builder, mean, call.dtype)]
    results = [builder.reshape(one, call.shape) for one in results]
    return results if call.name == "var_mean" else results[0]


@lowers("linalg_vector_norm", "sum")
def vector_norm(call: Call) -> Ref:
    builder, x, wide = call.builder, call[0], wider(call.dtype)
    require(call["ord"] in (1, 2))
    e = Expression(builder, x.shape)
    terms = e.apply("mul", wide, x, x) if call["ord"] == 2 else e.apply("abs", wide, x)
    total = reduced(builder, e.finish(terms, wide), axes_of(call), "sum", wide)
    e = Expression(builder, total.shape)
    norm = e.apply("sqrt", wide, total) if call["ord"] == 2 else total
    return builder.reshape(e.finish(norm, call.dtype), call.shape)


def softmax_of(builder: Builder, x: Ref, axis: int, dtype: torch.dtype, log: bool = False) -> Ref:
    builder.refuse_padding(x.shape[axis])
    return builder.node("softmax", dtype, x.shape, x=x, axis=axis, log=log, dtype=dtype)


@lowers("_softmax _log_softmax", "sum")
def softmax(call: Call) -> Ref:
    require(call[0].rank > 0)
    axis = call.axis(call[0].rank)
    return softmax_of(call.builder, call[0], axis, call.dtype, "log" in call.name)


@lowers("native_layer_norm", "sum")
def layer_norm(call: Call) -> list[Ref | None]:
    builder, x = call.builder, call[0]
    first = x.rank - len(call["normalized_shape"])
    columns = math.prod(x.shape[first:])
    builder.refuse_padding(columns)
    rows = builder.reshape(x, (*x.shape[:first], columns))
    vectors = {n: call[n] and builder.reshape(call[n], [columns]) for n in ("weight", "bias")}
    named = {"x": rows, "epsilon": float(call["eps"]), "dtype": call.dtype, **vectors}
    return [builder.reshape(builder.node("layer_norm", call.dtype, rows.shape, **named), x.shape)]


def normalised(call: Call, x: Ref, mean: Ref, spread: Ref, epsilon: float, *vectors: Any) -> Ref:
    """The vectors are a weight and a bias, or None."""
    e, wide = Expression(call.builder, x.shape), wider(call.dtype)
    scale = e.apply("rsqrt", wide, e.apply("add", wide, spread, epsilon))
    value = e.apply("mul", wide, e.apply("sub", wide, x, mean), scale)
    for code, vector in zip(("mul", "add"), vectors, strict=True):
        value = value if vector is None else e.apply(code, wide, value, vector)
    return e.finish(value, call.dtype)


@lowers("native_group_norm", "sum")
def group_norm(call: Call) -> list[Ref | None]:
    builder, groups, channels = call.builder, call["group"], call.shape[1]
    require(isinstance(channels, int))
    split = groups, channels // groups
    x = builder.reshape(call[0], (call.shape[0], *split, call["HxW"]))
    vectors = [call[n] and builder.reshape(call[n], (*split, 1)) for n in ("weight", "bias")]
    value = normalised(call, x, *moments(builder, x, [2, 3]), call["eps"], *vectors)
    return [builder.reshape(value, call.shape)]
