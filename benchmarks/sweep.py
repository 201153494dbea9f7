"""Time random calls of every public operator beside the best installed peer, worst first.

A draw's seed decides its sizes, types, dimensions and distribution, and whether it goes through
NumPy, torch or C++. Each time is the best of a few calls that take turns with the peers'. With
OMP_NUM_THREADS=1 it is CPU time, and otherwise wall time. Prints Markdown tables, in microseconds.

The peers are NumPy and torch and, where installed, SciPy, pykdtree, nanoflann, fpsample, Open3D,
small_gicp, Shapely and spconv. On a GPU they are torch and spconv. A draw without one is left out.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import vicino
from draws import OPERATORS, Dice, Draw
from scenes import Array
from sweep_cpp import Driver
from table import print_row
from vicino import _core
from vicino._device import add_device_argument, choose_device

Call = Callable[[], Any]
LARGE = 1000  # points; under that, a call's fixed costs decide


class Result(NamedTuple):
    ratio: float  # the best peer's time over Vicino's
    operator: str
    points: int
    cells: dict[str, str]


def as_numpy(result: Any) -> Array:
    return np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def share_differing(ours: Any, theirs: Any) -> float:
    """Peers round in their own ways, so this only shows that both computed the same thing."""
    a, b = (as_numpy(result).astype(np.float64).ravel() for result in (ours, theirs))
    if a.shape != b.shape:
        return 1
    step = len(a) // 100_000 + 1
    a, b = a[::step], b[::step]
    typical = np.nanmean(abs(a)) if np.isfinite(a).any() else 0
    return float((~np.isclose(a, b, 0.02, 0.02 * typical, equal_nan=True)).sum() / max(len(a), 1))


def through(front: str, name: str, draw: Draw, dice: Dice, driver: Driver | None) -> Call:
    arrays: list[Any] = draw.arrays if front == "NumPy" else list(map(dice.tensor, draw.arrays))
    first = vicino.PointIndex(arrays[0]) if draw.indexed else arrays[0]
    call = partial(draw.call, first, *arrays[1:])
    if front != "C++" or driver is None:
        return call
    if draw.indexed:
        driver.bind("index", arrays, [], [])()
    return driver.bind("indexed_" * draw.indexed + name, arrays, as_tuple(call()), draw.numbers)


def seconds(call: Call, dice: Dice) -> tuple[float, Any]:
    clock = time.process_time if dice.on_cpu and _core.cpu_threads() == 1 else time.perf_counter
    start = clock()
    result = call()
    if not dice.on_cpu:
        torch.cuda.synchronize()
    return clock() - start, result


def measure(number: int, options: argparse.Namespace, driver: Driver | None) -> Result | None:
    name = list(OPERATORS)[number % len(OPERATORS)]
    dice = Dice([options.seed, number], options.device, options.scale)
    front = dice.one_of(*["NumPy"] * dice.on_cpu, "torch", "C++")
    front = "torch" if front == "C++" and driver is None else front
    draw = OPERATORS[name](dice)
    if not (peers := list(draw.peers)):
        return None
    calls = [through(front, name, draw, dice, driver), *(peer.call for peer in peers)]
    if not dice.on_cpu:  # the first calls compile and tune
        for call in calls:
            seconds(call, dice)
    first_times, results = zip(*(seconds(call, dice) for call in calls), strict=True)
    times, spent = list(first_times), 0.0
    for turn in range(50):
        if turn >= 2 and spent > options.budget:
            break
        for i, call in enumerate(calls):
            if i == 0 or times[i] < (20 if times[i] < 0.01 else 1.5) * min(times[1:]):
                spent += (last := seconds(call, dice)[0])
                times[i] = min(times[i], last)
    best = int(np.argmin(times[1:]))
    ours = draw.digest(*map(as_numpy, as_tuple(results[0])))
    differing = share_differing(ours, peers[best].digest(results[best + 1]))
    ratio = times[best + 1] / times[0]
    cells = {
        "Draw": str(number),
        "Operator": name,
        "Through": front,
        "Call": draw.text,
        "Best peer": peers[best].name + f" ({differing:.0%} differ)" * (differing > 0.02),
        "Peer": f"{times[best + 1] * 1e6:,.0f}",
        "Vicino": f"{times[0] * 1e6:,.0f}",
        "Speed-up": f"{ratio:.2f}",
    }
    return Result(ratio, name, draw.points, cells)


def summary(name: str, results: Sequence[Result]) -> dict[str, str]:
    ratios = [result.ratio for result in results]
    large = [result.ratio for result in results if result.points >= LARGE]
    return {
        "Operator": name,
        "Draws": str(len(results)),
        "Geometric mean": f"{statistics.geometric_mean(ratios):.2f}",
        f"Least, from {LARGE:,} points on": f"{min(large):.2f}" if large else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=300, help="the operators take turns")
    parser.add_argument("--only", nargs="+", choices=OPERATORS, metavar="OPERATOR")
    parser.add_argument("--repeat", nargs="+", type=int, metavar="DRAW", help="only these draws")
    parser.add_argument("--library", type=Path, help="libvicino.a; without it, no draw uses C++")
    parser.add_argument("--scale", type=float, default=1, help="of the largest sizes")
    parser.add_argument("--budget", type=float, default=0.1, help="seconds of timing for a draw")
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    options.device = "cpu" if device.ordinal is None else f"cuda:{device.ordinal}"
    if device.ordinal is not None:
        torch.cuda.set_device(device.ordinal)
    torch.set_num_threads(_core.cpu_threads())
    torch.backends.cudnn.allow_tf32 = False
    driver = Driver(options.library) if options.library else None

    names = list(OPERATORS)
    numbers = options.repeat or range(options.draws)
    numbers = [n for n in numbers if names[n % len(names)] in (options.only or names)]
    results = sorted(
        filter(None, (measure(n, options, driver) for n in numbers)), key=lambda r: r.ratio
    )
    if not results:
        raise SystemExit("None of these draws has a peer that is installed.")
    print(f"On {device.name}, with seed {options.seed}:\n")
    for place, result in enumerate(results):
        print_row(result.cells, heading=place == 0)
    print()
    print_row(summary("all", results), heading=True)
    for name in dict.fromkeys(result.operator for result in results):
        print_row(summary(name, [r for r in results if r.operator == name]), heading=False)


if __name__ == "__main__":
    main()
