"""Convolutions, matrix products, batch norms, pooling and upsampling."""

from collections.abc import Sequence
from typing import Any

import torch

from vicino._optimize.builder import Ref, require
from vicino._optimize.expression import Expression
from vicino._optimize.graphs import Size
from vicino._optimize.lower.attention import written_out
from vicino._optimize.lower.reductions import normalised, reduced
from vicino._optimize.lower.rules import Call, lowers

LAYER_TYPES = torch.float16, torch.bfloat16, torch.float32


def check_type(call: Call) -> None:
    require(call.dtype in LAYER_TYPES, f"Vicino has no such layer in {call.dtype}")


def pair(sides: Sequence[Size]) -> list[Size]:
    return [*sides, *sides][:2]


@lowers("convolution", "sum")
def convolution(call: Call) -> Ref:
    """One along a line is that of an image with one row."""
    builder, x, weight, shape = call.builder, call[0], call["weight"], call.shape
    check_type(call)
    require(x.rank in (3, 4), "Vicino has no dense convolution in three dimensions")
    require(0 not in x.shape[1:] and 0 not in weight.shape)
    names = ["stride", "padding", "dilation", *["output_padding"] * call["transposed"]]
    window = {name: pair(call[name]) for name in names}
    if x.rank == 3:
        x, weight = (builder.reshape(one, (*one.shape[:2], 1, one.shape[2])) for one in (x, weight))
        shape = *shape[:2], 1, shape[2]
        window = {name: [0 if "padding" in name else 1, both[1]] for name, both in window.items()}
    out = builder.node(
        "conv_transpose2d" if call["transposed"] else "conv2d",
        call.dtype,
        shape,
        x=x,
        weight=weight,
        bias=call["bias"],
        groups=call["groups"],
        tf32=call.settings["convolutions_in_tf32"],
        **window,
    )
    return builder.reshape(out, call.shape)


@lowers("mm addmm bmm baddbmm", "sum")
def product(call: Call) -> Ref:
    builder, dtype, adds = call.builder, call.dtype, "add" in call.name
    check_type(call)
    addend, left, right = (call[0], call[1], call[2]) if adds else (None, call[0], call[1])
    require(left.dtype == dtype and 0 not in right.shape[-2:])
    named: dict[str, Any] = {"tf32": call.settings["products_in_tf32"]}
    is_plain = not adds or call["alpha"] == call["beta"] == 1
    if call.name == "bmm" and (attended := written_out(builder, left, right)) is not None:
        return builder.reshape(attended, call.shape)
    if left.rank == 3:
        out = builder.node("batched_product", dtype, call.shape, a=left, b=right, **named)
    else:
        if is_plain and addend is not None and addend.shape == call.shape[1:]:
            named["bias"], addend = addend, None
        out = builder.node(
            "linear", dtype, call.shape, x=left, weight=builder.transpose(right), **named
        )
    if addend is None:
        return out
    e = Expression(builder, call.shape)
    if is_plain:
        return e.finish(e.apply("add", dtype, out, addend), dtype)
    value = e.apply("mul", dtype, out, call["alpha"])
    if call["beta"] != 0:
        value = e.apply("add", dtype, value, e.apply("mul", dtype, addend, call["beta"]))
    return e.finish(value, dtype)


@lowers("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training")
@lowers("_batch_norm_no_update cudnn_batch_norm vicino::batch_norm")
def batch_norm(call: Call) -> list[Ref | None]:
    builder, x = call.builder, call[0]
    require(not call["training"] and call["running_mean"], "it takes the batch's statistics")
    epsilon = call["eps" if "eps" in call.named else "epsilon"]
    names = "running_mean", "running_var", "weight", "bias"
    mean, variance, weight, shift = vectors = [call[name] for name in names]
    given = [vector for vector in vectors if vector is not None]
    is_plain = all(one in builder.inputs and one.dtype in LAYER_TYPES for one in given)
    if is_plain and x.dtype in LAYER_TYPES and isinstance(x.shape[1], int) and x.shape[1] > 0:
        named = {"mean": mean, "variance": variance, "weight": weight, "shift": shift}
        return [builder.node("norm", x.dtype, x.shape, x=x, epsilon=float(epsilon), **named)]
    along = x.shape[1], *[1] * (x.rank - 2)
    mean, variance, *others = [vector and builder.reshape(vector, along) for vector in vectors]
    return [normalised(call, x, mean, variance, epsilon, *others)]


def on_images(call: Call, op: str, **named: Any) -> Ref:
    builder, x = call.builder, call[0]
    require(x.dtype.is_floating_point and x.rank in (3, 4))
    batch = (1,) * (4 - x.rank)
    x, size = builder.reshape(x, batch + x.shape), call.shape[-2:]
    out = builder.node(op, x.dtype, batch + call.shape, x=x, output_size=size, **named)
    return builder.reshape(out, call.shape)


@lowers("avg_pool2d", "sum")
@lowers("max_pool2d_with_indices", "exact")
def pool(call: Call) -> Any:
    size = pair(call["kernel_size"])
    window = {
        "size": size,
        "stride": pair(call["stride"] or size),
        "padding": pair(call["padding"]),
    }
    if call.name != "avg_pool2d":
        return [on_images(call, "pool2d", kind="max", dilation=pair(call["dilation"]), **window)]
    others = {"count_padding": call["count_include_pad"], "divisor": call["divisor_override"]}
    return on_images(call, "pool2d", kind="mean", **window, **others)


@lowers("_adaptive_avg_pool2d", "sum")
@lowers("adaptive_max_pool2d", "exact")
def adaptive_pool(call: Call) -> Any:
    kind, x = "max" if "max" in call.name else "mean", call[0]
    if call.shape[-2:] == (1, 1):
        out = reduced(call.builder, x, [x.rank - 2, x.rank - 1], kind, x.dtype)
    else:
        out = on_images(call, "pool2d", kind=kind, adaptive=True)
    return [out] if kind == "max" else out


@lowers("upsample_bilinear2d vicino::upsample2d", "sum")
@lowers("upsample_nearest2d _upsample_nearest_exact2d", "exact")
def upsample(call: Call) -> Any:
    if call.shape == call[0].shape and "bilinear" in (call["mode"] or call.name):
        return call[0]  # a blend would spread a NaN, even at weight 0
    scales = call["scales"] or call["scale_factors"] or [call["scales_h"], call["scales_w"]]
    require((scales[0] is None) == (scales[1] is None))
    kind = call["mode"] or call.name.partition("upsample_")[2].removesuffix("2d")
    return on_images(
        call,
        "upsample2d",
        kind=kind.replace("-", "_"),
        align_corners=bool(call["align_corners"]),
        scales=None if scales[0] is None else scales,
    )
