"""Arithmetic, comparisons, activations, casts and fills."""

import math
from collections.abc import Callable
from typing import Any

import torch

from vicino._optimize.builder import Ref, require
from vicino._optimize.expression import Expression, Term, cast, filled
from vicino._optimize.lower.rules import Call, Kind, lowers

Formula = Callable[[Call, Expression, torch.dtype], Any]

CODES = {"bitwise_and": "bit_and", "bitwise_or": "bit_or", "bitwise_xor": "bit_xor"}
CODES |= {"bitwise_not": "bit_not", "floor_divide": "floor_div"}
CODES |= {"bitwise_left_shift": "shift_left", "bitwise_right_shift": "shift_right"}
CODES |= {"__lshift__": "shift_left", "__rshift__": "shift_right"}
COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"}
ON_MASKS = {"mul": "bit_and", "minimum": "bit_and", "maximum": "bit_or"}
MIRRORED = {"gt": "lt", "ge": "le"}


def formula(names: str, kind: Kind = "rounded") -> Callable[[Formula], Formula]:
    """A rule that writes one expression, in the result's type."""

    def register(write: Formula) -> Formula:
        def lower(call: Call) -> Ref:
            expression = Expression(call.builder, call.shape)
            return expression.finish(write(call, expression, call.dtype), call.dtype)

        lowers(names, kind)(lower)
        return write

    return register


