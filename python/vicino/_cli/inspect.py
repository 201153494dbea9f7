"""Describe a file from `vicino.export`, and check its stored sample on a device."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from vicino import _core
from vicino._device import add_device_argument, check_device_name, cpu

SHOWN_MODULES = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path)
    add_device_argument(parser)
    parser.add_argument(
        "--profile",
        nargs="*",
        type=Path,
        metavar="INPUT.npy",
        help="time each module, on these inputs or else on the stored sample",
    )


def opened(file: Path, setting: str) -> tuple[_core.Network, str]:
    """A GPU needs no compiler if the file has its kernels, so only loading can tell."""
    check_device_name(setting)
    if setting.startswith("cuda") or (setting == "auto" and _core.has_driver()):
        ordinal = int(setting.partition(":")[2] or 0)
        try:
            return _core.Network(file, ordinal), _core.gpus()[ordinal].name
        except RuntimeError as error:
            if setting != "auto":
                raise
            print(f"Using the CPU, since no GPU can be used: {error}")
    return _core.Network(file, -1), cpu().name


def port(name: str, dtype: str, shape: list[int]) -> str:
    return f"{name}: {dtype} ({', '.join('varies' if size < 0 else str(size) for size in shape)})"


def counted(counts: dict[str, int]) -> str:
    return ", ".join(
        f"{name} ({counts[name]})" for name in sorted(counts, key=lambda n: -counts[n])
    )


def show(label: str, lines: Any) -> None:
    for number, line in enumerate(lines):
        print(f"{'' if number else label:11}{line}")


def run(options: argparse.Namespace) -> int:
    network, device = opened(options.file, options.device)
    show("Inputs", [port(*one) for one in network.inputs])
    show("Outputs", [port(*one) for one in network.outputs])
    show(
        "Row sets",
        [
            f"{origin}: {rows:,} in the example" + (f", at most {most:,}" if most else "")
            for origin, rows, most in network.row_sets
        ],
    )
    show("Operators", [counted(network.operators)])
    show("Fused", [counted(network.fused) or "nothing"])
    show(
        "Kernels", [", ".join(f"sm_{arch}" for arch in network.archs) or "none: a GPU needs NVRTC"]
    )
    difference = network.check_sample()
    memory = f"{network.weight_bytes / 1e6:,.1f} MB of weights"
    if held := network.runner_bytes():
        is_fixed = any(most for *_, most in network.row_sets)
        memory += f", and {held / 1e6:,.1f} MB for a runner{'' if is_fixed else ' on the sample'}"
    show("Memory", [memory])
    show("Sample", [f"WRONG on {device}: {difference}" if difference else f"right on {device}"])
    if options.profile is not None:
        seconds = network.seconds([np.load(path) for path in options.profile] or None)
        slowest = sorted(seconds, key=lambda module: -seconds[module])[:SHOWN_MODULES]
        lines = [
            f"{seconds[module] * 1e6:10,.0f} us  {module or '(the model itself)'}"
            for module in slowest
        ]
        show(
            "Profile",
            [*lines, f"{sum(seconds.values()) * 1e6:10,.0f} us  in all, one step after another"],
        )
    return 1 if difference else 0
