"""Fit the constants of the convolution's cost model to timings on a GPU, and print them.

docs/internals/cost-models.md explains the method. It needs a C++ compiler, cuda.h and SciPy.
"""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import least_squares

import vicino
from conv import ALL_LAYERS, HELD_OUT, Layer, Problem
from table import print_row
from timing import graph_time

Array = NDArray[np.float64]
ROOT = Path(__file__).parents[1]
CANDIDATES = 40  # of each layer: as many as the tuner compiles
PRIOR = 0.05  # changing a constant by a factor of e costs as much as one timing that is 5% off
CLOCK, LAUNCH = 1700.0, 1.6  # first guesses: cycles in a microsecond, and a launch's microseconds
LAYERS = [name for name, layer in ALL_LAYERS.items() if not layer.nchw]
SIZES = [*Layer._fields[: Layer._fields.index("nchw")]]
TILE = ["block_m", "block_n", "block_k", "stages", "threads"]


class Timing(NamedTuple):
    layer: str
    config: vicino.ConvConfig
    microseconds: float


class Case(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_int) for name in SIZES + TILE), ("loop", ctypes.c_char_p))


def present_constants() -> dict[str, float]:
    source = (ROOT / "src/ops/conv2d/cost.cpp").read_text()
    body = source.partition("struct Costs {")[2].partition("\n};")[0]
    return {name: float(value) for name, value in re.findall(r"double (\w+) = ([\d.]+);", body)}


def build_driver() -> ctypes.CDLL:
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    toolkits += [folder for entry in sys.path for folder in Path(entry).glob("nvidia/cu*")]
    headers = [folder / "include" for folder in toolkits if (folder / "include/cuda.h").exists()]
    if not headers:
        sys.exit("cuda.h was not found. Set CUDA_HOME, or run `pip install nvidia-cuda-runtime`.")
    folders = [headers[0], *(ROOT / name for name in ("include", "kernels", "src"))]
    # The linker drops what the model does not call, and with it the need for the other sources.
    flags = "-std=c++20 -shared -fPIC -fvisibility=hidden -ffunction-sections -Wl,--gc-sections"
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder) / "driver.so", ROOT / "benchmarks/cost_model_driver.cpp"
        command = [os.environ.get("CXX", "c++"), *flags.split(), *(f"-I{f}" for f in folders)]
        subprocess.run([*command, source, "-o", library], check=True)
        driver = ctypes.CDLL(str(library))
    if ctypes.c_int.in_dll(driver, "constant_count").value != len(present_constants()):
        sys.exit("each member of Costs in cost.cpp must have the form `double name = number;`")
    return driver


class Model:
    """The product's cost model, on the layers and configurations of some timings."""

    def __init__(
        self, driver: ctypes.CDLL, timings: list[Timing], arch: int, multiprocessors: int
    ) -> None:
        self.driver, self.gpu = driver, (arch, multiprocessors)
        self.cases = (Case * len(timings))()
        for number, (layer, config, _) in enumerate(timings):
            fields = {name: getattr(ALL_LAYERS[layer], name) for name in SIZES}
            fields |= {name: getattr(config, name) for name in TILE}
            self.cases[number] = Case(**fields, loop=config.loop.encode())

    def cycles(self, constants: Array) -> Array:
        found = np.empty(len(self.cases))
        self.driver.estimate(self.cases, len(found), *self.gpu, constants.ctypes, found.ctypes)
        if (found < 0).any():
            sys.exit(f"some of the configurations are not valid on sm_{self.gpu[0]}")
        return found


def measure(name: str) -> Iterator[Timing]:
    problem = Problem(ALL_LAYERS[name], "cuda", fused=False, plain_weight=False)
    rest = problem.weight, None, *problem.geometry
    # The tuner compiles the same candidates in parallel, and verifies them.
    vicino.tune_conv2d(problem.inputs[0], *rest, tf32=problem.tf32, verbose=False)
    inputs = cycle(problem.inputs)
    for config in vicino.conv_configs(problem.inputs[0], *rest, tf32=problem.tf32)[:CANDIDATES]:

        def call(config: vicino.ConvConfig = config) -> None:
            vicino.conv2d(next(inputs), *rest, tf32=problem.tf32, config=config)

        call()
        yield Timing(name, config, graph_time(call))


