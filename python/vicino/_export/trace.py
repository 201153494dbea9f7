"""From a model to one ATen graph, through `torch.export`."""

import inspect
import operator
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.nn import Module

from vicino import _private
from vicino._export.conditions import SizeTests, Test
from vicino._export.nesting import arrays_in, form_of, nested
from vicino._optimize.graphs import (
    TRACING,
    Size,
    arguments_of,
    atoms_of,
    is_scalar,
    name_of,
    shape_of,
    size_of,
    value_of,
)
from vicino._optimize.lower.attention import WIDEST_HEAD

# torch would take these apart, into steps that no epilogue or single kernel has.
WHOLE = {"silu", "hardswish", "roll", "upsample_bilinear2d", "upsample_nearest2d"}
WHOLE |= {"_upsample_nearest_exact2d"}
ATTENTION = "scaled_dot_product_attention"
ON_IMAGES = {"vicino::lift", "vicino::conv2d", "vicino::conv_transpose2d", "conv2d"}
ON_IMAGES |= {
    "conv_transpose2d",
    "max_pool2d",
    "avg_pool2d",
    "upsample_bilinear2d",
    "upsample_nearest2d",
}
MOST_COLUMNS = 16  # past these, and behind a fixed axis, an input's last axis is its points
COMPARISONS = operator.ge, operator.le, operator.gt, operator.lt


def is_tensor(item: Any) -> bool:
    return isinstance(item, Tensor)


class Flat(Module):
    """The model, with flat lists of tensors in and out."""

    def __init__(self, model: Module, inputs: list[Any], outputs: Any, sizes: SizeTests) -> None:
        super().__init__()
        self.model, self.inputs, self.note_output = model, inputs, outputs
        self.listening = sizes.listening

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        with self.listening():
            form, results = self.call_model(tensors)
        self.note_output(form)
        return results

    def call_model(self, tensors: list[Tensor]) -> tuple[Any, list[Tensor]]:
        copies = (tensor.clone() for tensor in tensors)  # the model may write to them
        result = self.model(*[nested(form, copies) for _, form in self.inputs])
        form = form_of(result, "the result", is_tensor)
        return form, list(arrays_in(result, form, "the result"))


class Trace(NamedTuple):
    model: Flat
    module: GraphModule
    weights: dict[Node, tuple[str, Tensor]]  # with their names
    inputs: dict[Node, Tensor]  # with their examples
    structure: dict[str, Any]
    ranges: dict[Any, Any]  # of the symbols
    tests: list[Test]  # of the sizes, on whose outcomes the graph may depend


