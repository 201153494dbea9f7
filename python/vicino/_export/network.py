"""An exported network, from Python."""

import json
import os
import re
from pathlib import Path
from typing import Any

from vicino import _core
from vicino._export.nesting import arrays_in, nested


class Network:
    """Call it as the model was called, with NumPy arrays or torch tensors.

    The results are new arrays of the same kind. They are on the GPU if an input is. Any thread
    may call it.
    """

    def __init__(self, path: Path, ordinal: int) -> None:
        self._core = _core.Network(path, ordinal)
        structure = json.loads(self._core.structure)
        self._inputs, self._output = structure["inputs"], structure["output"]

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != len(self._inputs):
            names = ", ".join(name for name, _ in self._inputs)
            raise TypeError(f"there are {len(inputs)} inputs; the network takes {names}")
        pairs = zip(inputs, self._inputs, strict=True)
        arrays = [array for tree, (name, form) in pairs for array in arrays_in(tree, form, name)]
        return nested(self._output, iter(self._core.run(arrays)))


def load(path: str | os.PathLike[str], device: Any = "cpu") -> Network:
    """Open a file that `export` wrote. It needs no torch.

    Args:
        path: A file with kernels is code, so trust it as you would a library.
        device: "cpu", "cuda" or "cuda:N".

    Raises:
        ValueError: The file is missing, cut short, damaged or of a later format.
    """
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))):
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or 'cuda:N'")
    return Network(Path(path), -1 if match[0] == "cpu" else int(match[1] or 0))
