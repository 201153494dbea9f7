"""Users' own kernels on the tile layer."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vicino import _core
from vicino._configs import TileConfig
from vicino._conv import arch_number
from vicino._tuning import refuse_capture, tune
from vicino._watch import is_watched


class Kernel:
    """A C++ function on the tile layer, compiled for each tile at its first use: see docs/tiles.md.

    Args:
        source: Its text, or the `Path` of a file in UTF-8.
        function: The function's name.
        dtype: Of the operands: float16, bfloat16, float32 or int8, as a string or a torch type.
        constants: Numbers that the source may use by name, as constexpr values.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        function: str,
        *,
        dtype: Any = "float16",
        constants: Mapping[str, float] | None = None,
    ) -> None:
        file = "kernel.cu"
        if isinstance(source, os.PathLike):
            file, source = Path(source).name, Path(source).read_text("utf-8", errors="replace")
        dtype = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
        self._definition = source, function, dtype, dict(constants or {}), file
        self._kernel = _core.Kernel(*self._definition)

    def __call__(
        self, *arguments: Any, shape: tuple[int, ...] | None = None, tile: TileConfig | None = None
    ) -> None:
        """Queue the kernel on the current stream. It writes to the tensors that are not const.

        Args:
            arguments: A CUDA tensor or a number for each of the function's parameters.
            shape: (rows, columns) or (rows, columns, layers), which blockIdx.x, y and z cover with
                tiles. By default, the first output's shape.
            tile: By default the tuned one, or else one that every GPU holds.
        """
        if (torch := sys.modules.get("torch")) is not None and torch.compiler.is_dynamo_compiling():
            torch.compiler.disable(self.__call__)(*arguments, shape=shape, tile=tile)
            return
        if is_watched(*arguments):
            raise NotImplementedError(
                "torch cannot differentiate or trace a Kernel; call it under torch.no_grad(), or "
                "inside a torch.library.custom_op"
            )
        self._kernel.launch(arguments, shape, tile)

    def compile(self, tile: TileConfig, arch: str) -> None:
        """Raise if `arch`, such as "sm_75", refuses the tile or the source. Needs no GPU."""
        self._kernel.compile(tile, arch_number(arch))

    def tune(
        self,
        *arguments: Any,
        tiles: Iterable[TileConfig],
        reference: Any,
        shape: tuple[int, ...] | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        in_place: bool = False,
        verbose: bool = True,
    ) -> TileConfig:
        """Check every element that each tile gives, time the right ones, and return the fastest.

        Later calls, in this process and in others, use it. The outputs are left as they are. A tile
        that is wrong or refused raises a RuntimeWarning, and is never chosen.

        Args:
            arguments: Those of a call.
            tiles: The candidates.
            reference: The right output, a tuple of them, or a function of the arguments that
                returns either.
            shape: That of a call.
            rtol: By default 2^-9 for float16, 2^-6 for bfloat16, and otherwise 2^-13.
            atol: By default `rtol` times the size of the reference's ordinary values.
            in_place: The kernel reads its outputs, so each trial starts from copies of them.
            verbose: Show progress and a ranked table on standard error.
        """
        refuse_capture("Kernel.tune", *arguments)
        expected = reference(*arguments) if callable(reference) else reference
        outputs = [
            output.contiguous() if hasattr(output, "contiguous") else output
            for output in (expected if isinstance(expected, (tuple, list)) else [expected])
        ]
        options = shape, list(tiles), outputs, rtol, atol, bool(in_place)
        best: TileConfig = tune(
            lambda progress: self._kernel.tune(arguments, *options, progress),
            sys.stderr if verbose else None,
        )
        return best

    def __getstate__(self) -> tuple[Any, ...]:
        return 1, *self._definition  # the version comes first

    def __setstate__(self, state: Any) -> None:
        if state[0] != 1:
            raise ValueError(f"this Kernel was pickled in format {state[0]}; this Vicino reads 1")
        self._definition = state[1:]
        self._kernel = _core.Kernel(*self._definition)