def names_of_arguments(model: Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return [names[i] if i < len(names) else f"input {i}" for i in range(count)]


def axes_that_may_vary(tensor: Tensor, tensors: list[Tensor]) -> list[int]:
    """The rows of (N,) and (N, C), and B and N of (B, N, C) and of a (B, N) beside it."""
    if tensor.dim() <= 3 and any(t.dim() == 3 and t.shape[:2] == tensor.shape[:2] for t in tensors):
        return [0, 1]
    return [0] if tensor.dim() in (1, 2) else []


def sides_of_images(program: torch.export.ExportedProgram) -> set[Size]:
    """The symbols in the heights and widths of its images. A line of points is no image."""
    sides: set[Size] = set()
    for node in program.graph.nodes:
        if name_of(node) not in ON_IMAGES:
            continue
        named = arguments_of(node)
        taps = shape_of(value_of(named["weight"]))[2:] if "weight" in named else None
        if 1 not in (taps or named.get("kernel_size") or [2]):
            shape = shape_of(value_of(node.all_input_nodes[0]))
            sides.update(atom for size in shape[-2:] for atom in atoms_of(size))
    return sides


def with_varying_rows(flat: Flat, tensors: list[Tensor]) -> torch.export.ExportedProgram:
    """An (H, W), (H, W, C) or (B, C, N) input looks like rows, until the trace shows its use."""

    def traced(varying: list[list[int]]) -> tuple[Any, list[tuple[Size, ...]]]:
        free = [dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying]
        program = torch.export.export(flat, (tensors,), dynamic_shapes=(free,), strict=False)
        inputs = program.graph.find_nodes(op="placeholder")[-len(tensors) :]
        return program, [shape_of(value_of(node)) for node in inputs]

    def corrected(axes: list[int], shape: tuple[Size, ...], sides: set[Size]) -> list[int]:
        if (
            axes == [0, 1]
            and len(shape) == 3
            and isinstance(shape[1], int)
            and shape[2] > MOST_COLUMNS
        ):
            return [0, 2]
        return [axis for axis in axes if shape[axis] not in sides]

    varying = [axes_that_may_vary(tensor, tensors) for tensor in tensors]
    while True:
        program, shapes = traced(varying)
        sides = sides_of_images(program)
        rows = [corrected(*pair, sides) for pair in zip(varying, shapes, strict=True)]
        if rows == varying:
            return program  # type: ignore[no-any-return]
        varying = rows


def is_plain_attention(node: Node) -> bool:
    named = arguments_of(node)
    q, k, v = (value_of(named[name]) for name in ("query", "key", "value"))
    has_heads = 2 < q.dim() < 6 and q.shape[-1] <= WIDEST_HEAD and q.dtype != torch.float64
    is_alike = str(k.shape) == str(v.shape) and str(q.shape[:-2]) == str(k.shape[:-2])
    return (
        has_heads
        and is_alike
        and not any(named[n] for n in ("attn_mask", "is_causal", "dropout_p"))
    )


def is_settled_check(node: Node) -> bool:
    """The ranges of the symbols say as much, and the runner checks those."""
    if name_of(node) != "_assert_scalar":
        return name_of(node) in {"_assert_tensor_metadata", "sym_constrain_range_for_size"}
    test = node.args[0]
    if not isinstance(test, Node) or test.target not in COMPARISONS:
        return test is True
    sizes = [size_of(value_of(one)) for one in test.all_input_nodes if is_scalar(one)]
    return len(sizes) == 1 and getattr(sizes[0], "is_Symbol", False)


def trace(model: Module, examples: tuple[Any, ...]) -> Trace:
    names = names_of_arguments(model, len(examples))
    inputs = [
        (name, form_of(tree, name, is_tensor)) for name, tree in zip(names, examples, strict=True)
    ]
    pairs = zip(examples, inputs, strict=True)
    # Copies, so that torch takes no two for the same.
    tensors = [
        one.detach().clone() for tree, (name, form) in pairs for one in arrays_in(tree, form, name)
    ]
    if not tensors:
        raise TypeError("export needs example inputs, with at least one tensor")
    structure: dict[str, Any] = {"inputs": inputs}
    sizes = SizeTests()
    flat = Flat(model, inputs, lambda form: structure.update(output=form), sizes)
    with torch.no_grad(), _private.exporting_for_vicino(), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", ".*LeafSpec", FutureWarning
        )  # torch's, about its own code
        program = with_varying_rows(flat, tensors)
        attentions = [node for node in program.graph.nodes if name_of(node) == ATTENTION]
        whole = WHOLE | ({ATTENTION} if all(map(is_plain_attention, attentions)) else set())
        table = torch.export.default_decompositions()
        for op in list(table.keys()):  # type: ignore[no-untyped-call]
            if TRACING.schema_of(op).name.removeprefix("aten::") in whole:
                del table[op]
        program = program.run_decompositions(table)

    signature, module = program.graph_signature, program.graph_module
    if changed := [spec.target for spec in signature.output_specs if spec.target is not None]:
        raise ValueError(
            f"the model changes {changed[0].removeprefix('model.')} as it runs, but a file holds "
            "no state. Call model.eval(), or pass the state in and out as tensors"
        )
    for node in list(filter(is_settled_check, module.graph.nodes)):
        module.graph.erase_node(node)
    held: dict[Any, Any] = program.state_dict | program.constants
    specs = list(zip(module.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    weights = {
        node: (spec.target.removeprefix("model."), held[spec.target].detach())
        for node, spec in specs
        if spec.target is not None
    }
    given = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    return Trace(
        flat,
        module,
        weights,
        dict(zip(given, tensors, strict=True)),
        structure,
        program.range_constraints,
        sizes.with_guards_of(value_of(given[0])),
    )
