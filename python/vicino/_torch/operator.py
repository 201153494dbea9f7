"""One definition of an operator, for eager autograd and for torch's dispatcher."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vicino._core import PointIndex
from vicino._watch import is_traced

LIBRARY = torch.library.Library("vicino", "DEF")  # type: ignore[no-untyped-call]

Keep = Callable[..., Sequence[Any]]
Backward = Callable[..., Sequence[Tensor | None]]


class Operator:
    """Traced calls go through `torch.ops.vicino`. Eager ones, and those on a PointIndex, do not.

    `keep(output, *arguments)` picks what the gradient needs. `backward(needed, *output_gradients,
    *kept)` returns the gradients of the first arguments.
    """

    def __init__(self, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self.name = schema.partition("(")[0]
        self.keep: Keep = lambda *_: ()
        self.backward: Backward = self.refuse
        LIBRARY.define(schema)  # type: ignore[no-untyped-call]
        LIBRARY.impl(self.name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        self.op = getattr(torch.ops.vicino, self.name).default
        torch.library.register_fake(self.op, fake, lib=LIBRARY)
        torch.library.register_autograd(
            self.op, self.differentiate, setup_context=self.save, lib=LIBRARY
        )

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = run(*arguments)
            self.save(ctx, arguments, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.differentiate)}
        self.function: Any = type(self.name, (torch.autograd.Function,), methods)

    def __call__(self, *arguments: Any) -> Any:
        if is_traced(arguments[0]) and not any(isinstance(a, PointIndex) for a in arguments):
            return self.op(*arguments)
        return self.function.apply(*arguments)

    def gradient(self, keep: Keep) -> Callable[[Backward], Backward]:
        def register(backward: Backward) -> Backward:
            self.keep, self.backward = keep, backward
            return backward

        return register

    def refuse(self, *_: Any) -> Sequence[Tensor]:
        raise NotImplementedError(f"vicino::{self.name} has no gradient of its own")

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
