"""Keeps an upsampling in one piece. On the way to ATen, torch would take it apart into gathers."""

import inspect
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional

MODES = "nearest", "nearest-exact", "bilinear"
NUMBERS = int, float, torch.SymInt, torch.SymFloat, Tensor


def in_torch(
    x: Tensor,
    size: list[int] | None,
    scales: list[float] | None,
    mode: str,
    align_corners: bool | None,
) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        out: Tensor = functional.interpolate(x, size, scales, mode, align_corners)
    is_last = x.shape[1] != 1 and x.stride(1) == 1
    return out.contiguous(memory_format=torch.channels_last if is_last else torch.contiguous_format)


upsample = torch.library.custom_op("vicino::upsample2d", in_torch, mutates_args=())
upsample.register_fake(in_torch)


def example_of(argument: Any) -> Any:
    return getattr(argument, "meta", {}).get("example_value")


def both(value: Any) -> Any:
    if isinstance(value, Node) and not isinstance(example_of(value), NUMBERS):  # as x.shape[2:] is
        with value.graph.inserting_after(value):
            return [value.graph.call_function(operator.getitem, (value, axis)) for axis in (0, 1)]
    return value if value is None or isinstance(value, (tuple, list)) else [value, value]


def keep_upsampling_whole(module: GraphModule) -> None:
    """In one of Dynamo's graphs."""
    graph, signature = module.graph, inspect.signature(functional.interpolate)
    for node in graph.find_nodes(op="call_function", target=functional.interpolate):
        named = signature.bind(*node.args, **node.kwargs).arguments
        x, mode, out = named["input"], named.get("mode", "nearest"), node.meta["example_value"]
        if mode not in MODES or out.dim() != 4 or not out.is_floating_point():
            continue
        size, scales = both(named.get("size")), both(named.get("scale_factor"))
        is_plain = not named.get("antialias") and not named.get("recompute_scale_factor")
        is_plain = is_plain and all(isinstance(one, (int, float)) for one in scales or ())
        if not is_plain or any(isinstance(example_of(one), Tensor) for one in size or ()):
            continue
        with graph.inserting_before(node):
            x = graph.call_method("to", (x, out.dtype))  # as autocast may
        node.target, node.kwargs = torch.ops.vicino.upsample2d.default, {}
        scales = scales and [float(one) for one in scales]
        node.args = x, size and list(size), scales, mode, named.get("align_corners")
    module.recompile()
