"""Nested inputs and outputs, as a list of tensors and a hashable form that holds all the rest."""

import dataclasses
import enum
from typing import Any

import torch
from torch import Tensor

from vicino._optimize.state import TRACING
from vicino.compat.spconv.pytorch._window import Pairs
from vicino.compat.spconv.pytorch.core import SparseConvTensor

PLAIN = type(None), bool, int, str, bytes, enum.Enum, torch.dtype, torch.device


class NotCaptured(Exception):
    """Its message says why something stays in torch, and follows the word "because"."""


def summary_of(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"


def flatten(value: Any, tensors: list[Tensor]) -> Any:
    """Return the form. A tensor is added to `tensors` unless it is there already."""
    kind = type(value)
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise NotCaptured("it takes or returns a tensor that is not a plain, dense one")
        for number, known in enumerate(tensors):
            if known is value:
                return number
        tensors.append(value)
        return len(tensors) - 1
    if isinstance(value, PLAIN):
        return "plain", kind, value
    if kind is float:
        return "float", kind, value.hex()
    if kind is Pairs:
        # A map's tables are large and seldom wanted again. A layer that does want them relinks.
        value = value._replace(map=None)
    if kind in (tuple, list, torch.Size) and all(type(item) in (int, str) for item in value):
        return "sequence", kind, tuple(value)
    if kind in (tuple, list, torch.Size) or (isinstance(value, tuple) and hasattr(kind, "_make")):
        return "items", kind, tuple([flatten(item, tensors) for item in value])
    if kind in TRACING.containers:
        items, context = TRACING.containers[kind].flatten_fn(value)
        return "registered", kind, flatten((context, items), tensors)
    if kind is SparseConvTensor or (dataclasses.is_dataclass(kind) and hasattr(value, "__dict__")):
        return "object", kind, flatten(vars(value), tensors)
    raise NotCaptured(f"it takes or returns an object of type {kind.__name__}")


def unflatten(form: Any, tensors: list[Tensor]) -> Any:
    if type(form) is int:
        return tensors[form]
    way, kind, content = form
    if way == "plain":
        return content
    if way == "sequence":
        return kind(content)
    if way == "float":
        return float.fromhex(content)
    if way == "items":
        return getattr(kind, "_make", kind)([unflatten(item, tensors) for item in content])
    if way == "registered":
        context, items = unflatten(content, tensors)
        return TRACING.containers[kind].unflatten_fn(items, context)
    value = object.__new__(kind)
    vars(value).update(unflatten(content, tensors))
    return value
