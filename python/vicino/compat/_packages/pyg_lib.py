"""The top of `pyg_lib`. PyG drops the package unless its sampler has a signature."""

from types import SimpleNamespace
from typing import Any, NoReturn

__all__: list[str] = []


def neighbor_sample(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("pyg_lib.sampler.neighbor_sample needs the real pyg-lib")


UNLESS_REAL = {"__version__": "0.6.0", "sampler": SimpleNamespace(neighbor_sample=neighbor_sample)}