def fit(
    model: Model, microseconds: Array, start: Array, frozen: bool = False
) -> tuple[Array, float]:
    """The constants, and the RMS log error. The clock and a launch's time are fitted too."""

    def constants_at(logs: Array) -> Array:
        return start if frozen else start * np.exp(logs[2:])

    def residuals(logs: Array) -> Array:
        clock, launch = np.exp(logs[:2]) * (CLOCK, LAUNCH)
        predicted = model.cycles(constants_at(logs)) / clock + launch
        return np.concatenate([np.log(predicted / microseconds), PRIOR * logs])

    best = least_squares(residuals, np.zeros(2 + (0 if frozen else len(start))), max_nfev=40)
    return constants_at(best.x), float(np.sqrt(np.mean(best.fun[: len(microseconds)] ** 2)))


def regret(timings: list[Timing], cycles: Array) -> float:
    """How much longer each layer's best guess takes than its fastest, as a geometric mean."""
    layers, times = (
        np.array([t.layer for t in timings]),
        np.array([t.microseconds for t in timings]),
    )
    rows = (layers == layer for layer in set(layers))
    ratios = [times[of][cycles[of].argmin()] / times[of].min() for of in rows]
    return float(np.exp(np.mean(np.log(ratios))) - 1)


def report(model: Model, timings: list[Timing]) -> None:
    present = present_constants()
    start = np.array(list(present.values()))
    microseconds = np.array([timing.microseconds for timing in timings])
    fits = {
        "present": fit(model, microseconds, start, True),
        "fitted": fit(model, microseconds, start),
    }
    for name, (constants, error) in fits.items():
        loss = regret(timings, model.cycles(constants))
        row = {"Constants": name, "RMS error": f"{error:.1%}", "Regret": f"{loss:.1%}"}
        print_row(row, heading=name == "present")
    print()
    for number, (name, old) in enumerate(present.items()):
        nudged = start * np.where(np.arange(len(start)) == number, 1.1, 1)
        new = fits["fitted"][0][number]
        unused = (model.cycles(nudged) == model.cycles(start)).all() and np.isclose(new, old)
        row = {
            "Constant": name,
            "Present": f"{old:g}",
            "Fitted": "unused" if unused else f"{new:.3g}",
        }
        print_row(row, heading=number == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fitted = [name for name in LAYERS if name not in HELD_OUT]
    parser.add_argument("--only", nargs="+", choices=LAYERS, default=fitted, metavar="LAYER")
    parser.add_argument("--save", type=Path, help="write the timings to this JSON file")
    parser.add_argument("--load", type=Path, help="fit saved timings, which needs no GPU")
    options = parser.parse_args()
    if not options.load and not torch.cuda.is_available():
        parser.error("torch sees no GPU to time; give --load a file that --save wrote")

    with ThreadPoolExecutor() as pool, tempfile.TemporaryDirectory() as cache:
        driver = pool.submit(build_driver)
        saved: dict[str, Any]
        if options.load:
            saved = json.loads(options.load.read_text())
            if saved.get("format") != 1:
                parser.error(f"{options.load} has format {saved.get('format')}; it must be 1")
        else:
            os.environ["VICINO_CACHE_DIR"] = cache  # so that the tuner's winners are not kept
            gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
            found = (timing for name in options.only for timing in measure(name))
            saved = {
                "format": 1,
                "arch": 10 * gpu.major + gpu.minor,
                "multiprocessors": gpu.multi_processor_count,
                "timings": [[layer, astuple(config), time] for layer, config, time in found],
            }
    if options.save:
        options.save.write_text(json.dumps(saved) + "\n")
    timings = [
        Timing(name, vicino.ConvConfig(*tile), time) for name, tile, time in saved["timings"]
    ]
    report(Model(driver.result(), timings, saved["arch"], saved["multiprocessors"]), timings)


if __name__ == "__main__":
    main()
