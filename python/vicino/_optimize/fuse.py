"""Joins each convolution with the norms, residual and activation that alone read its result."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from vicino._optimize.constants import Constants, shared
from vicino._optimize.graphs import (
    arguments_of,
    first_result,
    is_static,
    name_of,
    replace,
    value_of,
)
from vicino._optimize.layers import Convolution, Linear, SparseConvolution, Weights
from vicino._torch.conv import pair

CONVOLUTIONS = {"convolution", "vicino::conv2d", "vicino::conv_transpose2d"}
NORMS = {
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
    "_batch_norm_no_update",
    "cudnn_batch_norm",
}


def unify_norms(module: GraphModule) -> None:
    """Each norm with running statistics becomes torch.batch_norm, which takes any layout."""
    for node in list(module.graph.nodes):
        if name_of(node) not in NORMS or (result := first_result(node)) is None:
            continue
        named = arguments_of(node)
        if named.get("training") or named.get("running_mean") is None:
            continue
        vectors = (named[name] for name in ("weight", "bias", "running_mean", "running_var"))
        epsilon = named.get("eps", named.get("epsilon"))
        replace(result, torch.batch_norm, named["input"], *vectors, False, 0.0, epsilon, True)
        module.graph.erase_node(node)


def activation_of(node: Node) -> tuple[str, float] | None:
    name = name_of(node)
    if name in {"relu", "relu6", "silu", "hardswish"}:
        return name, 0.0
    named = arguments_of(node) if name in {"hardtanh", "leaky_relu", "gelu"} else {}
    if name == "hardtanh" and (named["min_val"], named["max_val"]) == (0, 6):
        return "relu6", 0.0
    if name == "leaky_relu" and isinstance(named["negative_slope"], (int, float)):
        return name, float(named["negative_slope"])
    return (name, 0.0) if name == "gelu" and named["approximate"] == "none" else None


class Chain:
    """A layer, and the nodes after it that it has taken in. Channels are the second axis."""

    def __init__(self, head: Node, weight: Tensor, bias: Any, constants: Constants) -> None:
        self.nodes, self.weight, self.constants = [head], weight, constants
        self.result = value_of(head)
        exact = torch.promote_types(weight.dtype, torch.float32)
        self.scale = weight.new_ones(self.result.shape[1], dtype=exact)
        self.shift = None if bias is None else bias.to(exact).expand_as(self.scale)
        self.residual: Node | None = None
        self.activation: tuple[str | None, float] = None, 0.0
        self.taken: Counter[str] = Counter()

    def next(self) -> Node | None:
        """The only reader, if its result has the same shape and type."""
        if len(self.nodes[-1].users) != 1:
            return None
        (user,) = self.nodes[-1].users
        return user if self.is_alike(user) else None

    def is_alike(self, node: Any) -> bool:
        value = value_of(node) if isinstance(node, Node) else None
        # As text, since comparing sizes that vary would be a guess.
        return isinstance(value, Tensor) and all(
            str(getattr(value, name)) == str(getattr(self.result, name))
            for name in ("shape", "dtype", "device")
        )

    def other_operand(self, node: Node) -> Any:
        """Of an addition or the like, or None."""
        name, last = name_of(node), self.nodes[-1]
        if name not in {"add", "sub", "mul", "div"} or node.kwargs or len(node.args) != 2:
            return None
        first, second = node.args
        if first is last:
            return None if second is last else second
        return first if name in {"add", "mul"} else None

    def affine_map(self, node: Node) -> tuple[Any, Any] | None:
        """The scale and shift of each channel, if that is all that the node does."""
        if node.target is torch.batch_norm and self.constants.has(*node.args[1:]):
            gain, bias, mean, variance = (self.constants[one] for one in node.args[1:5])
            scale = (variance.to(self.scale) + node.args[7]).rsqrt() * (1 if gain is None else gain)
            return scale, (0 if bias is None else bias) - mean * scale
        if (other := self.other_operand(node)) is None or not self.constants.has(other):
            return None
        values = torch.as_tensor(self.constants[other], dtype=self.scale.dtype).to(self.scale)
        shape = (1,) * (self.result.dim() - values.dim()) + values.shape
        if shape[1] != values.numel():
            return None
        values = values.flatten()
        maps = {"add": (1, values), "sub": (1, -values), "mul": (values, 0), "div": (1 / values, 0)}
        return maps[name_of(node)]

    def take_norms(self) -> None:
        largest = self.weight.abs().max()
        while (node := self.next()) is not None and (found := self.affine_map(node)) is not None:
            scale = self.scale * found[0]
            shift = (0 * scale if self.shift is None else self.shift * found[0]) + found[1]
            if not torch.cat([scale * largest, shift]).to(self.weight.dtype).isfinite().all():
                return
            self.scale, self.shift = scale, shift
            self.take(node, "norm or scale")

    def take_epilogue(self) -> None:
        node = self.next()
        if node is not None and name_of(node) == "add" and self.is_alike(self.other_operand(node)):
            self.residual = self.other_operand(node)
            self.take(node, "residual")
        if (node := self.next()) is not None and (activation := activation_of(node)) is not None:
            self.activation = activation
            self.take(node, "activation")

    def take(self, node: Node, kind: str) -> None:
        self.nodes.append(node)
        self.taken[kind] += 1

    def weights(self, groups_of_transposed: int | None = None) -> Weights:
        weight, dtype = self.weight, self.weight.dtype
        bias = None if self.shift is None else shared(self.shift.to(dtype).contiguous().clone())
        layout = torch.channels_last if weight.dim() == 4 else torch.contiguous_format
        is_ready = weight.is_contiguous(memory_format=layout) and (self.scale == 1).all()
        if is_ready and self.constants.is_given(weight):
            return Weights(weight, bias, *self.activation)
        if groups_of_transposed is None:
            weight = weight * self.scale.view(-1, *[1] * (weight.dim() - 1))
        else:
            scale = self.scale.view(groups_of_transposed, 1, -1, 1, 1)
            weight = (torch.unflatten(weight, 0, (groups_of_transposed, -1)) * scale).flatten(0, 1)
        packed = torch.empty_like(weight, dtype=dtype, memory_format=layout).copy_(weight)
        return Weights(shared(packed), bias, *self.activation)


Fused = tuple[Chain, torch.nn.Module, tuple[Any, ...]]  # the last are the layer's arguments


def convolution_chain(node: Node, constants: Constants, may_grow: bool = True) -> Chain:
    """One of Vicino's own calls may have an epilogue already, and then takes in nothing more."""
    named = arguments_of(node)
    chain = Chain(node, constants[named["weight"]], constants[named["bias"]], constants)
    if named.get("activation") is not None or named.get("residual") is not None:
        chain.residual, chain.activation = (
            named["residual"],
            (named["activation"], named["negative_slope"]),
        )
    elif may_grow:
        chain.take_norms()
        chain.take_epilogue()
    return chain


