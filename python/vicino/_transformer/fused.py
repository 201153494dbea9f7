"""An eager block as two autograd nodes, one on each side of its attention.

torch computes the matrix products. Each norm is one pass in each direction, with the residual
connection before it, its casts, and the gradient of the bias that feeds it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import gelu, linear

from vicino._ops import eager
from vicino._torch.operator import only_needed

Gradients = tuple[Tensor | None, ...]


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def through_linear(
    gradient: Tensor, inputs: Tensor, weight: Tensor, needs_weight: bool
) -> tuple[Tensor, Tensor | None]:
    """The gradients of its inputs and its weight. Autograd casts each to its tensor's type."""
    return gradient.mm(weight), gradient.T.mm(inputs) if needs_weight else None


def of_bias(gradient: Tensor, is_needed: bool) -> Any:
    return eager.bias_gradient(gradient)[0] if is_needed else None


class Head(torch.autograd.Function):
    """x + norm(linear(convolved)), and q, k and v from the norm of that."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, convolved: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        weight, bias, gain, shift, next_gain, next_shift, qkv_weight, qkv_bias, ctx.epsilons = rest
        dtype = convolved.dtype
        weight, qkv_weight = cast(weight, dtype), cast(qkv_weight, dtype)
        branch = linear(convolved, weight, cast(bias, dtype))
        total, normed = eager.residual_norm(
            branch,
            x.contiguous(),
            weight=gain,
            bias=shift,
            next_weight=next_gain,
            next_bias=next_shift,
            dtype=dtype,
            **ctx.epsilons,
        )
        ctx.save_for_backward(convolved, weight, branch, gain, total, next_gain, normed, qkv_weight)
        return total, linear(normed, qkv_weight, cast(qkv_bias, dtype))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_total: Tensor, of_qkv: Tensor) -> Gradients:
        convolved, weight, branch, gain, total, next_gain, normed, qkv_weight = ctx.saved_tensors
        needs = ctx.needs_input_grad
        with torch.autocast(total.device.type, enabled=False):
            of_normed, of_qkv_weight = through_linear(of_qkv, normed, qkv_weight, needs[8])
            of_x, of_branch, sums = eager.residual_norm_backward(
                of_total.contiguous(),
                of_normed,
                total,
                next_gain,
                x=branch,
                weight=gain,
                **ctx.epsilons,
            )
            of_convolved, of_weight = through_linear(of_branch, convolved, weight, needs[2])
        of_next_gain, of_next_shift, of_gain, of_shift, of_branch_bias = sums.unbind()
        return only_needed(
            needs,
            *(of_x, of_convolved, of_weight, of_branch_bias, of_gain, of_shift),
            *(of_next_gain, of_next_shift, of_qkv_weight, of_bias(of_qkv, needs[9])),
        )


def added(x: Tensor, branch: Tensor, scales: Tensor | None) -> Tensor:
    return x + branch if scales is None else x.addcmul(branch, scales)


class Tail(torch.autograd.Function):
    """x + linear(values), and that plus the MLP of its norm. Each row's branches may be scaled."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, values: Tensor, *rest: Any) -> Tensor:
        weight, bias, gain, shift, first, first_bias, last, last_bias, scales, ctx.epsilon = rest
        dtype = values.dtype
        weight, first, last = cast(weight, dtype), cast(first, dtype), cast(last, dtype)
        total = added(x, linear(values, weight, cast(bias, dtype)), scales[0])
        normed = eager.layer_norm(total, weight=gain, bias=shift, epsilon=ctx.epsilon, dtype=dtype)
        hidden = linear(normed, first, cast(first_bias, dtype))
        active = gelu(hidden)
        ctx.save_for_backward(
            values, weight, total, gain, normed, first, hidden, active, last, *scales
        )
        return added(total, linear(active, last, cast(last_bias, dtype)), scales[1])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Gradients:
        values, weight, total, gain, normed, first, hidden, active, last, *scales = (
            ctx.saved_tensors
        )
        needs, gradient = ctx.needs_input_grad, gradient.contiguous()
        if scales[1] is None:
            of_mlp = cast(gradient, values.dtype)
        else:
            of_mlp = torch.mul(gradient, scales[1], out=torch.empty_like(normed))
        with torch.autocast(total.device.type, enabled=False):
            of_active, of_last = through_linear(of_mlp, active, last, needs[8])
            of_hidden = torch.ops.aten.gelu_backward.default(of_active, hidden)
            of_normed, of_first = through_linear(of_hidden, normed, first, needs[6])
            of_x, of_branch, sums = eager.residual_norm_backward(
                gradient,
                of_normed,
                total,
                gain,
                next_epsilon=ctx.epsilon,
                scales=cast(scales[0], torch.float32),
            )
            of_values, of_weight = through_linear(of_branch, values, weight, needs[2])
        of_gain, of_shift, _, _, of_branch_bias = sums.unbind()
        return only_needed(
            needs,
            *(of_x, of_values, of_weight, of_branch_bias, of_gain, of_shift),
            *(of_first, of_bias(of_hidden, needs[7]), of_last, of_bias(of_mlp, needs[9])),
        )