@formula("sqrt rsqrt exp expm1 log log1p log2 sin cos tanh erf sigmoid hardsigmoid")
@formula("neg abs sign bitwise_not", "exact")
def unary(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    return e.apply(CODES.get(call.name, call.name), dtype, call[0])


@formula("floor ceil round trunc", "exact")
def to_whole(call: Call, e: Expression, dtype: torch.dtype) -> Any:
    require(not call["decimals"])
    if not dtype.is_floating_point:
        return call[0]
    return e.apply(call.name, dtype, e.rounded(call[0], dtype))


@formula("mul atan2 remainder fmod floor_divide")
@formula("maximum minimum bitwise_and bitwise_or bitwise_xor", "exact")
@formula("bitwise_left_shift bitwise_right_shift __lshift__ __rshift__", "exact")
def binary(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    if dtype == torch.bool and not call.name.startswith("bitwise"):
        require(call.name in ON_MASKS)
        return e.apply(ON_MASKS[call.name], dtype, call[0], call[1])
    if call.name in {"remainder", "fmod", "floor_divide"}:
        return divide(call, e, CODES.get(call.name, call.name))
    return e.apply(CODES.get(call.name, call.name), dtype, call[0], call[1])


def divide(call: Call, e: Expression, code: str) -> Term:
    """Those whose results jump. On a CPU torch refuses an integer 0, where the engine gives 0."""
    dtype, divisor = call.dtype, call[1]
    is_safe = dtype.is_floating_point or call.result.is_cuda or not isinstance(divisor, Ref)
    require(is_safe and divisor != 0, "torch must see whether it divides by 0")
    return e.apply(code, dtype, e.rounded(call[0], dtype), e.rounded(divisor, dtype))


@formula("div")
def division(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    if call["rounding_mode"] is not None:
        return divide(call, e, f"{call['rounding_mode']}_div")
    return e.apply("div", dtype, call[0], call[1])


@formula("add sub rsub")
def addition(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    if dtype == torch.bool:
        require(call.name == "add" and call["alpha"] == 1)
        return e.apply("bit_or", dtype, call[0], call[1])
    left, right = (call[1], call[0]) if call.name == "rsub" else (call[0], call[1])
    left = e.term(left, dtype)
    if call["alpha"] != 1:
        right = e.apply("mul", dtype, right, call["alpha"])
    return e.apply(call.name.removeprefix("r"), dtype, left, right)


@formula("tan atan asin acos")
def trigonometry(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    x = e.term(call[0], dtype)
    if call.name == "tan":
        return e.apply("div", dtype, e.apply("sin", dtype, x), e.apply("cos", dtype, x))
    if call.name == "atan":
        return e.apply("atan2", dtype, x, 1)
    square = e.apply("mul", dtype, e.apply("sub", dtype, 1, x), e.apply("add", dtype, 1, x))
    other = e.apply("sqrt", dtype, square)
    return e.apply("atan2", dtype, *((x, other) if call.name == "asin" else (other, x)))


@formula("exp2 log10")
def other_base(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    if call.name == "exp2":
        return e.apply("pow", dtype, 2, call[0])
    return e.apply("div", dtype, e.apply("log", dtype, call[0]), math.log(10))


@formula("reciprocal")
def reciprocal(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    return e.apply("div", dtype, 1, call[0])


@formula("pow")
def power(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    base = e.term(call[0], dtype)
    if call[1] == 2:
        return e.apply("mul", dtype, base, base)
    require(dtype.is_floating_point)
    if call[1] in (0.5, -0.5):
        return e.apply("sqrt" if call[1] > 0 else "rsqrt", dtype, base)
    return e.apply("pow", dtype, base, call[1])


@formula("clamp clamp_min clamp_max", "exact")
def clamp(call: Call, e: Expression, dtype: torch.dtype) -> Any:
    x = call[0]
    for name, code in ("min", "maximum"), ("max", "minimum"):
        if call[name] is not None:
            x = e.apply(code, dtype, x, call[name])
    return x


def common_type(*items: Any) -> torch.dtype:
    def stand_in(item: Any) -> Any:
        if isinstance(item, Ref):
            return torch.empty((0,) * min(item.rank, 1), dtype=item.dtype, device="cpu")
        return item if isinstance(item, (bool, float)) else 0

    return torch.result_type(*map(stand_in, items))


@formula("eq ne lt le gt ge", "exact")
def comparison(call: Call, e: Expression, _dtype: torch.dtype) -> Term:
    items = (call[1], call[0]) if call.name in MIRRORED else (call[0], call[1])
    dtype = common_type(*items)
    if not dtype.is_floating_point and not all(isinstance(item, Ref) for item in items):
        require(dtype.itemsize >= 4 or all(isinstance(i, Ref) or i in (0, 1) for i in items))
    return e.compare(COMPARISONS[MIRRORED.get(call.name, call.name)], dtype, *items)


@formula("isnan", "exact")
def is_nan(call: Call, e: Expression, _dtype: torch.dtype) -> Term:
    return e.compare("not_equal", call[0].dtype, call[0], call[0])


@formula("isinf", "exact")
def is_infinite(call: Call, e: Expression, _dtype: torch.dtype) -> Term:
    require(call[0].dtype.is_floating_point)
    return e.compare("equal", call[0].dtype, e.apply("abs", call[0].dtype, call[0]), math.inf)


@formula("logical_and logical_or logical_xor logical_not", "exact")
def logic(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    items = [call[0]] if call.name == "logical_not" else [call[0], call[1]]
    return e.apply(call.name.replace("logical", "bit"), dtype, *items)


@formula("where", "exact")
def where(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    return e.where(call[0], dtype, call[1], call[2])


@formula("masked_fill", "exact")
def masked_fill(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    return e.where(call["mask"], dtype, call["value"], call[0])


def softplus_of(e: Expression, dtype: torch.dtype, x: Any, beta: Any, threshold: Any) -> Term:
    scaled = e.apply("mul", dtype, x, beta)
    smooth = e.apply("div", dtype, e.apply("log1p", dtype, e.apply("exp", dtype, scaled)), beta)
    return e.where(e.compare("less", dtype, threshold, scaled), dtype, x, smooth)


@formula("softplus")
def softplus(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    return softplus_of(e, dtype, call[0], call["beta"], call["threshold"])


@formula("mish")
def mish(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    gate = e.apply("tanh", dtype, softplus_of(e, dtype, call[0], 1, 20))
    return e.apply("mul", dtype, call[0], gate)


@formula("elu")
def elu(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    below = e.apply("expm1", dtype, e.apply("mul", dtype, call[0], call["input_scale"]))
    below = e.apply("mul", dtype, below, call["alpha"])
    value = e.where(e.compare("less", dtype, 0, call[0]), dtype, call[0], below)
    return e.apply("mul", dtype, value, call["scale"])


@formula("_prelu_kernel")
def prelu(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    below = e.apply("mul", dtype, call[0], call["weight"])
    return e.where(e.compare("less", dtype, 0, call[0]), dtype, call[0], below)


@lowers("silu gelu hardswish leaky_relu")
@lowers("relu hardtanh", "exact")
def activation(call: Call) -> Ref:
    """The kinds that an epilogue has are nodes of their own."""
    name, x, dtype = call.name, call[0], call.dtype
    e = Expression(call.builder, call.shape)
    if name == "hardtanh":
        if (call["min_val"], call["max_val"]) != (0, 6):
            raised = e.apply("maximum", dtype, x, call["min_val"])
            return e.finish(e.apply("minimum", dtype, raised, call["max_val"]), dtype)
        name = "relu6"
    if call["approximate"] == "tanh":
        return e.finish(e.apply("gelu_tanh", dtype, x), dtype)
    slope = call["negative_slope"] or 0
    require(dtype.is_floating_point and isinstance(slope, (int, float)))
    return call.builder.node(
        "activation", dtype, call.shape, x=x, activation=name, negative_slope=float(slope)
    )


@lowers("_to_copy")
@lowers("clone lift_fresh_copy", "exact")
def conversion(call: Call) -> Ref:
    """The engine chooses strides itself, so a copy in the same type is no work."""
    x, e = call[0], Expression(call.builder, call.shape)
    if x.dtype.is_floating_point and not call.dtype.is_floating_point:
        return e.finish(e.rounded(x, x.dtype), call.dtype)
    return cast(call.builder, x, call.dtype)


@lowers("copy")
def assignment(call: Call) -> Ref:
    return call.builder.expand(cast(call.builder, call["src"], call.dtype), call.shape)


@lowers("full full_like new_full fill scalar_tensor", "exact")
@lowers("zeros zeros_like new_zeros zero ones ones_like new_ones", "exact")
def fill(call: Call) -> Ref:
    items = [call[name] for name in ("fill_value", "value", "s") if name in call.named]
    return filled(
        call.builder, call.shape, items[0] if items else int("ones" in call.name), call.dtype
    )


@formula("arange", "exact")
def arange(call: Call, e: Expression, dtype: torch.dtype) -> Term:
    start, step = call["start"] or 0, call["step"] or 1
    wide = torch.float64 if isinstance(start, float) or isinstance(step, float) else torch.int64
    require(wide == torch.int64 or dtype.is_floating_point)
    return e.apply("add", wide, e.apply("mul", wide, e.index(0), step), start)
