"""Whole networks. Importing this module alone does not import torch."""

from typing import Any

OLDEST_TORCH = "2.7"


def check_torch() -> None:
    import torch  # noqa: PLC0415

    if torch.__version__ < OLDEST_TORCH:  # it compares as a version
        raise RuntimeError(
            f"torch is {torch.__version__}, but whole models need {OLDEST_TORCH} or later. "
            "Vicino's operators and adapters work with this one"
        )


def compile_graph(graph: Any, examples: Any) -> Any:
    """`torch.compile(model, backend="vicino")`."""
    check_torch()
    from vicino._optimize.backend import Backend  # noqa: PLC0415 (it imports torch)
    from vicino._optimize.graphs import TRACING  # noqa: PLC0415

    return graph.forward if TRACING.missing else Backend()(graph, examples)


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
    check_torch()
    from vicino._optimize.model import optimized  # noqa: PLC0415 (it imports torch)

    return optimized(model, example_inputs, example_keywords)
