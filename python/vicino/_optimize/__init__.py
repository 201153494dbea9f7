"""Whole networks. This module alone does not import torch."""

from typing import Any


def optimize(model: Any, *example_inputs: Any, **example_keywords: Any) -> Any:
    """Return the same torch model, faster, for inference. `print` it to see what was done.

    `fast(x)` computes what `model(x)` would compute now, without gradients. The two share their
    weights, attributes and state dict; for a frozen copy, pass `copy.deepcopy(model)`. What Vicino
    cannot take over still runs in torch. Other input sizes work too.

    Args:
        model: A `torch.nn.Module`. It is called once, on copies of the examples.
        example_inputs: As the model takes them, under any autocast that later calls will have.
        example_keywords: Likewise.
    """
    from vicino._optimize.model import optimized  # noqa: PLC0415 (it imports torch)

    return optimized(model, example_inputs, example_keywords)
