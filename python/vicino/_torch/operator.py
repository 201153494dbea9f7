"""One definition of an operator, for eager autograd, torch's dispatcher and torch.func."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad

from vicino._watch import is_traced

LIBRARY = torch.library.Library("vicino", "DEF")  # type: ignore[no-untyped-call]

Keep = Callable[..., Sequence[Any]]
Backward = Callable[..., Sequence[Tensor | None]]


def transforms() -> set[str]:
    """Those of torch.func that are at work: "Grad", "Jvp", "Vmap" and "Functionalize"."""
    if torch.compiler.is_dynamo_compiling():
        return set()
    return {level.key().name for level in _functorch.get_interpreter_stack() or ()}


def needs_gradient(tensor: Any) -> bool:
    """Under a transform, a tensor does not show whether the one that it wraps does."""
    if not isinstance(tensor, Tensor) or not torch.is_grad_enabled():
        return False
    return tensor.requires_grad or (tensor.is_floating_point() and bool(transforms()))


def unknown_size() -> Any:
    """In a fake: a size that only the data can tell."""
    return torch.library.get_ctx().new_dynamic_size()


def has_tangent(tensor: Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


class Operator:
    """Traced calls go through `torch.ops.vicino`. Eager ones do not.

    `keep(output, *arguments)` picks what the gradient needs. `backward(needed, *output_gradients,
    *kept)` returns the gradients of the first arguments. Results that are `discrete`, such as
    indices, do not move with their inputs.
    """

    def __init__(
        self, schema: str, run: Callable[..., Any], fake: Callable[..., Any], discrete: bool = False
    ) -> None:
        self.name = schema.partition("(")[0]
        self.run = run
        self.discrete = discrete
        self.keep: Keep = lambda *_: ()
        self.backward: Backward = self.refuse
        LIBRARY.define(schema)  # type: ignore[no-untyped-call]
        LIBRARY.impl(self.name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        # torch.library.register_autograd would drop a tangent without a word.
        LIBRARY.impl(self.name, self.at_autograd, "Autograd")  # type: ignore[no-untyped-call]
        self.op = getattr(torch.ops.vicino, self.name).default
        torch.library.register_fake(self.op, fake, lib=LIBRARY)

        self.eager = self.function(forward=self.saving(run))
        self.dispatched = self.function(forward=self.saving(self.below_autograd))
        # torch.func needs this form, which is several times slower to call.
        self.transformable = self.function(forward=self.forward, setup_context=self.save)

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

    def __call__(self, *arguments: Any) -> Any:
        if not is_traced(*arguments):
            return self.run(*arguments) if self.discrete else self.eager.apply(*arguments)
        if not self.discrete and transforms() & {"Grad", "Jvp"}:
            return self.transformable.apply(*arguments)
        return self.op(*arguments)

    def forward(self, *arguments: Any) -> Any:
        return self.op(*arguments)

    def below_autograd(self, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.op(*arguments)

    def at_autograd(self, *arguments: Any) -> Any:
        tensors = [] if self.discrete else [a for a in arguments if isinstance(a, Tensor)]
        if any(map(has_tangent, tensors)):
            self.refuse_tangent()
        if not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in tensors):
            return self.below_autograd(*arguments)
        if transforms():
            raise NotImplementedError(
                f"torch.func cannot differentiate vicino::{self.name} in a compiled or exported "
                "graph; apply it to the eager function"
            )
        return self.dispatched.apply(*arguments)

    def gradient(self, keep: Keep) -> Callable[[Backward], Backward]:
        def register(backward: Backward) -> Backward:
            self.keep, self.backward = keep, backward
            return backward

        return register

    def refuse(self, *_: Any) -> Sequence[Tensor]:
        raise NotImplementedError(f"vicino::{self.name} has no gradient of its own")

    def refuse_tangent(self, *_: Any) -> None:
        raise NotImplementedError(
            f"vicino::{self.name} has no forward-mode derivative; use reverse mode"
        )

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = self.keep(output, *inputs)
        ctx.set_materialize_grads(False)  # or integer outputs would get tensors of zeros
        ctx.save_for_backward(*(item if isinstance(item, Tensor) else None for item in kept))
        ctx.others = [None if isinstance(item, Tensor) else item for item in kept]

    def differentiate(self, ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        kept = [other if tensor is None else tensor for tensor, other in pairs]
        results = self.backward(ctx.needs_input_grad, *gradients, *kept)
        return (*results, *[None] * (len(ctx.needs_input_grad) - len(results)))
