"""Gathers, scatters and top-k."""

from collections.abc import Sequence
from typing import Any

import torch

from vicino._optimize.builder import Builder, Capacity, Ref, require, with_size
from vicino._optimize.expression import Expression, filled
from vicino._optimize.graphs import Size
from vicino._optimize.lower.rules import Call, lowers

OUT_OF_RANGE = 2**31 - 1
REDUCTIONS = {"sum": "sum", "add": "sum", "amax": "max", "amin": "min", None: "replace"}


def has_overflowed(builder: Builder) -> Ref | bool:
    """Whether a row set did not fit. The frame then runs again, so its indices prove nothing."""
    earlier: Ref | bool = False
    for rows, needed in builder.counts.items():
        e = Expression(builder, ())
        over = e.compare("less", torch.int64, Capacity(rows), needed)
        earlier = e.finish(e.apply("bit_or", torch.bool, earlier, over), torch.bool)
    return earlier


def within_true_rows(builder: Builder, x: Ref, index: Ref, wraps: bool) -> Ref:
    """An index that names a padding row is out of range, and a negative one counts from the end."""
    e, rows, wide = Expression(builder, index.shape), x.shape[0], torch.int64
    row = e.term(index, wide)
    if wraps:
        row = e.where(e.compare("less", wide, row, 0), wide, e.apply("add", wide, row, rows), row)
    below, above = e.compare("less", wide, row, 0), e.compare("less_equal", wide, rows, row)
    row = e.where(e.apply("bit_or", torch.bool, below, above), wide, OUT_OF_RANGE, row)
    return e.finish(e.where(has_overflowed(builder), wide, 0, row), wide)


def check_indices(indices: Sequence[Ref | None]) -> None:
    kinds = {index.dtype for index in indices if index is not None}
    require(kinds <= {torch.int32, torch.int64}, "the size of its result depends on the data")


def take(
    builder: Builder, x: Ref, indices: list[Ref | None], shape: Sequence[Size], wraps: bool = False
) -> Ref:
    """`indices` are for the first axes of `x`. None stands for the result's own coordinate."""
    check_indices(indices)
    if builder.is_padded(x):
        if indices[0] is not None:
            indices[0] = within_true_rows(builder, x, indices[0], wraps)
        elif shape[0] != x.shape[0]:
            builder.refuse_padding(x.shape[0])
    if shape and shape[0] in builder.padded:  # its padding rows read row 0
        require(0 not in x.shape[: len(indices)])
    return builder.node(
        "take",
        x.dtype,
        (*shape, *x.shape[len(indices) :]),
        x=x,
        indices=[None if index is None else builder.masked(index, 0) for index in indices],
        shape=builder.sizes(shape),
        wraps=wraps,
    )


def along_axes(builder: Builder, x: Ref, indices: dict[int, Ref], wraps: bool = False) -> Ref:
    """Each index is a vector, which picks along its own axis."""
    count = max(indices) + 1
    shape = [indices[a].shape[0] if a in indices else x.shape[a] for a in range(count)]
    listed: list[Ref | None] = [None] * count
    for axis, index in indices.items():
        listed[axis] = builder.reshape(index, (shape[axis], *[1] * (count - 1 - axis)))
    return take(builder, x, listed, shape, wraps)


def moved_first(axes: Sequence[int], rank: int) -> list[int]:
    """These axes, and then the others."""
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def place_of(axes: list[int]) -> int:
    """The indices' axes stay where the indexed ones were, if those are neighbours."""
    return axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0


def indexed_first(call: Call) -> tuple[Ref, list[int], list[Any]]:
    """The input with its indexed axes first, those axes, and their indices."""
    x, indices = call[0], call["indices"]
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    return (
        call.builder.permute(x, moved_first(axes, x.rank)),
        axes,
        [indices[axis] for axis in axes],
    )


@lowers("index _unsafe_index", "exact")
def index(call: Call) -> Ref:
    builder, listed = call.builder, call["indices"]
    check_indices(listed)
    given = {axis: one for axis, one in enumerate(listed) if one is not None}
    if len(given) == 1 and next(iter(given.values())).rank == 1:
        return along_axes(builder, call[0], given, wraps=True)
    x, axes, indices = indexed_first(call)
    place = place_of(axes)
    count = len(call.shape) - (x.rank - len(axes))
    taken = take(builder, x, indices, call.shape[place : place + count], wraps=True)
    others = list(range(count, taken.rank))
    return builder.permute(taken, [*others[:place], *range(count), *others[place:]])


@lowers("index_select", "exact")
def index_select(call: Call) -> Ref:
    require(call[0].rank > 0 and call["index"].rank == 1)
    return along_axes(call.builder, call[0], {call.axis(call[0].rank): call["index"]})


@lowers("embedding", "exact")
def embedding(call: Call) -> Ref:
    return take(call.builder, call["weight"], [call["indices"]], call.shape[:-1])


