"""Whether the engine gives torch's results for a segment, up to rounding, and sooner."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vicino import _core
from vicino._optimize.reference import Reference

TIMES_THE_NOISE = 4
SLOWER = 1.15  # a graph stays in torch if the engine takes this many times torch's time

Run = Callable[[Sequence[Any]], list[Tensor] | str]


class Objection(NamedTuple):
    text: str
    is_wrong: bool = False


def difference(got: Tensor, wanted: Tensor, noisy: Tensor, hangs_on_choice: bool) -> str | None:
    """Element by element. `noisy` is torch's own result after one more rounding at each step."""
    if got.shape != wanted.shape:
        return (
            None if hangs_on_choice else f"has shape {tuple(got.shape)}, not {tuple(wanted.shape)}"
        )
    if got.numel() == 0 or (hangs_on_choice and noisy.shape != wanted.shape):
        return None
    differs = got != wanted
    if got.is_floating_point():
        wide, limits = torch.promote_types(got.dtype, torch.float32), torch.finfo(got.dtype)
        got, wanted, noisy = got.to(wide), wanted.to(wide), noisy.to(wide)
        noise = (noisy - wanted).abs().nan_to_num(0, 0, 0).max()
        allowed = TIMES_THE_NOISE * noise + 2 * limits.eps * (wanted.abs() + limits.tiny)
        differs &= ~((got - wanted).abs() <= allowed) & ~(got.isnan() & wanted.isnan())
        # torch rounds to 16 bits more often than the engine, and so may overflow alone.
        differs &= wanted.isfinite() | (limits.bits > 16)
    elif hangs_on_choice and bool((noisy != wanted).any()):
        return None
    # Near a tie, the other choice is as right.
    count = int(differs.sum())
    if count <= (got.numel() // 2 + 1 if hangs_on_choice else 0):
        return None
    first = int(differs.flatten().int().argmax())
    values = [tensor.flatten()[first].item() for tensor in (got, wanted)]
    return (
        f"differs in {count} of {got.numel()} elements, as in {values[0]:.6g} for {values[1]:.6g}"
    )


def perturbed(x: Any, noise: torch.Generator) -> Any:
    """Rows are mixed with their neighbours, so that each column stays within its range."""
    if not isinstance(x, Tensor) or not x.is_floating_point() or x.numel() == 0 or 0 in x.stride():
        return x
    shares = torch.rand(x.shape, generator=noise, device=x.device).to(x.dtype)
    rows = x.roll(1, -2 if x.dim() > 1 else 0) if x.dim() else x
    mixed = (
        x + shares
        if bool((rows == x).all())
        else torch.where(x.isfinite() & rows.isfinite(), x.lerp(rows, shares), x)
    )
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).copy_(mixed)


def finish(results: Any) -> None:
    """Wait for this thread's stream alone, and raise if a kernel met a bad value."""
    if results and isinstance(results[0], Tensor) and results[0].is_cuda:
        torch.cuda.current_stream(results[0].device).synchronize()
        _core.raise_bad_value(results[0].device.index)


def compare(
    got: list[Tensor], reference: Reference, wanted: list[Tensor], noisy: list[Tensor]
) -> Objection | None:
    results = zip(got, wanted, noisy, reference.hang_on_choices(), strict=True)
    for ours, torchs, disturbed, hangs_on_choice in results:
        if (text := difference(ours, torchs, disturbed, hangs_on_choice)) is not None:
            return Objection(f"a result of shape {tuple(torchs.shape)} {text}", is_wrong=True)
    return None


def seconds_for(run: Run, arguments: Any) -> float:
    start = time.perf_counter()
    finish(run(arguments))
    return time.perf_counter() - start


def objection_to(
    run: Run, reference: Reference, arguments: Any, is_weight: list[bool], wanted: list[Tensor]
) -> Objection | None:
    """It compares on the call's own inputs, and on others near them."""
    finish(wanted)
    try:
        finish(got := run(arguments))
    except (ValueError, RuntimeError) as error:  # torch has just run it without one
        return Objection(f"it raised {error!r}", is_wrong=True)
    if isinstance(got, str):
        return Objection(f"the engine refused it: {got}")
    noise = torch.Generator(wanted[0].device).manual_seed(0)
    if (objection := compare(got, reference, wanted, reference(arguments, noise))) is not None:
        return objection
    others = [
        x if fixed else perturbed(x, noise) for x, fixed in zip(arguments, is_weight, strict=False)
    ]
    others += arguments[len(others) :]
    return objection_on_others(run, reference, others, noise)


def objection_on_others(
    run: Run, reference: Reference, others: Any, noise: torch.Generator
) -> Objection | None:
    """They may be no inputs for this model, as when they lead to an index out of range.

    The engine goes first, since torch would end a GPU's process at such an index. It refuses bad
    values with ValueError, so a RuntimeError is a fault of its own. torch raises either.
    """
    try:
        finish(got := run(others))
    except ValueError:
        return None
    except RuntimeError as error:
        return Objection(f"it raised {error!r}", is_wrong=True)
    if isinstance(got, str):
        return None
    try:
        wanted, noisy = reference(others), reference(others, noise)
        finish(noisy)
    except (ValueError, IndexError, RuntimeError):
        return None
    return compare(got, reference, wanted, noisy)


def slowness(run: Run, reference: Reference, arguments: Any) -> Objection | None:
    if torch.are_deterministic_algorithms_enabled():
        return None
    best = [math.inf, math.inf]
    for turn in range(8):
        best[turn % 2] = min(best[turn % 2], seconds_for(reference if turn % 2 else run, arguments))
        if turn % 2 == 1 and best[0] < SLOWER * best[1]:
            return None
    return Objection("torch runs it faster")
