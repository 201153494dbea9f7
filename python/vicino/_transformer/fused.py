"""An eager block after its convolution, as one autograd node. Such a call is bound by the host.

torch computes the matrix products. Each norm is one pass in each direction, with the residual
connection before it, its casts, and the gradient of the bias that feeds it.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import gelu, linear

from vicino import _private
from vicino._ops import eager
from vicino._torch.operator import Named, only_needed
from vicino._watch import is_autocast

MM_TAKES_A_TYPE = hasattr(torch.ops.aten.mm, "dtype")  # on a GPU, from torch 2.8 on
LINEARS, NORMS = 5, 3


class Settings(NamedTuple):
    epsilons: Sequence[float]  # of the three norms
    scales: tuple[Any, Any]  # each row's factors for the attention and the MLP branch, or Nones
    heads: int
    attention_type: torch.dtype
    attention: Named  # its other arguments


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def cast_together(tensors: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    """In one launch."""
    results = list(tensors)
    changed = [i for i, one in enumerate(tensors) if one is not None and one.dtype != dtype]
    for i in changed:
        results[i] = torch.empty_like(tensors[i], dtype=dtype)
    if changed:
        _private.copy_each([results[i] for i in changed], [tensors[i] for i in changed])
    return results


def without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    return torch.autocast(x.device.type, enabled=False) if is_autocast(x) else nullcontext()


def added(x: Tensor, branch: Tensor, scales: Tensor | None) -> Tensor:
    return x + branch if scales is None else x.addcmul(branch, scales)


class FusedBlock(torch.autograd.Function):
    """It takes x, `convolved`, the five linear layers' weights, their biases, the three norms'
    weights, their biases, and the `Settings`. Layers come in the order in which they run.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, convolved: Tensor, *rest: Any) -> Tensor:
        settings = ctx.settings = rest[-1]
        gains, shifts = rest[2 * LINEARS :][:NORMS], rest[2 * LINEARS + NORMS :]
        epsilons, dtype = settings.epsilons, convolved.dtype
        ctx.widens = MM_TAKES_A_TYPE and x.is_cuda and rest[0].dtype == torch.float32 != dtype
        with without_autocast(x):
            rounded = cast_together(rest[: 2 * LINEARS], dtype)
            weights, biases = rounded[:LINEARS], rounded[LINEARS:]
            encoded = linear(convolved, weights[0], biases[0])
            x, normed = eager.residual_norm(
                encoded,
                x.contiguous(),
                weight=gains[0],
                bias=shifts[0],
                epsilon=epsilons[0],
                next_weight=gains[1],
                next_bias=shifts[1],
                next_epsilon=epsilons[1],
                dtype=dtype,
            )
            qkv = cast(linear(normed, weights[1], biases[1]), settings.attention_type)
            qkv = qkv.view(len(x), 3, settings.heads, x.shape[1] // settings.heads)
            values, log_sums = eager.attention(qkv, **settings.attention)
            joined = cast(values.view_as(x), dtype)
            total = added(x, linear(joined, weights[2], biases[2]), settings.scales[0])
            renormed = eager.layer_norm(
                total, weight=gains[2], bias=shifts[2], epsilon=epsilons[2], dtype=dtype
            )
            hidden = linear(renormed, weights[3], biases[3])
            active = gelu(hidden)
            out = added(total, linear(active, weights[4], biases[4]), settings.scales[1])
        inputs = convolved, normed, joined, renormed, active
        ctx.save_for_backward(
            *weights, *inputs, *gains, encoded, x, qkv, values, log_sums, total, hidden
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kept, needs, settings = ctx.saved_tensors, ctx.needs_input_grad, ctx.settings
        weights, inputs = kept[:LINEARS], kept[LINEARS : 2 * LINEARS]
        *gains, encoded, x, qkv, values, log_sums, total, hidden = kept[2 * LINEARS :]
        epsilons, scales, dtype = settings.epsilons, settings.scales, encoded.dtype
        of_weights: list[Any] = [None] * LINEARS
        of_biases: list[Any] = [None] * LINEARS
        options: Any = {"out_dtype": torch.float32} if ctx.widens else {}

        def through_linear(number: int, of_result: Tensor, of_bias: Any = None) -> Tensor:
            if needs[2 + number]:
                of_weights[number] = torch.mm(of_result.T, inputs[number], **options)
            if of_bias is None and needs[2 + LINEARS + number]:
                of_bias = eager.bias_gradient(of_result)[0]
            of_biases[number] = of_bias
            return of_result.mm(weights[number])

        with without_autocast(x):
            gradient = gradient.contiguous()
            if scales[1] is None:
                of_mlp = cast(gradient, dtype)
            else:
                of_mlp = torch.mul(gradient, scales[1], out=torch.empty_like(encoded))
            of_hidden = torch.ops.aten.gelu_backward.default(through_linear(4, of_mlp), hidden)
            of_x, of_branch, sums = eager.residual_norm_backward(
                gradient,
                through_linear(3, of_hidden),
                total,
                gains[2],
                next_epsilon=epsilons[2],
                scales=cast(scales[0], torch.float32),
            )
            of_last_gain, of_last_shift, _, _, of_bias = sums.unbind()
            of_values = cast(through_linear(2, of_branch, of_bias), values.dtype).view_as(values)
            of_qkv = eager.attention_backward(
                qkv, values=values, log_sums=log_sums, of_values=of_values, **settings.attention
            )
            of_x, of_branch, sums = eager.residual_norm_backward(
                of_x,
                through_linear(1, cast(of_qkv.flatten(1), dtype)),
                x,
                gains[1],
                next_epsilon=epsilons[1],
                x=encoded,
                weight=gains[0],
                epsilon=epsilons[0],
            )
            of_next_gain, of_next_shift, of_gain, of_shift, of_bias = sums.unbind()
            of_convolved = through_linear(0, of_branch, of_bias)
        of_norms = of_gain, of_next_gain, of_last_gain, of_shift, of_next_shift, of_last_shift
        return only_needed(needs, of_x, of_convolved, *of_weights, *of_biases, *of_norms)
