"""What `optimize` returns: the model itself, called through Dynamo."""

import contextlib
import copy
import weakref
from typing import Any

import torch
from torch.nn import Module

from vicino import _private
from vicino._optimize.backend import Backend
from vicino._optimize.dynamo import Compiler
from vicino._optimize.graphs import TRACING
from vicino._optimize.report import report


def call(model: Module, arguments: Any, keywords: Any) -> Any:
    return model(*arguments, **keywords)


def refuse_gradients(inputs: Any) -> None:
    for leaf in _private.flatten(inputs)[0]:
        if getattr(getattr(leaf, "features", leaf), "requires_grad", False) is True:
            raise ValueError(
                "an input needs a gradient, but an optimized model is for inference; "
                "detach it, or call the model itself"
            )


class Optimized(Module):
    """It has the model's own `__dict__`, and so its weights, attributes, hooks and mode."""

    __slots__ = "_vicino_backend", "_vicino_call", "_vicino_model"

    def __init__(self, model: Module) -> None:
        backend = Backend(owns_settings=True)
        run = call if TRACING.missing else Compiler(backend).wrap(call)
        members = vars(model), backend, run, model
        for name, member in zip(("__dict__", *Optimized.__slots__), members, strict=True):
            object.__setattr__(self, name, member)
        weakref.finalize(self, backend.release)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._vicino_model(*arguments, **keywords)
        if not torch.is_grad_enabled():
            return self._vicino_call(self._vicino_model, arguments, keywords)
        refuse_gradients((arguments, keywords))
        with torch.no_grad():
            return self._vicino_call(self._vicino_model, arguments, keywords)

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_vicino")):
            raise AttributeError(name)
        return getattr(self._vicino_model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._vicino_model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._vicino_model, name)

    # A model may have its own form of each of these.

    def train(self, mode: bool = True) -> "Optimized":
        self._vicino_model.train(mode)
        return self

    def _apply(self, *arguments: Any, **keywords: Any) -> "Optimized":
        self._vicino_model._apply(*arguments, **keywords)
        return self

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self._vicino_model.state_dict(*arguments, **keywords)

    def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self._vicino_model.load_state_dict(*arguments, **keywords)

    def __reduce_ex__(self, _protocol: Any) -> Any:
        """A copy or a pickle holds the model, and compiles at its first call."""
        return Optimized, (self._vicino_model,)

    def __repr__(self) -> str:
        start = f"{type(self._vicino_model).__name__}, optimized: "
        if TRACING.missing:
            return f"{start}it runs as it is, because this torch lacks {TRACING.missing[0]}"
        return start + report(self._vicino_backend.records, self._vicino_backend.misses)


def copied(examples: Any) -> Any:
    """An object that cannot be copied, such as a logger's lock, is passed as it is."""
    leaves, form = _private.flatten(examples)
    memo: dict[int, Any] = {}
    for number, leaf in enumerate(leaves):
        with contextlib.suppress(Exception):
            leaves[number] = copy.deepcopy(leaf, memo)
    return _private.unflatten(leaves, form)


def unwrapped(model: Any) -> Module:
    """The user's own module, if `optimize` or `torch.compile` has wrapped it."""
    if not isinstance(model, Module):
        raise TypeError(f"model is of type {type(model).__name__}; it must be a torch.nn.Module")
    return TRACING.uncompiled(getattr(model, "_vicino_model", model))


def optimized(model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Optimized:
    model = unwrapped(model)
    if not arguments and not keywords:
        raise TypeError("optimize needs example inputs, as the model takes them")
    refuse_gradients((arguments, keywords))
    fast = Optimized(model)
    arguments, keywords = copied((arguments, keywords))
    fast(*arguments, **keywords)
    return fast
