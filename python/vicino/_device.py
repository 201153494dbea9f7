"""The device that a command runs on. None of this needs torch."""

import argparse
import functools
import re
import sys
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from vicino import _core


@dataclass(frozen=True)
class Device:
    name: str
    ordinal: int | None = None  # None for the CPU

    def put(self, array: NDArray[Any]) -> Any:
        return array if self.ordinal is None else _core.upload(array, self.ordinal)

    def get(self, array: Any) -> NDArray[Any]:
        result: NDArray[Any] = array if self.ordinal is None else array.numpy()
        return result


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:N, or auto: a GPU if one can be used"
    )


def cpu() -> Device:
    return Device(f"the CPU ({_core.cpu_vector_level()}, {_core.cpu_threads()} threads)")


def gpu(ordinal: int) -> Device:
    gpus = _core.gpus()
    if ordinal >= len(gpus):
        raise ValueError(f"--device is cuda:{ordinal}, but this machine has {len(gpus)} GPUs")
    _core.check_gpu(ordinal)
    return Device(gpus[ordinal].name, ordinal)


def check_device_name(setting: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", setting):
        raise ValueError(f"--device is {setting!r}; it must be auto, cpu, cuda or cuda:N")


@functools.cache
def worker_device(setting: str) -> Device:
    return choose_device(setting)


def choose_device(setting: str) -> Device:
    check_device_name(setting)
    if setting == "cpu":
        return cpu()
    if setting != "auto":
        return gpu(int(setting.partition(":")[2] or 0))
    reasons = []
    try:
        count = len(_core.gpus()) if _core.has_driver() else 0
    except RuntimeError as error:
        count, reasons = 0, [str(error)]
    for ordinal in range(count):
        try:
            return gpu(ordinal)
        except RuntimeError as error:
            reasons.append(f"cuda:{ordinal}: {error}")
    if reasons:
        print("Using the CPU, since no GPU can be used.", *reasons, sep="\n", file=sys.stderr)
    return cpu()
