"""From a function to a graph of torch's operators that changes no tensor, but for its inputs."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.overrides import TorchFunctionMode

from vicino._optimize.graphs import arguments_of, is_static, name_of
from vicino._optimize.nesting import NotCaptured, flatten, summary_of, unflatten
from vicino._optimize.rows import FEWEST_SITES, FINDS_SITES, READS_SITES
from vicino._optimize.state import TRACING


class Input(NamedTuple):
    shape: Sequence[int]  # a first size of -n stands for the n-th number of rows that varies
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device


class Traced(NamedTuple):
    module: GraphModule
    form: Any  # of the result. Its tensors are the inputs, and then the graph's outputs.
    written: list[int]  # the inputs that it changes


class HasSites(Exception):
    """The function is a sparse network, and should be traced with rows that vary."""


class Sites(TorchFunctionMode):
    """Layers ask whether they have any rows. A frame that belies our answer runs in torch."""

    def __init__(self, expected: bool) -> None:
        super().__init__()
        self.expected = expected

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = TRACING.schema_of(func).name if isinstance(func, TRACING.operator_type) else None
        if name in READS_SITES and not self.expected:
            raise HasSites
        result = func(*args, **(kwargs or {}))
        if name in FINDS_SITES and not is_static(result[0]):
            TRACING.assume(result[0].shape[0] >= FEWEST_SITES)
        return result


def changes_a_tensor(node: Node) -> bool:
    if not isinstance(node.target, TRACING.operator_type):
        return False
    # A norm's schema does not say that it moves its running statistics.
    named = arguments_of(node)
    moves_statistics = named.get("training") and named.get("running_mean") is not None
    return bool(TRACING.schema_of(node.target).is_mutable or moves_statistics)


def fakes_of(inputs: Sequence[Input], sizes: ShapeEnv) -> list[Tensor]:
    counts: dict[int, Any] = {}
    for shape, *_ in inputs:
        if shape and shape[0] < 0 and shape[0] not in counts:
            # Unbacked, so that Python code which depends on it fails, and is not frozen.
            with sizes.ignore_fresh_unbacked_symbols():
                counts[shape[0]] = sizes.create_unbacked_symint()
            TRACING.assume(counts[shape[0]] >= FEWEST_SITES)
    return [
        torch.empty_strided([counts.get(n, n) for n in shape], strides, dtype=dtype, device=device)
        for shape, strides, dtype, device in inputs
    ]


def without_changes(module: GraphModule) -> Callable[..., Any]:
    """torch only rewrites changes to what comes from the inputs, so the constants become inputs."""
    nodes = [node for node in module.graph.nodes if node.op == "get_attr"]
    constants = [getattr(module, str(node.target)) for node in nodes]

    def run(passed: Sequence[Tensor], values: Sequence[Any]) -> Any:
        return Interpreter(module).run(*passed, initial_env=dict(zip(nodes, values, strict=True)))

    return lambda *passed: torch.func.functionalize(run)(passed, constants)


def place_of(error: Exception) -> str:
    """The innermost line that is not torch's."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [f for f in frames if not f.filename.startswith(f"{torch.__path__[0]}/")][-1]
    return f", at line {last.lineno} of {Path(last.filename).name}"


def trace(
    function: Callable[..., Any], form: Any, inputs: Sequence[Input], has_rows: bool
) -> Traced:
    """`form` is that of the function's arguments and keywords."""
    results = []

    def flat(*passed: Tensor) -> list[Tensor]:
        tensors = list(passed)
        arguments, keywords = unflatten(form, tensors)
        result = function(*arguments, **keywords)
        if flatten((arguments, keywords), tensors) != form:
            raise NotCaptured("it changes a list, dict or object that it is given")
        results.append(flatten(result, tensors))
        return tensors[len(passed) :]

    sizes = ShapeEnv()
    mode = TRACING.fake_mode(allow_non_fake_inputs=True, shape_env=sizes, static_shapes=True)
    # Varying sizes need it, but it also takes upsampling apart into slower steps.
    dispatcher = TRACING.python_dispatcher if has_rows else nullcontext
    # Autocast would keep the fakes that it converts.
    caches = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        with mode, dispatcher():
            with Sites(has_rows):
                module = make_fx(flat)(*fakes_of(inputs, sizes))
            if any(map(changes_a_tensor, module.graph.nodes)):
                with TRACING.without_autocast(), Sites(has_rows):
                    module = make_fx(without_changes(module))(*fakes_of(inputs, sizes))
    except (NotCaptured, HasSites):
        raise
    except GuardOnDataDependentSymNode as error:
        raise NotCaptured(f"its Python code depends on the data{place_of(error)}") from error
    except Exception as error:
        # A fault of the model's own shows again when it runs in torch.
        raise NotCaptured(f"torch cannot trace it ({summary_of(error)})") from error
    finally:
        torch.set_autocast_cache_enabled(caches)

    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    written = []
    for node in filter(changes_a_tensor, module.graph.nodes):
        if name_of(node) != "copy_" or node.args[0] not in placeholders:
            raise NotCaptured(f"it changes one of its own tensors, by {name_of(node)}")
        written.append(placeholders.index(node.args[0]))
    module.graph.eliminate_dead_code()
    return Traced(module, results[0], written)
