"""The operators in torch's autograd."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from vicino._core import PoolCall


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
