"""An eager block after its convolution: one autograd node, and one call into C++ each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from vicino._ops import eager
from vicino._torch.operator import Named, only_needed

LINEARS = 5
WIDEST, WIDEST_MLP, MOST_ROWS = 1024, 2**14, 2**24
DEVICES = {"cuda"}  # a CPU is not bound by its launches, and runs the separate layers faster


def has_fused_form(x: Tensor, hidden: int) -> bool:
    rows, channels = x.shape
    fits = rows <= MOST_ROWS and channels <= WIDEST and hidden <= WIDEST_MLP
    return fits and channels % 8 == 0 and hidden % 8 == 0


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
        channels, hidden = x.shape[1], len(parameters[3])
        parts = vectors.split_with_sizes([channels] * 10 + [3 * channels, hidden, channels])
        # From the layout of `of_vectors` (transformer_block.hpp) to the order of the parameters.
        of_biases_gains_shifts = [parts[i] for i in (4, 10, 9, 11, 12, 2, 0, 5, 3, 1, 6)]
        return only_needed(needs, of_x, of_convolved, None, *of_weights, *of_biases_gains_shifts)
