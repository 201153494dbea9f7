"""Runs a function under Dynamo, with settings of our own that hold only while it compiles."""

from collections import Counter
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from vicino._optimize.backend import Backend
from vicino._optimize.graphs import TRACING
from vicino._private import broadcasting_any_size, pooling_any_size

MOST_COMPILES = 8  # of one function, for one model

SETTINGS = {
    "skip_nnmodule_hook_guards": False,  # or a hook that is added later would never run
    "suppress_errors": True,  # what Dynamo fails on runs as it is
    # torch 2.11's flag for FX tracing is global, so a call on another thread would raise.
    "error_on_nested_fx_trace": False,
    # Dynamo counts for all models of a class together, so we count instead.
    **dict.fromkeys(["recompile_limit", "accumulated_recompile_limit"], 2**20),
}


class Compiler:
    """Stands between Dynamo's cache and its compiler."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.compiles: Counter[CodeType] = Counter()
        self.context = TRACING.optimize(backend)
        callback, compiler = self.context.callback, self

        class Intercepted(type(callback)):  # type: ignore[misc]
            def __call__(self, frame: Any, *others: Any) -> Any:
                return compiler.compile(super().__call__, frame, *others)

        callback.__class__ = Intercepted

    def wrap(self, function: Any) -> Callable[..., Any]:
        """Dynamo keeps what it knows on a function's code, so each model gets a copy of that."""
        name = f"{function.__name__}_{id(self):x}"
        wrapped: Callable[..., Any] = self.context(
            FunctionType(function.__code__.replace(co_name=name), function.__globals__, name)
        )
        return wrapped

    def compile(self, compile_frame: Callable[..., Any], frame: Any, *others: Any) -> Any:
        code = frame.f_code
        if self.compiles[code] >= MOST_COMPILES:
            place = f"{code.co_filename}:{code.co_firstlineno}"
            self.backend.misses[f"the function at {place} was compiled {MOST_COMPILES} times"] += 1
            return TRACING.not_compiled()
        # From the second compile on, every size is symbolic. Dynamo must not assume that two sizes
        # stay equal, or that a size stays above 1.
        varies = self.compiles[code] > 0
        sizes = {"backed_size_oblivious": varies} | ({"use_duck_shape": False} if varies else {})
        settings = SETTINGS | ({"assume_static_by_default": False} if varies else {})
        # A float is taken for a constant, unless something keeps changing.
        settings["specialize_float"] = self.compiles[code] < MOST_COMPILES // 2
        self.compiles[code] += 1
        with (
            TRACING.compile_lock,
            pooling_any_size(),
            broadcasting_any_size(),
            TRACING.guarding_empty_axes(),
            TRACING.config.patch(settings),
            TRACING.size_config.patch(sizes),
        ):
            return compile_frame(frame, *others)
