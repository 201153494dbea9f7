"""Whole networks. This module alone does not import torch."""

from typing import Any


def optimize(model: Any, *example_inputs: Any, **example_keywords: Any) -> Any:
    """Return a faster copy of a torch model, for inference. `print` it to see what was done.

    Norms are folded, activations and residuals fused, and on a GPU the whole is replayed as a CUDA
    graph. What cannot be taken over still runs in torch. Other input sizes work too.

    Args:
        model: In eval mode. It is left as it is, and later changes to it are not seen.
        example_inputs: As the model takes them, under any autocast that later calls will have.
        example_keywords: Likewise.

    Raises:
        RuntimeError: The result on the examples differs from the model's by more than rounding.
    """
    from vicino._optimize.model import optimized  # noqa: PLC0415 (it imports torch)

    return optimized(model, example_inputs, example_keywords)
