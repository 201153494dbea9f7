"""The operators in torch's autograd."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from vicino._core import ConvCall, ConvConfig, PoolCall


class ForwardOnly(torch.autograd.Function):
    """Keeps the output in the graph, so that training fails loudly instead of losing gradients."""

    @staticmethod
    def forward(_ctx: Any, _features: torch.Tensor, call: PoolCall, with_counts: bool) -> Any:
        return call.pool(with_counts)

    @staticmethod
    def backward(_ctx: Any, *_gradients: torch.Tensor) -> NoReturn:
        raise NotImplementedError(
            "ball_pool has no gradient yet. Pass features.detach() to train the layers after it."
        )


forward_only: Callable[..., Any] = ForwardOnly.apply


ACTIVATIONS: dict[str | None, Callable[[torch.Tensor], torch.Tensor]] = {
    "relu": torch.relu,
    "silu": torch.nn.functional.silu,
    "gelu": torch.nn.functional.gelu,
    None: lambda out: out,
}


def pair(value: Any) -> list[int]:
    values = list(value) if isinstance(value, tuple | list) else [value]
    return [int(values[0]), int(values[-1])]


class Convolution(torch.autograd.Function):
    """Our forward, without the activation, and torch's backward."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: Any,
        residual: Any,
        geometry: tuple[Any, Any, Any, int],
        config: ConvConfig | None,
    ) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return ConvCall(x, weight, bias, *geometry, None, residual).run(config)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding, dilation, groups = ctx.geometry
        images = x.reshape(-1, *x.shape[-3:])
        if padding == "same":
            # An even window has one more pixel of padding after the image than before it.
            totals = [d * (k - 1) for d, k in zip(pair(dilation), weight.shape[2:], strict=True)]
            padding = [total // 2 for total in totals]
            if totals[0] % 2 or totals[1] % 2:
                images = torch.nn.functional.pad(images, (0, totals[1] % 2, 0, totals[0] % 2))
        of_x, of_weight, of_bias = torch.ops.aten.convolution_backward(
            gradient.reshape(-1, *gradient.shape[-3:]),
            images,
            weight,
            [len(weight)],
            pair(stride),
            pair(0 if padding == "valid" else padding),
            pair(dilation),
            False,
            [0, 0],
            groups,
            ctx.needs_input_grad[:3],
        )
        needed = ctx.needs_input_grad
        return (
            of_x[..., : x.shape[-2], : x.shape[-1]].reshape(x.shape) if needed[0] else None,
            of_weight if needed[1] else None,
            of_bias if needed[2] else None,
            gradient if needed[3] else None,
            None,
            None,
        )


def recorded_conv(activation: str | None, *arguments: Any) -> torch.Tensor:
    """The activation runs on its own here, because its gradient needs its input."""
    apply: Callable[..., torch.Tensor] = Convolution.apply
    return ACTIVATIONS[activation](apply(*arguments))
