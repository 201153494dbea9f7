"""A model as one file. This module, `nesting` and `network` do not import torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vicino._optimize import check_torch


def export(
    model: Any,
    path: str | os.PathLike[str],
    *examples: Any,
    archs: Sequence[str] = (),
    max_rows: int | Sequence[int] | None = None,
) -> None:
    """Write a snapshot of a torch model, which `load` and C++ run without torch. It needs no GPU.

    The file is compared with the model on the examples before it takes the place of `path`.

    Args:
        model: A `torch.nn.Module`, in eval mode.
        path: Usually with the suffix `.vicino`.
        examples: Tensors, or tuples, lists and dicts of them. The rows of points, sites and their
            features may vary later; other sizes are fixed.
        archs: GPUs to compile kernels for, such as "sm_87", so that they need no compiler.
        max_rows: Fixes a runner's GPU memory when it is made. It is the most rows that any input
            or set of sites may have: one number, or one for each row set of `vicino inspect`.

    Raises:
        ValueError: The engine lacks some of the model's operators. The message names each one.
        RuntimeError: The file does not give the model's result.
    """
    check_torch()
    from vicino._export.write import write  # noqa: PLC0415 (it imports torch)

    write(model, Path(path), examples, archs, max_rows)