def on_one_axis(call: Call) -> list[Ref | None]:
    require(call[0].rank == call["index"].rank > 0)
    return [call["index"] if a == call.axis(call[0].rank) else None for a in range(call[0].rank)]


@lowers("gather", "exact")
def gather(call: Call) -> Ref:
    return take(call.builder, call[0], on_one_axis(call), call.shape)


@lowers("roll flip", "exact")
def rearrange(call: Call) -> Any:
    x, wide, indices = call[0], torch.int64, {}
    axes = [axis % max(x.rank, 1) for axis in call["dims"]]
    require(x.rank > 0 and axes and len(set(axes)) == len(axes))
    for number, axis in enumerate(axes):
        size = x.shape[axis]
        call.builder.refuse_padding(size)
        e = Expression(call.builder, [size])
        if call.name == "flip":
            source = e.apply("sub", wide, size - 1, e.index(0))
        else:
            shifted = e.apply("sub", wide, e.index(0), call["shifts"][number])
            source = e.apply("remainder", wide, shifted, size)
        indices[axis] = e.finish(source, wide)
    return along_axes(call.builder, x, indices)


def put(call: Call, x: Ref, indices: Any, shape: Sequence[Size], values: Ref, **named: Any) -> Ref:
    check_indices(indices)
    call.builder.refuse_padding(*x.shape, *shape)
    require(values.dtype == x.dtype and (named["kind"] == "replace" or x.dtype.itemsize > 1))
    is_ordered = named["kind"] == "sum" and x.dtype.is_floating_point
    require(not (is_ordered and call.settings["deterministic"]), "torch sums it in a fixed order")
    return call.builder.node(
        "put", x.dtype, x.shape, x=x, indices=indices, shape=shape, values=values, **named
    )


@lowers("scatter scatter_add scatter_reduce", "sum")
def scatter(call: Call) -> Ref:
    reduce = "sum" if call.name == "scatter_add" else call["reduce"]
    require(reduce in REDUCTIONS)
    x, shape, values = call[0], call["index"].shape, call["src"]
    if values is None:
        values = filled(call.builder, (), call["value"], call.dtype)
    for axis in range(values.rank):
        values = call.builder.slice(values, axis, 0, shape[axis])
    if call["include_self"] is False:  # any of an element's own values can start its maximum
        starts = filled(call.builder, (), 0, call.dtype) if reduce == "sum" else values
        x = put(call, x, on_one_axis(call), shape, starts, kind="replace")
    return put(call, x, on_one_axis(call), shape, values, kind=REDUCTIONS[reduce])


@lowers("index_add index_copy", "sum")
def index_add(call: Call) -> Ref:
    builder, index = call.builder, call["index"]
    require(call["alpha"] in (None, 1) and call[0].rank > 0 and index.rank == 1)
    axis, kind = call.axis(call[0].rank), "sum" if call.name == "index_add" else "replace"
    x, values = (builder.transpose(one, 0, axis) for one in (call[0], call["source"]))
    return builder.transpose(put(call, x, [index], index.shape, values, kind=kind), 0, axis)


@lowers("index_put", "sum")
def index_put(call: Call) -> Any:
    builder, x, indices, values = call.builder, call[0], call["indices"], call["values"]
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    if len(axes) == 1 and (mask := indices[axes[0]]).dtype == torch.bool and values.rank == 0:
        require(not call["accumulate"])
        mask = builder.reshape(mask, mask.shape + (1,) * (x.rank - axes[0] - mask.rank))
        e = Expression(builder, x.shape)
        return e.finish(e.where(mask, x.dtype, values, x), x.dtype)
    x, axes, given = indexed_first(call)
    rank = max(index.rank for index in given)
    shapes = [(1,) * (rank - index.rank) + index.shape for index in given]
    shape = [next((size for size in sizes if size != 1), 1) for sizes in zip(*shapes, strict=True)]
    whole = rank + x.rank - len(axes)
    require(values.rank <= whole)
    if (place := place_of(axes)) > 0:
        values = builder.reshape(values, (1,) * (whole - values.rank) + values.shape)
        values = builder.permute(values, moved_first(range(place, place + rank), whole))
    kind = "sum" if call["accumulate"] else "replace"
    order = moved_first(axes, x.rank)
    written = put(call, x, given, shape, values, kind=kind, wraps=True)
    return builder.permute(written, [order.index(axis) for axis in range(x.rank)])


@lowers("topk sort", "exact")
def top(call: Call) -> list[Ref]:
    x = call[0]
    require(x.rank > 0 and x.dtype != torch.bool)
    axis = call.axis(x.rank)
    call.builder.refuse_padding(x.shape[axis])
    largest = call["largest" if call.name == "topk" else "descending"]
    named = {"x": x, "k": call.shape[axis], "axis": axis, "largest": bool(largest)}
    shape = with_size(x.shape, axis, call.shape[axis])
    return call.builder.nodes("topk", named, [(x.dtype, shape), (torch.int64, shape)])
