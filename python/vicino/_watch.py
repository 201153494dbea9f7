"""Whether torch must see a call. If not, it goes straight to C++. Nothing here imports torch."""

import sys
from typing import Any


def is_traced(tensor: Any) -> bool:
    """A compiler or a tensor subclass is recording operators."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return False
    return bool(
        torch.compiler.is_compiling()
        or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or torch.jit.is_tracing()
    )


def needs_gradient(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def is_watched(*tensors: Any) -> bool:
    return is_traced(tensors[0]) or any(map(needs_gradient, tensors))


def is_autocast(tensor: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return False
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))
