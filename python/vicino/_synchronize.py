"""Collecting the errors of calls on a GPU."""

import re
from typing import Any

from vicino import _core


def synchronize(device: Any = None) -> None:
    """Wait for a GPU, and raise `ValueError` if an earlier call was given a bad value there.

    A call on a GPU returns before its kernels have read their inputs. So an index that is out of
    range, a repeated site or a wrong length is raised by the next call on that GPU, or by this.

    Args:
        device: A GPU's number, a name such as "cuda:1", or a `torch.device`. None and "cuda" stand
            for every GPU that Vicino has used. For "cpu" there is nothing to do.
    """
    name = (
        "cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else str(device)
    )
    if not (match := re.fullmatch(r"cpu(?::0)?|cuda(?::([0-9]{1,4}))?", name)):
        raise ValueError(
            f"device is {device!r}; it must be None, a GPU's number, 'cuda:N' or 'cpu'"
        )
    if name.startswith("cuda"):
        _core.synchronize(None if match[1] is None else int(match[1]))
