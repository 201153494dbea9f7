"""A convolution, as the `tune` and `source` commands are told about it."""

import argparse

from vicino._configs import ConvConfig
from vicino._core import ConvCall, describe


def integers(text: str, option: str, form: str) -> list[int]:
    fields = [field.strip() for field in text.split(",")]
    if len(fields) != len(form.split(",")) or not all(
        f.isdecimal() and len(f) < 10 for f in fields
    ):
        raise ValueError(f"{option} is {text!r}; it must be whole numbers, {form}")
    return [int(field) for field in fields]


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        required=True,
        metavar="N,C,H,W,F,K,S,D,P",
        help="images, channels, height, width, filters, filter size, stride, dilation, padding",
    )
    parser.add_argument(
        "--dtype", choices=["float16", "bfloat16", "float32", "int8"], default="float16"
    )
    parser.add_argument(
        "--activation", choices=["relu", "relu6", "leaky_relu", "hardswish", "silu", "gelu"]
    )


def conv_call(
    options: argparse.Namespace,
    *,
    bias: bool = False,
    ordinal: int = 0,
    config: ConvConfig | None = None,
) -> ConvCall:
    """On channels-last tensors that have no memory behind them."""
    n, c, h, w, f, k, stride, dilation, padding = integers(
        options.shape, "--shape", "N,C,H,W,F,K,S,D,P"
    )
    x, weight = (describe(shape, options.dtype, ordinal) for shape in ([n, c, h, w], [f, c, k, k]))
    addend = describe([f], "int32" if options.dtype == "int8" else options.dtype, ordinal)
    return ConvCall(
        x,
        weight,
        bias=addend if bias else None,
        stride=stride,
        padding=padding,
        dilation=dilation,
        activation=options.activation,
        config=config,
    )