def fuse_image(node: Node, constants: Constants, tf32: bool) -> Fused | None:
    named, result = arguments_of(node), value_of(node)
    if result.dim() != 4 or not is_static(result) or not result.is_floating_point():
        return None
    if named.get("same_padding") or named.get("config") is not None or result.numel() == 0:
        return None
    chain = convolution_chain(node, constants)
    transposed = named.get("transposed", "output_padding" in named)
    sides = "stride", "padding", "dilation", *(["output_padding"] if transposed else [])
    window: Any = {name: list(map(int, pair(named[name]))) for name in sides}
    window["groups"] = named["groups"]
    weights = chain.weights(named["groups"] if transposed else None)
    layer = Convolution(weights, window, named.get("tf32", tf32), result.shape)
    return chain, layer, (node.args[0], chain.residual)


def fuse_sparse(node: Node, constants: Constants) -> Fused:
    named = arguments_of(node)
    # A fixed size means the model's own padding, which a norm would not leave at zero.
    chain = convolution_chain(node, constants, may_grow=not is_static(value_of(node)))
    layer = SparseConvolution(chain.weights(), named["mirrored"])
    return chain, layer, (named["features"], chain.residual, named["written"], named["read"])


def fuse_linear(node: Node, constants: Constants) -> Fused | None:
    *others, x, weight = node.args
    bias = constants[others[0]] if others else None
    if node.kwargs or not value_of(node).is_floating_point() or constants[weight].numel() == 0:
        return None
    if bias is not None and bias.dim() != 1:
        return None
    chain = Chain(node, constants[weight].T, bias, constants)
    chain.take_norms()
    chain.take_epilogue()
    return chain, Linear(chain.weights()), (x, chain.residual)


def fuse(module: GraphModule, constants: Constants, tf32: bool) -> Counter[str]:
    """Return how many nodes of each kind were taken in."""
    taken: Counter[str] = Counter()
    for node in list(module.graph.nodes):
        name, fused = name_of(node), None
        if constants.has(node):
            continue
        named = arguments_of(node) if name in {*CONVOLUTIONS, "vicino::sparse_conv"} else None
        if named is not None and constants.has(named["weight"], named["bias"]):
            is_dense = name in CONVOLUTIONS
            fused = fuse_image(node, constants, tf32) if is_dense else fuse_sparse(node, constants)
        elif name in {"mm", "addmm"} and constants.has(*node.args[:-2], node.args[-1]):
            fused = fuse_linear(node, constants)
        if fused is None:
            continue
        chain, layer, arguments = fused
        module.add_module(f"fused_{node.name}", layer)
        # At the chain's end, where the residual is known.
        replace(chain.nodes[-1], f"fused_{node.name}", *arguments)
        for inner in reversed(chain.nodes[:-1]):
            module.graph.erase_node(inner)
        taken += chain.taken
    return taken
