"""`MinkowskiFunctional`: torch's functions, on the features."""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from vicino.compat.MinkowskiEngine._rows import Rows, check_kind

LAYERS = """
    alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid
    hardswish hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu
    selu sigmoid silu softmax softmin softplus softshrink softsign tanh tanhshrink threshold
"""
LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss kl_div
    l1_loss mse_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss
    poisson_nll_loss smooth_l1_loss soft_margin_loss
"""


def on_features(name: str) -> Callable[..., Any]:
    """A loss gives a plain tensor."""
    function, is_loss = getattr(functional, name), name in LOSSES.split()

    def apply(input: Rows, *arguments: Any, **options: Any) -> Any:
        result = function(check_kind(input, Rows)._F, *arguments, **options)
        return result if is_loss else input._with(result)

    apply.__name__ = apply.__qualname__ = name
    return apply


FUNCTIONS = {name: on_features(name) for name in (LAYERS + LOSSES).split()}
globals().update(FUNCTIONS)
__all__ = list(FUNCTIONS)
