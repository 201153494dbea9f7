"""Drop-in modules for pointnet2_ops, PyTorch3D's point operators and torch_cluster.

Each has its library's names, layouts, padding and quirks on CUDA. docs/migrating.md lists every
difference.
"""

import importlib
from types import ModuleType

__all__ = ["pointnet2_utils", "pytorch3d", "torch_cluster"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
