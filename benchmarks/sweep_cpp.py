"""Builds sweep_driver.cpp on the static library, and calls it."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

DTYPES = ["float16", "bfloat16", "float32", "float64", "int32", "int64", "int8", "uint16", "uint8"]
Sizes = ctypes.c_int64 * 6


class TensorView(ctypes.Structure):
    _fields_: ClassVar = [
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int) for name in ("dtype", "device", "rank")),
        *((name, Sizes) for name in ("shape", "strides")),
    ]


def view_of(tensor: Tensor) -> TensorView:
    dtype = DTYPES.index(str(tensor.dtype).removeprefix("torch."))
    sizes = Sizes(*tensor.shape), Sizes(*tensor.stride())
    return TensorView(tensor.data_ptr(), dtype, tensor.get_device(), tensor.ndim, *sizes)


class Driver:
    def __init__(self, library: Path) -> None:
        source = Path(__file__).with_name("sweep_driver.cpp")
        flags = ["-std=c++20", "-O2", "-shared", "-fPIC", "-Wl,--exclude-libs,ALL"]
        with tempfile.TemporaryDirectory() as folder:
            files = (
                "-I",
                source.parents[1] / "include",
                source,
                library,
                "-o",
                f"{folder}/driver.so",
            )
            subprocess.run([os.environ.get("CXX", "c++"), *flags, *files], check=True)
            self.function = ctypes.CDLL(f"{folder}/driver.so").sweep_call
        self.function.restype = ctypes.c_bool

    def bind(
        self, name: str, inputs: Sequence[Tensor], like: Sequence[Tensor], numbers: Sequence[float]
    ) -> Callable[[], Any]:
        """Each call gets new outputs, as it does in Python, of the layouts in `like`."""
        tensors = [*inputs, *like, inputs[0].new_zeros((), dtype=torch.int32)]
        views = (TensorView * len(tensors))(*map(view_of, tensors))
        arguments = name.encode(), views, np.array(numbers, np.float64).ctypes
        slots = list(zip(views[len(inputs) :], like, strict=False))

        def call() -> tuple[Tensor, ...]:
            outputs = []
            for view, layout in slots:
                outputs.append(torch.empty_like(layout))
                view.data = outputs[-1].data_ptr()
            if not self.function(*arguments):
                raise RuntimeError(f"{name} failed on {[tuple(t.shape) for t in tensors]}")
            return tuple(outputs)

        return call
