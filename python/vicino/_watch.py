"""Whether torch must see a call. If not, it goes straight to C++. Nothing here imports torch."""

import sys
from typing import Any


def torch_of(tensor: Any) -> Any:
    """The torch module, if `tensor` is one of its own."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(tensor, torch.Tensor) else None


def is_traced(tensor: Any) -> bool:
    """A compiler or a tensor subclass is recording operators."""
    torch = torch_of(tensor)
    return torch is not None and bool(
        torch.compiler.is_compiling()
        or type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or torch.jit.is_tracing()
    )


def needs_gradient(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def is_watched(*tensors: Any) -> bool:
    return is_traced(tensors[0]) or any(map(needs_gradient, tensors))


def is_autocast(tensor: Any) -> bool:
    torch = torch_of(tensor)
    return torch is not None and bool(
        torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")
    )
