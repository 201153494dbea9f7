"""An operator of the C++ registry, for eager autograd, torch's dispatcher and torch.func."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from vicino import _core, _private
from vicino._watch import is_traced

LIBRARY = torch.library.Library("vicino", "DEF")  # type: ignore[no-untyped-call]
VERSION = _core.version
TABLES = "point_lengths", "query_lengths", "point_offsets", "query_offsets"

# Axes that must be equal. Where they are symbolic, the trace learns that they are one size.
SAME_ROWS = {
    "sparse_conv": [[("features", 0), ("read", 1)], [("residual", 0), ("written", 1)]],
    "to_dense": [[("features", 0), ("sites", 0)]],
    "voxel_pool": [[("features", 0), ("voxel_of_point", 0)]],
    "nms": [[("boxes", 0), ("scores", 0), ("classes", 0)]],
}

Named = dict[str, Any]  # arguments, results or gradients
Keep = Callable[[Named, Named], Named]
Backward = Callable[[Named, Named, set[str]], Named]


def transforms() -> set[str]:
    """Those of torch.func that are at work: "Grad", "Jvp", "Vmap" and "Functionalize"."""
    if torch.compiler.is_dynamo_compiling():
        return set()
    if _private.transform_stack is None:
        return {"Grad", "Unknown"} if _private.any_transform() else set()
    return {level.key().name for level in _private.transform_stack() or ()}


def needs_gradient(tensor: Any) -> bool:
    """Under a transform, a tensor does not show whether the one that it wraps does."""
    if not isinstance(tensor, Tensor) or not torch.is_grad_enabled():
        return False
    return tensor.requires_grad or (tensor.is_floating_point() and bool(transforms()))


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def savable(tensor: Tensor | None) -> Any:
    """Autograd cannot keep a tensor from inference mode, where a kernel map may have been built."""
    if tensor is not None and tensor.is_inference() and not tensor.is_floating_point():
        return tensor.clone()
    return tensor


def without(named: Named, *names: str) -> Named:
    return {name: value for name, value in named.items() if name not in names}


def named_tables(tables: Sequence[Any]) -> Named:
    """Lengths and offsets as tensors."""
    return {
        name: table if table is None or isinstance(table, Tensor) else torch.tensor(table)
        for name, table in zip(TABLES, tables, strict=True)
    }


class Operator:
    """Takes the arguments of the eager function. Traced calls go through `torch.ops.vicino`."""

    def __init__(self, name: str, core: _core.Operator) -> None:
        self.name, self.core, self.discrete, self.outputs = name, core, core.discrete, core.outputs
        parameters = [parameter for parameter in core.parameters if parameter.torch_type]
        self.defaults = {parameter.name: parameter.default for parameter in parameters}
        self.names = list(self.defaults)
        self.keep: Keep = lambda _arguments, _results: {}
        self.backward: Backward = self.refuse

        listed = ", ".join(f"{parameter.torch_type} {parameter.name}" for parameter in parameters)
        library: Any = LIBRARY
        library.define(
            f"{name}({listed}, str version) -> ({', '.join(['Tensor'] * len(self.outputs))})"
        )
        library.impl(name, self.kernel(core.run), "CompositeExplicitAutograd")
        self.op = getattr(torch.ops.vicino, name).default
        if _private.below_autograd is not None:
            # torch.library.register_autograd would drop a tangent in a graph without a word.
            library.impl(name, self.at_autograd, "Autograd")
        elif not self.discrete:
            torch.library.register_autograd(
                self.op, self.differentiate, setup_context=self.save, lib=LIBRARY
            )
        torch.library.register_fake(self.op, self.kernel(self.fake), lib=LIBRARY)

        self.eager = self.function(forward=self.saving(core.run))
        self.dispatched = self.function(forward=self.saving(self.below_autograd))
        # torch.func needs this form, which is several times slower to call.
        self.transformable = self.function(forward=self.forward, setup_context=self.save)

    def __call__(self, *leading: Any, tables: Sequence[Any] | None = None, **named: Any) -> Any:
        for name in named:
            if name not in self.defaults:
                raise TypeError(f"{self.name} has no argument {name}")
        if tables is not None:
            named = {**named, **named_tables(tables)}
        return self.on({**dict(zip(self.names[: len(leading)], leading, strict=True)), **named})

    def on(self, named: Mapping[str, Any], **changes: Any) -> Any:
        """Call it on those of `named` that it takes, such as the arguments of another operator."""
        arguments = self.arguments({**named, **changes})
        if not is_traced(*arguments):
            return self.core.run(*arguments) if self.discrete else self.eager.apply(*arguments)
        if not self.discrete and transforms() & {"Grad", "Jvp"}:
            return self.transformable.apply(*arguments)
        if _private.below_autograd is None and not torch.compiler.is_dynamo_compiling():
            self.check_tangents(arguments)
        return self.forward(*arguments)

    def arguments(self, named: Mapping[str, Any]) -> list[Any]:
        return [named.get(name, default) for name, default in self.defaults.items()]

    def named_results(self, output: Any) -> Named:
        return dict(zip(self.outputs, [output] if len(self.outputs) == 1 else output, strict=True))

    def again(self, arguments: Named, **changes: Any) -> Named:
        """For a call that was traced without gradients, and so lacks a result that they need."""
        with torch.no_grad():
            return self.named_results(self.forward(*self.arguments(arguments | changes)))

    def gradient(
        self, keep: Keep = lambda arguments, _: arguments
    ) -> Callable[[Backward], Backward]:
        """`keep(arguments, results)` picks what the gradient needs.

        `backward(kept, gradients, needed)` gets the results' gradients and the names of the
        arguments that need one, and returns theirs.
        """

        def register(backward: Backward) -> Backward:
            self.keep, self.backward = keep, backward
            return backward

        return register

    def fake(self, *arguments: Any) -> Any:
        named = dict(zip(self.names, arguments, strict=False))
        for axes in SAME_ROWS.get(self.name, []):
            sizes = [
                named[name].shape[axis]
                for name, axis in axes
                if getattr(named[name], "ndim", 0) > axis
            ]
            if any(isinstance(size, torch.SymInt) for size in sizes):
                for size in sizes[1:]:
                    _private.assume(size == sizes[0])
        return self.core.fake(*arguments)

    def kernel(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def with_all_results(*arguments: Any) -> Any:
            """A torch operator always has all its results. Those not asked for are empty."""
            *inputs, _version = arguments
            output = run(*inputs)
            if len(self.outputs) == 1:
                return output
            first, *others = output
            return first, *(first.new_empty(0) if other is None else other for other in others)

        return with_all_results

    def function(self, **methods: Callable[..., Any]) -> Any:
        methods |= {"backward": self.differentiate, "jvp": self.refuse_tangent}
        members = {name: staticmethod(method) for name, method in methods.items()}
        return type(self.name, (torch.autograd.Function,), members | {"generate_vmap_rule": True})

    def saving(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def forward(ctx: Any, *arguments: Any) -> Any:
            output = run(*arguments)
            self.save(ctx, arguments, output)
            return output

        return forward

    def forward(self, *arguments: Any) -> Any:
        """The version is in the graph, so torch.compile's caches never serve an old gradient."""
        return self.op(*arguments, VERSION)

    def below_autograd(self, *arguments: Any) -> Any:
        with _private.below_autograd():
            return self.op(*arguments)

    def check_tangents(self, arguments: Sequence[Any]) -> list[Tensor]:
        """Return the tensors that could have one."""
        tensors = [] if self.discrete else [a for a in arguments if isinstance(a, Tensor)]
        if any(map(has_tangent, tensors)):
            self.refuse_tangent()
        return tensors

    def at_autograd(self, *arguments: Any) -> Any:
        tensors = self.check_tangents(arguments)
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in tensors):
            return self.below_autograd(*arguments)
        if transforms() and "Unknown" not in transforms():
            raise NotImplementedError(
                f"torch.func cannot differentiate vicino::{self.name} in a compiled or exported "
                "graph; apply it to the eager function"
            )
        return self.dispatched.apply(*arguments)

    def refuse(self, *_: Any) -> Named:
        raise NotImplementedError(f"vicino::{self.name} has no gradient of its own")

    def refuse_tangent(self, *_: Any) -> None:
        raise NotImplementedError(
            f"vicino::{self.name} has no forward-mode derivative; use reverse mode"
        )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = self.keep(dict(zip(self.names, inputs, strict=False)), self.named_results(output))
        tensors = {name: value for name, value in kept.items() if isinstance(value, Tensor)}
        ctx.set_materialize_grads(False)  # or integer outputs would get tensors of zeros
        ctx.save_for_backward(*map(savable, tensors.values()))
        ctx.tensor_names, ctx.others = list(tensors), kept | dict.fromkeys(tensors)

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = list(zip([*self.names, "version"], ctx.needs_input_grad, strict=False))
        found: Named = {}
        if any(gradient is not None for gradient in gradients):
            kept = ctx.others | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
            of_results = dict(zip(self.outputs, gradients, strict=True))
            found = self.backward(kept, of_results, {name for name, needs in wanted if needs})
        return tuple(found.get(name) if needs else None for name, needs in wanted)


OPERATORS = {name: Operator(name, core) for name, core in _core.operators.items() if core.in_torch}


def only_needed(needs: Sequence[bool], *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    """One result for each input of an autograd node. Inputs past `gradients` get None."""
    return tuple(one if need else None for one, need in zip_longest(gradients, needs))
