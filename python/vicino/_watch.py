"""Whether torch must see a call. If not, it goes straight to C++. Nothing here imports torch.

Every eager call passes through here and has only a few microseconds, so helpers are spared.
"""

import sys
from typing import Any


def is_traced(tensor: Any) -> bool:
    """A compiler or a tensor subclass is recording operators."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        return isinstance(tensor, torch.Tensor)
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing())


def needs_gradient(tensor: Any) -> bool:
    return getattr(tensor, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def is_watched(*tensors: Any) -> bool:
    for tensor in tensors:
        if needs_gradient(tensor):
            return True
    return is_traced(tensors[0])


def is_autocast(tensor: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None or not isinstance(tensor, torch.Tensor):
        return False
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))
