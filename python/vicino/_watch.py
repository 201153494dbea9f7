"""Whether torch must see a call. If not, it goes straight to C++. Nothing here imports torch.

Every eager call passes through here and has only a few microseconds, so helpers are spared.
"""

import sys
from typing import Any

from vicino import _core


def is_traced(*tensors: Any) -> bool:
    """A compiler, a dispatch mode, a transform or a tensor subclass is following operators."""
    if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
        return any(isinstance(tensor, torch.Tensor) for tensor in tensors)
    return _core.is_traced(*tensors)


def is_watched(*tensors: Any) -> bool:
    """The same, or one of them needs a gradient."""
    if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
        return is_traced(*tensors)
    return _core.is_watched(*tensors)


def is_autocast(tensor: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None or not isinstance(tensor, torch.Tensor):
        return False
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def is_tensor(array: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(array, torch.Tensor)
