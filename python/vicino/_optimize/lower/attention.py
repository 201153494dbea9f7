"""torch's attention, and the same written out as two products around a softmax."""

import functools
import itertools
import math
from collections.abc import Sequence

import torch

from vicino._optimize.builder import Builder, Ref, require
from vicino._optimize.expression import Expression
from vicino._optimize.graphs import Size
from vicino._optimize.lower.rules import Call, lowers

TYPES = torch.float16, torch.bfloat16, torch.float32
WIDEST_HEAD = 128
MOST_BATCH_AXES = 3


def has_heads(q: Ref, k: Ref, v: Ref) -> bool:
    width = q.shape[-1]
    is_narrow = isinstance(width, int) and 0 < width <= WIDEST_HEAD
    return is_narrow and q.dtype in TYPES and k.shape == v.shape and q.shape[:-2] == k.shape[:-2]


def attend(builder: Builder, q: Ref, k: Ref, v: Ref, mask: Ref | None, scale: float) -> Ref:
    mask = mask and builder.expand(mask, (*q.shape[:-1], k.shape[-2]))
    return builder.node("dense_attention", q.dtype, q.shape, q=q, k=k, v=v, mask=mask, scale=scale)


@lowers("_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu", "sum")
@lowers("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention", "sum")
@lowers("scaled_dot_product_attention", "sum")
def attention(call: Call) -> list[Ref | None]:
    q, k, v = call[0], call[1], call[2]
    is_plain = not call["is_causal"] and call["attn_mask"] is None and call["attn_bias"] is None
    require(is_plain and not call["dropout_p"], "it has a mask or dropout")
    require(has_heads(q, k, v))
    scale = q.shape[-1] ** -0.5 if call["scale"] is None else call["scale"]
    return [attend(call.builder, q, k, v, None, scale)]


def scaling_of(builder: Builder, x: Ref) -> tuple[Ref, float] | None:
    """The value and the number that `x` is the product of."""
    op, named = builder.maker_of(x)
    steps = [step.split()[1:] for step in named.get("expression", "").split("; ")]
    if op != "pointwise" or [step[0] for step in steps[:2]] != ["operand", "number"]:
        return None
    number = float(steps[1][1])
    if steps[2:] == [["mul", "0", "1"]]:
        return named["operands"][0], number
    return (
        (named["operands"][0], 1 / number) if steps[2:] == [["div", "0", "1"]] and number else None
    )


def addition_of(builder: Builder, x: Ref) -> list[Ref] | None:
    op, named = builder.maker_of(x)
    steps = [step.split()[1:] for step in named.get("expression", "").split("; ")]
    is_sum = op == "pointwise" and steps == [["operand", "0"], ["operand", "1"], ["add", "0", "1"]]
    return named["operands"] if is_sum and named["operands"][0].shape == x.shape else None


def broadcasts_alike(addend: Ref, old: Sequence[Size], new: Sequence[Size]) -> bool:
    """It means the same beside scores of either shape, if the axes that it spans are unchanged."""
    varying = len(list(itertools.dropwhile(lambda size: size == 1, addend.shape)))
    return varying <= len(new) and tuple(old[len(old) - varying :]) == tuple(
        new[len(new) - varying :]
    )


def written_out(builder: Builder, weights: Ref, v: Ref) -> Ref | None:
    """`weights @ v` as one node, if the weights are a softmax of scaled, biased products."""
    sides = weights.shape[-2:]
    op, named = builder.maker_of(scores := builder.before_reshapes(weights))
    if op != "softmax" or named["log"] or named["axis"] != scores.rank - 1:
        return None
    scale, addends, shapes = 1.0, [], [scores.shape]
    scores = named["x"]
    while builder.maker_of(scores := builder.before_reshapes(scores))[0] == "pointwise":
        shapes.append(scores.shape)
        if (scaling := scaling_of(builder, scores)) is not None:
            scores, scale = scaling[0], scale * scaling[1]
        elif scale == 1 and (addition := addition_of(builder, scores)) is not None:
            addends.append((addition[1], scores.shape))
            scores = addition[0]
        else:
            return None
    op, named = builder.maker_of(scores)
    if op != "batched_product" or any(shape[-2:] != sides for shape in (*shapes, scores.shape)):
        return None
    shape = max(shapes, key=len)
    q, k = named["a"], named["b"]
    fits = all(broadcasts_alike(addend, old, shape) for addend, old in addends)
    if not fits or len(shape) > MOST_BATCH_AXES + 2 or scores.dtype != v.dtype:
        return None
    if (scaling := scaling_of(builder, builder.before_reshapes(q))) is not None:
        q, scale = builder.reshape(scaling[0], q.shape), scale * scaling[1]
    q, k, v = (builder.reshape(one, (*shape[:-2], *one.shape[-2:])) for one in (q, k, v))
    k = builder.transpose(k)
    if not has_heads(q, k, v) or not 0 < scale < math.inf:
        return None
    masks = [addend for addend, _ in addends]
    mask = functools.reduce(functools.partial(added, builder), masks) if masks else None
    return attend(builder, q, k, v, mask, scale)


def added(builder: Builder, left: Ref, right: Ref) -> Ref:
    """In the least shape that holds both."""
    axes = itertools.zip_longest(left.shape[::-1], right.shape[::-1], fillvalue=1)
    e = Expression(builder, [b if a == 1 else a for a, b in axes][::-1])
    return e.finish(e.apply("add", left.dtype, left, right), left.dtype)
