"""The device that a command runs on. None of this needs torch."""

import argparse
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
        "--device", default="auto", help="cpu, cuda, cuda:N, or auto: a GPU if there is one"
    )


def cpu() -> Device:
    return Device(f"the CPU ({_core.cpu_vector_level()}, {_core.cpu_threads()} threads)")


def card(ordinal: int) -> Device:
    cards = _core.cards()
    if ordinal >= len(cards):
        raise ValueError(f"--device is cuda:{ordinal}, but this machine has {len(cards)} cards")
    if not _core.bundle_description():
        _core.nvrtc_description()
    return Device(cards[ordinal].name, ordinal)


def check_device_name(setting: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", setting):
        raise ValueError(f"--device is {setting!r}; it must be auto, cpu, cuda or cuda:N")


def choose_device(setting: str) -> Device:
    check_device_name(setting)
    if setting == "cpu":
        return cpu()
    if setting != "auto":
        return card(int(setting.partition(":")[2] or 0))
    try:
        _core.cards()
    except RuntimeError:
        return cpu()
    try:
        return card(0)
    except RuntimeError as error:
        print(f"Using the CPU, although there is a GPU. {error}", file=sys.stderr)
        return cpu()
