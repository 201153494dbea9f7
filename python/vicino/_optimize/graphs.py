"""Reading the ATen graphs that torch traces."""

import operator
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from vicino._private import Tracing, flatten

TRACING = Tracing()
Size = Any  # an int, or a sympy expression
SCALARS = torch.SymInt, torch.SymFloat, torch.SymBool, int, float
TYPICAL_ROWS = 1000  # of a size that only the data can tell, where any size will do

# The kinds of expression that the engine can evaluate, with the numbers of its formulas.
FORMULAS = {"Add": 2, "Mul": 3, "FloorDiv": 4, "CleanDiv": 4, "Mod": 5, "PythonMod": 5}
FORMULAS |= {"Max": 6, "Min": 7}


def is_operator(node: Node) -> bool:
    return isinstance(node.target, TRACING.operator_type)


def name_of(node: Node) -> str:
    """As in "add", "vicino::knn" or "getitem"."""
    if is_operator(node):
        return str(TRACING.schema_of(node.target).name).removeprefix("aten::")
    return getattr(node.target, "__name__", node.op) if node.op == "call_function" else node.op


def is_item(node: Node) -> bool:
    """One of the results of an operator that has several."""
    return node.target is operator.getitem


def producer_of(node: Node) -> Node:
    """The call that computes it: for one of several results, the operator that gives them all."""
    return node.all_input_nodes[0] if is_item(node) else node


def is_map(node: Node) -> bool:
    """A kernel map or one of its tables. Those have padding inside, so they never leave a graph."""
    return name_of(producer_of(node)) == "vicino::site_pairs"


def map_under(node: Node) -> Node | None:
    """The call that made it, if it is a kernel map's table, or the first taps of one."""
    if is_map(node):
        return producer_of(node)
    named = arguments_of(node) if name_of(node) in {"slice", "alias"} else {}
    is_start = not named.get("dim") and not named.get("start") and named.get("step", 1) == 1
    return map_under(named["self"]) if named and is_start else None


def taps_under(node: Node) -> Node | None:
    """If it transposes such taps, into a list of rows for each site as pooling reads it: those."""
    named = arguments_of(node) if name_of(node) in {"t", "permute"} else {}
    is_transposed = bool(named) and list(named.get("dims", (1, 0))) == [1, 0]
    return named["self"] if is_transposed and map_under(named["self"]) is not None else None


def value_of(node: Node) -> Any:
    """A fake tensor, a symbolic number, or a sequence of those."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Tensor]:
    value = value_of(node)
    values = value if isinstance(value, (tuple, list)) else [value]
    return [one for one in values if isinstance(one, Tensor)]


def is_scalar(node: Node) -> bool:
    return isinstance(value_of(node), SCALARS)


def has_effect(node: Node) -> bool:
    """It must run, and in its turn. Other libraries' operators may have a state of their own."""
    if node.op != "call_function" or is_item(node):
        return False
    if not is_operator(node):
        return not is_scalar(node)
    target: Any = node.target
    return (
        target.namespace not in {"aten", "prims", "vicino"}
        or TRACING.schema_of(target).is_mutable
        or not TRACING.schema_of(target).returns
        or (torch.Tag.nondeterministic_seeded in target.tags and not is_attention(node))
    )


def is_attention(node: Node) -> bool:
    """One without dropout, which draws no random numbers although it is marked so."""
    return "scaled_dot_product" in name_of(node) and not arguments_of(node).get("dropout_p")


def arguments_of(node: Node) -> dict[str, Any]:
    """All of an operator's arguments, by name."""
    schema = TRACING.schema_of(node.target).arguments
    named = {argument.name: argument.default_value for argument in schema}
    return named | dict(zip(named, node.args, strict=False)) | dict(node.kwargs)


def size_of(size: Any) -> Size:
    size = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(size) if isinstance(size, sympy.Integer) else size


def shape_of(tensor: Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def squeezed_sizes(x: Tensor, axes: Any) -> list[Any]:
    """Those that `x.squeeze` tests for 1. `axes` holds its arguments, in any nesting."""
    named = set(flatten(axes)[0])
    return [n for axis, n in enumerate(x.shape) if not named or {axis, axis - x.dim()} & named]


def is_static(tensor: Tensor) -> bool:
    return all(isinstance(size_of(size), int) for size in (*tensor.shape, *tensor.stride()))


def sizes_in(node: Node) -> list[Size]:
    """Its value if that is an integer, and otherwise its tensors' sizes."""
    if isinstance(value_of(node), torch.SymInt):
        return [size_of(value_of(node))]
    return [size for tensor in tensors_of(node) for size in shape_of(tensor)]


def parts_of(size: Size) -> tuple[int, list[Size]] | None:
    """A formula's number and operands, or None for a size that the engine must be told."""
    if isinstance(size, sympy.Pow) and size.exp.is_Integer and size.exp > 0:
        return FORMULAS["Mul"], [size.base] * int(size.exp)
    kind = FORMULAS.get(type(size).__name__)
    if kind is None or not all(one.is_integer for one in size.args):
        return None
    return kind, [size_of(one) for one in size.args]


def atoms_of(size: Size) -> Iterator[Size]:
    """The symbols of a size, and any other parts that are no formulas."""
    if isinstance(size, int):
        return
    if (parts := parts_of(size)) is None:
        yield size
    else:
        for part in parts[1]:
            yield from atoms_of(part)


def is_atom(size: Size) -> bool:
    """Whether the engine must be told it, since it is neither a number nor a formula."""
    return not isinstance(size, int) and parts_of(size) is None


def order_of(tensor: Tensor) -> list[int]:
    """Its axes, from the outermost in memory."""

    def typical(size: Size) -> int:
        if isinstance(size, int):
            return size
        return int(size.xreplace(dict.fromkeys(size.free_symbols, sympy.Integer(TYPICAL_ROWS))))

    strides = [typical(size_of(stride)) for stride in tensor.stride()]
    is_one = [size == 1 for size in shape_of(tensor)]
    return sorted(range(tensor.dim()), key=lambda axis: (-strides[axis], is_one[axis]))
