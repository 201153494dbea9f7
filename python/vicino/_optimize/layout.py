"""Keeps tensors channels-last from layer to layer, without any operator or caller noticing."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from vicino._optimize.graphs import (
    arguments_of,
    first_result,
    has_tag,
    is_static,
    name_of,
    replace,
    value_of,
)
from vicino._optimize.layers import Convolution, MaxPool, new_image
from vicino._optimize.nesting import NotCaptured
from vicino._optimize.state import TRACING

# Beside the pointwise ones, these give the same values from any strides. Every other operator gets
# its inputs as the model laid them out.
TAKE_ANY_STRIDES = frozenset(
    """getitem alias detach permute transpose t slice select split split_with_sizes unbind squeeze
    unsqueeze expand reshape cat stack roll clone _to_copy copy copy_ slice_scatter select_scatter
    mean sum amax argmax max _softmax batch_norm native_layer_norm mm addmm bmm convolution
    hardtanh hardswish hardsigmoid leaky_relu gelu silu mish elu _prelu_kernel constant_pad_nd
    reflection_pad2d replication_pad2d max_pool2d_with_indices avg_pool2d _adaptive_avg_pool2d
    upsample_nearest2d upsample_bilinear2d upsample_bicubic2d vicino::conv2d
    vicino::conv_transpose2d""".split()  # noqa: SIM905
)


def restride(x: Tensor, strides: tuple[int, ...]) -> Tensor:
    sides = zip(x.shape, x.stride(), strides, strict=True)
    if x.storage_offset() == 0 and all(
        size == 1 or stride == wanted for size, stride, wanted in sides
    ):
        return x.as_strided(x.shape, strides)
    return x.new_empty_strided(x.shape, strides).copy_(x)


def layer_at(module: GraphModule, node: Any) -> Any:
    return module.get_submodule(node.target) if node.op == "call_module" else None


def keep_layouts(module: GraphModule) -> None:
    """Mark each node whose strides may differ from the model's as `moved`."""
    graph = module.graph
    for node in list(graph.nodes):
        layer = layer_at(module, node)
        moved = [source for source in node.all_input_nodes if source.meta.get("moved")]
        if moved and node.target in (
            torch.ops.aten.view.default,
            TRACING.unsafe_view,
        ):
            node.target = torch.ops.aten.reshape.default
        if layer is not None:
            node.meta["moved"] = isinstance(layer, Convolution)
        elif name_of(node) in TAKE_ANY_STRIDES or has_tag(node, torch.Tag.pointwise):
            node.meta["moved"] = bool(moved)
        else:
            for source in moved:
                with graph.inserting_before(node):
                    node.replace_input_with(source, as_the_model_had_it(source, node))


def as_the_model_had_it(source: Node, reader: Node) -> Node:
    value = value_of(source)
    if not is_static(value):
        restored = source.graph.call_function(torch.ops.aten.contiguous.default, (source,))
    else:
        dense = torch.empty_like(value).stride()
        is_whole = dense == value.stride() and value.storage_offset() == 0
        if name_of(reader).startswith("as_strided") and not is_whole:
            raise NotCaptured("it calls as_strided on a part of a tensor")
        restored = source.graph.call_function(restride, (source, dense))
    restored.meta["val"] = value
    return restored


def take_max_pools(module: GraphModule) -> None:
    """Those that read a convolution, whose result is channels-last and aligned."""
    for node in list(module.graph.nodes):
        if name_of(node) != "max_pool2d_with_indices" or (result := first_result(node)) is None:
            continue
        named = arguments_of(node)
        x, source = value_of(named["self"]), layer_at(module, named["self"])
        if not isinstance(source, Convolution) or source.left_in_torch:
            continue
        window = named["kernel_size"], named["stride"] or named["kernel_size"], named["padding"]
        is_small = max(*window[0], *window[1]) <= 7 and x.numel() < 2**31
        if is_small and max(named["dilation"]) == 1 and x.shape[1] % 8 == 0:
            module.add_module(f"fused_{node.name}", MaxPool(window, value_of(result).shape))
            replace(result, f"fused_{node.name}", named["self"])
            module.graph.erase_node(node)


def copy_other_parts(whole: Tensor, others: list[tuple[int, Tensor]]) -> Tensor:
    for first, part in others:
        whole.narrow(1, first, part.shape[1]).copy_(part)
    return whole


def concatenate_in_place(module: GraphModule) -> int:
    """Convolutions write their channels of the result. Return how many do."""
    graph, count = module.graph, 0
    order = {node: number for number, node in enumerate(graph.nodes)}
    for node in [node for node in order if name_of(node) == "cat"]:
        named, whole = arguments_of(node), value_of(node)
        parts = named["tensors"]
        if whole.dim() != 4 or named["dim"] % 4 != 1 or not is_static(whole) or whole.shape[1] % 8:
            continue
        if any(value_of(part).dim() != 4 or value_of(part).dtype != whole.dtype for part in parts):
            continue
        first, written, others = 0, {}, []
        for part in parts:
            layer, channels = layer_at(module, part), value_of(part).shape[1]
            is_free = isinstance(layer, Convolution) and len(part.args) == 2 and part not in written
            if is_free and not layer.left_in_torch and first % 8 == 0:
                written[part] = first, channels
            else:
                others.append((first, part))
            first += channels
        if not written:
            continue
        with graph.inserting_before(min(written, key=order.__getitem__)):
            room = graph.call_function(new_image, (tuple(whole.shape), whole.dtype, whole.device))
            for part, channels in written.items():
                part.args = (*part.args, graph.call_method("narrow", (room, 1, *channels)))
        rest = (copy_other_parts, room, others) if others else (torch.ops.aten.alias.default, room)
        replace(node, *rest)
        count += len(written)
    return count
