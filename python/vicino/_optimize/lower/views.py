"""Views, and the operators that only move whole slices."""

import itertools
from typing import Any

import sympy
import torch

from vicino._optimize.builder import Ref, require, with_size
from vicino._optimize.expression import Expression, Term, cast, filled
from vicino._optimize.graphs import Size, shape_of, size_of, tensors_of, value_of
from vicino._optimize.lower.indexing import along_axes
from vicino._optimize.lower.rules import Call, lowers


@lowers("view _unsafe_view _reshape_alias unsqueeze squeeze alias detach", "view")
def reshape(call: Call) -> Ref:
    require(call[0].dtype == call.dtype)
    return call.builder.reshape(call[0], call.shape)


@lowers("as_strided", "view")
def restride(call: Call) -> Any:
    """Pooling uses it to give axes of size 1 other strides, which moves no element."""
    source = value_of(call.named["self"])
    require(call["storage_offset"] is None and call.shape == call[0].shape)
    axes = zip(call.shape, source.stride(), call.result.stride(), strict=True)
    require(all(size == 1 or size_of(old) == size_of(new) for size, old, new in axes))
    return call[0]


@lowers("permute", "view")
def permute(call: Call) -> Ref:
    return call.builder.permute(call[0], [axis % call[0].rank for axis in call["dims"]])


@lowers("t transpose", "view")
def transpose(call: Call) -> Ref:
    axes = (0, -1) if call.name == "t" else (call["dim0"], call["dim1"])
    return call.builder.transpose(call[0], *axes)


@lowers("expand", "view")
def expand(call: Call) -> Ref:
    return call.builder.expand(call[0], call.shape)


def place_in(size: Size, index: Size) -> Size:
    """Where a slice starts, by Python's rules."""
    if not index:
        return 0
    index = sympy.sympify(index)
    if index.is_negative:
        return size_of(sympy.Max(index + size, 0))
    require(index.is_nonnegative, "the sign of its index is not known")
    return size_of(sympy.Min(index, size))


@lowers("slice", "view")
def part(call: Call) -> Ref:
    x = call[0]
    axis = call.axis(x.rank)
    require(isinstance(call["step"], int))
    start = place_in(x.shape[axis], call["start"])
    return call.builder.slice(x, axis, start, call.shape[axis], call["step"])


def selected(call: Call, x: Ref, axis: int, index: Size) -> Ref:
    call.builder.refuse_padding(x.shape[axis])
    index = sympy.sympify(index)
    require(index.is_negative or index.is_nonnegative, "the sign of its index is not known")
    line = call.builder.slice(x, axis, index + x.shape[axis] if index.is_negative else index, 1)
    return call.builder.reshape(line, x.shape[:axis] + x.shape[axis + 1 :])


@lowers("select", "view")
def select(call: Call) -> Ref:
    return selected(call, call[0], call.axis(call[0].rank), call["index"])


@lowers("unbind", "view")
def unbind(call: Call) -> list[Ref]:
    axis = call.axis(call[0].rank)
    return [selected(call, call[0], axis, i) for i in range(len(tensors_of(call.node)))]


@lowers("split split_with_sizes", "view")
def split(call: Call) -> list[Ref]:
    axis = call.axis(call[0].rank)
    lengths = [shape_of(piece)[axis] for piece in tensors_of(call.node)]
    starts = itertools.accumulate(lengths, initial=0)
    return [call.builder.slice(call[0], axis, *pair) for pair in zip(starts, lengths, strict=False)]


def joined(call: Call, parts: list[Ref], axis: int) -> Ref:
    return call.builder.concatenate([cast(call.builder, one, call.dtype) for one in parts], axis)


@lowers("cat", "exact")
def concatenate(call: Call) -> Ref:
    rank = len(call.shape)
    return joined(call, [one for one in call[0] if one.rank == rank], call.axis(rank))


@lowers("stack", "exact")
def stack(call: Call) -> Ref:
    axis = call.axis(len(call.shape))
    shape = with_size(call.shape, axis, 1)
    return joined(call, [call.builder.reshape(one, shape) for one in call[0]], axis)


@lowers("constant_pad_nd", "exact")
def pad(call: Call) -> Any:
    builder, x, amounts = call.builder, call[0], call["pad"]
    for number, pair in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - number
        cut = [size_of(sympy.Max(-amount, 0)) for amount in pair]
        x = builder.slice(x, axis, cut[0], x.shape[axis] - sum(cut))
        before, after = (
            filled(builder, with_size(x.shape, axis, sympy.Max(amount, 0)), call["value"], x.dtype)
            for amount in pair
        )
        x = builder.concatenate([before, x, after], axis)
    return x


def interleaved(call: Call, axis: int, start: Size) -> Ref:
    """As in `x[:, 1::2] = y`."""
    builder, x, source, step, wide = call.builder, call[0], call["src"], call["step"], torch.int64
    count = source.shape[axis]
    require(isinstance(count, int) and count > 0 and isinstance(step, int))

    def nearest(e: Expression, along: int) -> Term:
        place = e.apply("floor_div", wide, e.apply("sub", wide, e.index(along), start), step)
        return e.apply("minimum", wide, e.apply("maximum", wide, place, 0), count - 1)

    e = Expression(builder, [x.shape[axis]])
    spread = along_axes(builder, source, {axis: e.finish(nearest(e, 0), wide)})
    e = Expression(builder, x.shape)
    target = e.apply("add", wide, e.apply("mul", wide, nearest(e, axis), step), start)
    is_written = e.compare("equal", wide, target, e.index(axis))
    return e.finish(e.where(is_written, x.dtype, spread, x), x.dtype)


@lowers("slice_scatter select_scatter", "exact")
def assign_slice(call: Call) -> Ref:
    builder, x, source = call.builder, call[0], call["src"]
    axis = call.axis(x.rank)
    if call.name == "select_scatter":
        source = builder.reshape(source, with_size(x.shape, axis, 1))
    start = place_in(x.shape[axis], call["start" if call.name == "slice_scatter" else "index"])
    if call["step"] not in (None, 1):
        return interleaved(call, axis, start)
    end = start + source.shape[axis]
    before = builder.slice(x, axis, 0, start) if start != 0 else None
    after = builder.slice(x, axis, end, x.shape[axis] - end) if end != x.shape[axis] else None
    return joined(call, [one for one in (before, source, after) if one is not None], axis)


@lowers("repeat", "exact")
def repeat(call: Call) -> Ref:
    builder, times = call.builder, call["repeats"]
    x: Ref = builder.reshape(call[0], (1,) * (len(times) - call[0].rank) + call[0].shape)
    pairs = list(zip(times, x.shape, strict=True))
    narrow = [n for count, size in pairs for n in ((size,) if 1 in (count, size) else (1, size))]
    wide = [
        n
        for count, size in pairs
        for n in ((count * size,) if 1 in (count, size) else (count, size))
    ]
    return builder.reshape(builder.expand(builder.reshape(x, narrow), wide), call.shape)
