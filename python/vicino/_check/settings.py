"""torch's global settings. Each model runs under its own, so neither can hamper the other."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from vicino import _private

Settings = dict[str, Any]
Switch = tuple[Callable[[], Any], Callable[[Any], object]]


def attribute(owner: Any, name: str) -> Switch:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def precisions() -> dict[str, Switch]:
    """From torch 2.9 on, each kind of operator has its own. Wider ones come first."""
    get, put = _private.get_precision, _private.set_precision
    if get is None or put is None:
        return {}
    kinds = [(b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]
    return {
        ".".join(kind): (partial(get, *kind), partial(put, *kind))
        for kind in [("generic", "all"), *kinds]
    }


# In the order in which they are set, since the older switches also move the newer.
SWITCHES: dict[str, Switch] = {
    "precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "tf32": attribute(torch.backends.cudnn, "allow_tf32"),
    **precisions(),
    "benchmark": attribute(torch.backends.cudnn, "benchmark"),
    "threads": (torch.get_num_threads, torch.set_num_threads),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
}


def current() -> Settings:
    found = {"precision": "highest", "tf32": False}
    for name, (get, _) in SWITCHES.items():
        # torch refuses to read an older switch once a newer one contradicts it.
        with suppress(RuntimeError):
            found[name] = get()
    return found


def apply(settings: Settings) -> None:
    if settings != current():
        for name, (_, put) in SWITCHES.items():
            put(settings[name])
