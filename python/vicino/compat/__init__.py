"""Replacements for other libraries' point operators, with their names, layouts and quirks.

After `install()`, those libraries' own imports get them. Five can also be imported from here.
docs/migrating.md lists every difference.
"""

import importlib
from types import ModuleType

from vicino.compat._finder import install

_MODULES = ["MinkowskiEngine", "pointnet2_utils", "pytorch3d", "spconv", "torch_cluster"]
__all__ = ["MinkowskiEngine", "install", "pointnet2_utils", "pytorch3d", "spconv", "torch_cluster"]


def __getattr__(name: str) -> ModuleType:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
