"""An eager block after its convolution: one autograd node, and one call into C++ each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from vicino import _core
from vicino._ops import eager
from vicino._torch.operator import Named, only_needed

LINEARS = 5
DEVICES = {"cuda"}  # a CPU is not bound by its launches, and runs the separate layers faster


class FusedBlock(torch.autograd.Function):
    """The arguments are those of `transformer_block`, which has the order of the parameters."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, convolved: Tensor, options: Named, *parameters: Any) -> Any:
        out, kept = eager.transformer_block(x, convolved, parameters=parameters, **options)
        ctx.options = options
        ctx.save_for_backward(kept, x, convolved, *parameters)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kept, x, convolved, *parameters = ctx.saved_tensors
        needs = ctx.needs_input_grad
        of_x, of_convolved, vectors, *of_weights = eager.transformer_block_backward(
            gradient,
            kept,
            x,
            convolved,
            parameters=parameters,
            of_linears=any(needs[3 : 3 + 2 * LINEARS]),
            **ctx.options,
        )
        sizes, numbers = _core.block_vector_parts(x.shape[1], len(parameters[3]))
        parts = vectors.split_with_sizes(sizes)
        of_vectors = [parts[number] for number in numbers]
        return only_needed(needs, of_x, of_convolved, None, *of_weights, *of_vectors)
