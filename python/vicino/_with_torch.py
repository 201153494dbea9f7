"""Registers `torch.ops.vicino` once both packages are imported, in either order.

So a program that was exported in another process loads after a plain `import vicino`.
"""

import importlib
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register() -> None:
    # A torch that we cannot serve must still import. The first call on a tensor shows the error.
    with suppress(Exception):
        importlib.import_module("vicino._torch")


class AfterTorch:
    """An import finder that finds nothing itself, and has torch's loader call `register` last."""

    def find_spec(
        self, name: str, path: Any, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        found = (
            one.find_spec(name, path, target)
            for one in sys.meta_path
            if one is not self and hasattr(one, "find_spec")
        )
        spec: Any = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch":  # a loader may serve other modules too
                register()

        spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]


def register_with_torch() -> None:
    if "torch" in sys.modules:
        register()
    else:
        sys.meta_path.insert(0, AfterTorch())
