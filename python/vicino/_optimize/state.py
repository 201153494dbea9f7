"""Copies of modules, and whether anything in one has changed."""

import copy
from collections import deque
from collections.abc import Iterator
from enum import Enum
from itertools import chain
from logging import Logger
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from vicino._private import FORWARD_HOOKS, MODULE_HOLDERS, Tracing

CONTAINERS = dict, list, set, deque, tuple
HOLDERS = *MODULE_HOLDERS, *FORWARD_HOOKS
TRACING = Tracing()
version_of = TRACING.version_of
TORCHS_OWN = frozenset(vars(Module())) - set(HOLDERS)


def containers_in(module: Module) -> Iterator[Any]:
    """Each module's attributes, and the lists and dicts in them, and those of its plain objects."""
    seen: set[int] = set()
    waiting: list[Any] = [module]
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Module):
            yield vars(value)
            attributes = [item for name, item in vars(value).items() if name not in TORCHS_OWN]
            waiting += [vars(item) if is_plain_object(item) else item for item in attributes]
        elif isinstance(value, CONTAINERS):
            if not isinstance(value, tuple):
                yield value
            waiting += items_of(value)


def is_plain_object(value: Any) -> bool:
    is_other = isinstance(value, (*CONTAINERS, Tensor, ModuleType, Logger, Enum))
    return not is_other and not callable(value) and hasattr(value, "__dict__")


def items_of(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


class Snapshot:
    """What a module holds, by identity, and how often each of its tensors has been written."""

    def __init__(self, module: Module) -> None:
        self.containers = list(containers_in(module))
        self.contents = [copy.copy(container) for container in self.containers]
        self.views = [items_of(container) for container in self.containers]
        self.tensors = [item for item in chain(*self.views) if isinstance(item, Tensor)]
        self.stamp = self.current()

    def current(self) -> list[int]:
        return [*map(id, chain(*self.views)), *map(version_of, self.tensors)]

    def holds(self, but_for: Any = ()) -> bool:
        """Additions of the type `but_for` do not count."""
        if (now := self.current()) == self.stamp:
            return True
        before = chain(*map(items_of, self.contents))
        ids = [
            [id(i) for i in items if not isinstance(i, but_for)]
            for items in (before, chain(*self.views))
        ]
        versions = [stamp[len(stamp) - len(self.tensors) :] for stamp in (self.stamp, now)]
        if ids[0] != ids[1] or versions[0] != versions[1]:
            return False
        self.stamp = now
        return True

    def restore(self) -> None:
        """All but the values of tensors."""
        for container, content in zip(self.containers, self.contents, strict=True):
            if list(map(id, items_of(container))) == list(map(id, items_of(content))):
                continue
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(content)


def copy_of(module: Module, *, own_tensors: bool) -> Module:
    """Hooks stay the user's, unless they are methods of the module's own parts."""
    known: dict[int, Any] = {}
    parts = set(map(id, module.modules()))
    for part in module.modules():
        for hook in chain(*(getattr(part, name).values() for name in FORWARD_HOOKS)):
            if id(getattr(hook, "__self__", None)) not in parts:
                known[id(hook)] = hook
    for tensor in Snapshot(module).tensors:
        if not own_tensors:
            known[id(tensor)] = tensor
        elif not tensor.is_leaf:  # as weight_norm leaves, and deepcopy refuses
            known[id(tensor)] = tensor.detach().clone()
    with torch.inference_mode(False):
        duplicate = copy.deepcopy(module, known)
    # A GraphModule's copy loses them.
    for theirs, ours in zip(module.modules(), duplicate.modules(), strict=False):
        for name in (*FORWARD_HOOKS, *(f"{name}_with_kwargs" for name in FORWARD_HOOKS)):
            if not getattr(ours, name):
                getattr(ours, name).update(getattr(theirs, name))
    return duplicate
