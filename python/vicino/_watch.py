"""Whether torch must see a call. If not, it goes straight to C++. Nothing here imports torch.

Every eager call passes through here and has only a few microseconds, so helpers are spared.
"""

import sys
from typing import Any

from vicino import _core
from vicino._ops import Operators, eager


def is_traced(*tensors: Any) -> bool:
    """A compiler, a dispatch mode, a transform or a tensor subclass is following operators."""
    if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
        return any(isinstance(tensor, torch.Tensor) for tensor in tensors)
    return _core.is_traced(*tensors)


def is_watched(*tensors: Any) -> bool:
    """The same, or one of them needs a gradient."""
    return operators(*tensors) is not eager


def operators(*tensors: Any) -> Operators:
    """The operators to call on these tensors: the torch layer's if it must see the call."""
    if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
        return in_torch() if is_traced(*tensors) else eager
    return in_torch() if _core.is_watched(*tensors) else eager


def layers_for(x: Any, *others: Any) -> Operators:
    """The same for a convolution, whose types autocast may change."""
    return in_torch() if is_autocast(x) else operators(x, *others)


def in_torch() -> Operators:
    from vicino._torch import watched  # noqa: PLC0415 (it imports torch)

    return watched


def may_wait(tensor: Any) -> bool:
    """Whether Python may read its values: it is not being traced, nor captured in a CUDA graph."""
    return not is_traced(tensor) and not (
        tensor.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing()
    )


def is_autocast(tensor: Any) -> bool:
    if (torch := sys.modules.get("torch")) is None or not isinstance(tensor, torch.Tensor):
        return False
    return bool(torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def is_tensor(array: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(array, torch.Tensor)
