"""A private copy of a model, in which each module that torch can trace whole has its programs."""

import copy
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import Module

from vicino._optimize.nesting import NotCaptured, flatten, unflatten
from vicino._optimize.programs import Differs, Programs, copy_like
from vicino._optimize.state import TRACING, Snapshot, copy_of
from vicino._pointnet import FeaturePropagation, SetAbstraction
from vicino._private import FORWARD_HOOKS, has_hook
from vicino.compat.spconv.pytorch._window import Windowed

WORTH_A_PROGRAM = nn.Conv2d, nn.ConvTranspose2d, Windowed, SetAbstraction, FeaturePropagation
MOST_CHANGES = 8

_thread = threading.local()  # `has_examples` while `optimize` runs the model


class Part:
    """Stands in for a module's `forward`. If that cannot be traced, its children get one."""

    def __init__(self, module: Module, is_inner: bool) -> None:
        self.module, self.forward = module, module.forward
        self.replaced = vars(module).get("forward")
        self.reason: str | None = None  # why its own code runs in torch
        # Code that runs in Python could change anything: round an inner part, it always does.
        self.is_inner = self.may_have_changed = is_inner
        self.changes = 0
        vars(module)["forward"] = self
        self.start()

    def start(self) -> None:
        self.snapshot = Snapshot(self.module)
        self.programs = Programs(self.original)
        self.programs.has_rows = any(isinstance(one, Windowed) for one in self.module.modules())

    def __deepcopy__(self, known: dict[int, Any]) -> Any:
        """A copy of the module has its own `forward` again."""
        return copy.deepcopy(self.forward, known)

    def original(self) -> tuple[Any, Callable[[], bool]]:
        if has_hook(nn.Identity(), FORWARD_HOOKS):
            raise NotCaptured("all modules have a hook")
        _, *inner = self.module.modules()
        if any(has_hook(one, FORWARD_HOOKS) for one in inner):
            raise NotCaptured("a module in it has a hook")
        if self.programs.are_all_refused():  # and so changes were not looked for
            self.snapshot = Snapshot(self.module)
        # Tracing leaves fakes wherever the code stores a tensor, so it gets a copy.
        duplicate = copy_of(self.module, own_tensors=False)
        for theirs, ours in zip(self.module.modules(), duplicate.modules(), strict=True):
            part = vars(theirs).get("forward")
            if isinstance(part, Part) and part.replaced is None:
                vars(ours).pop("forward", None)
        return duplicate.forward, Snapshot(duplicate).holds

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.forward(*arguments, **keywords)
        is_doubted = self.may_have_changed and self.changes <= MOST_CHANGES
        if is_doubted and not self.programs.are_all_refused():
            self.may_have_changed = self.is_inner
            if not self.snapshot.holds(but_for=Part):
                self.changes += 1
                self.start()

        def in_torch(reason: str | None) -> Any:
            if reason is not None and self.reason is None:
                self.reason = reason
                divide(self.module)
            try:
                return self.forward(*arguments, **keywords)
            finally:
                self.may_have_changed = True

        if self.changes > MOST_CHANGES:
            return in_torch("its attributes keep changing")
        at_once = getattr(_thread, "has_examples", False)
        return self.programs.call(in_torch, arguments, keywords, at_once)


def divide(module: Module) -> None:
    for child in module.children():
        if isinstance(vars(child).get("forward"), Part):
            continue
        if type(child).forward is Module.forward:
            divide(child)  # a ModuleList or the like
        elif any(isinstance(one, WORTH_A_PROGRAM) for one in child.modules()):
            Part(child, is_inner=True)


def check_no_gradient(arguments: Any, keywords: Any) -> None:
    tensors: list[Tensor] = []
    with suppress(NotCaptured):
        flatten((arguments, keywords), tensors)
    if any(tensor.requires_grad for tensor in tensors):
        raise ValueError(
            "an input needs a gradient, but an optimized model is for inference; "
            "detach the input, or call under torch.no_grad()"
        )


class Optimized(Module):
    """What `optimize` returns."""

    parts: list[Part]

    def __init__(self, model: Module, arguments: Any, keywords: Any) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise TypeError(
                f"model is of type {type(model).__name__}; it must be a torch.nn.Module"
            )
        if not arguments and not keywords:
            raise TypeError("optimize needs example inputs, as in optimize(model, x)")
        model = TRACING.uncompiled(model)  # from torch.compile
        if isinstance(model, Optimized):
            model = model.parts[0].module
        if (name := next((n for n, m in model.named_modules() if m.training), None)) is not None:
            raise ValueError(
                f"{f'model.{name}' if name else 'model'} is in training mode, "
                "but optimize is for inference; call model.eval() first"
            )
        self.training = False
        duplicate = copy_of(model, own_tensors=True)
        for tensor in duplicate.parameters():
            tensor.requires_grad_(False)
        self.parts = [Part(duplicate, is_inner=False)]  # in a list, where torch does not look
        self.rehearse(duplicate, arguments, keywords)

    def rehearse(self, duplicate: Module, arguments: Any, keywords: Any) -> None:
        """Make the examples' programs, and leave the examples and the copy as they were."""
        before = Snapshot(duplicate)
        buffers = [
            (tensor, TRACING.version_of(tensor), tensor.clone())
            for tensor in before.tensors
            if not isinstance(tensor, nn.Parameter)
        ]
        if torch.is_grad_enabled():
            check_no_gradient(arguments, keywords)
        arguments, keywords = copied((arguments, keywords))
        _thread.has_examples = True
        try:
            gpus = {tensor.device for tensor in before.tensors if tensor.is_cuda}
            with torch.random.fork_rng(gpus):
                self(*arguments, **keywords)
        except Differs as error:
            raise RuntimeError(f"the model cannot be optimized, because {error}") from None
        finally:
            _thread.has_examples = False
        parts = [(module, vars(module).get("forward")) for module in duplicate.modules()]
        before.restore()
        for module, part in parts:
            if isinstance(part, Part):
                vars(module)["forward"] = part
        for tensor, version, values in buffers:
            if TRACING.version_of(tensor) != version:
                tensor.copy_(values)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled():
            check_no_gradient(arguments, keywords)
        return self.parts[0].module(*arguments, **keywords)

    def train(self, mode: bool = True) -> "Optimized":
        if mode:
            raise RuntimeError("an optimized model cannot be trained; train the original")
        return self

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        for tensor in self.parts[0].snapshot.tensors:
            converted = fn(tensor.new_empty(0))
            if (converted.dtype, converted.device) != (tensor.dtype, tensor.device):
                raise RuntimeError(
                    "an optimized model cannot be moved or converted; do that before optimize"
                )
        return self

    def __getstate__(self) -> Any:
        raise TypeError("an optimized model cannot be saved or copied; do that with the original")

    def __repr__(self) -> str:
        lines = []
        for name, module in self.parts[0].module.named_modules():
            if not isinstance(part := vars(module).get("forward"), Part):
                continue
            lines.append(
                f"{name} ({type(module).__name__})"
                if name
                else f"Optimized {type(module).__name__}"
            )
            if part.reason is not None:
                lines.append(f"  its own code runs in torch, because {part.reason}")
            lines += [f"  {line}" for line in part.programs.report()]
        return "\n".join(lines)


class Unchanged(Module):
    """What `optimize` returns if this torch lacks something that rewriting needs."""

    def __init__(self, model: Module) -> None:
        super().__init__()
        self.model = copy.deepcopy(model).requires_grad_(False)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.model(*arguments, **keywords)

    def extra_repr(self) -> str:
        return f"it runs in torch, because this torch lacks {', '.join(TRACING.missing)}"


def copied(inputs: Any) -> Any:
    tensors: list[Tensor] = []
    try:
        form = flatten(inputs, tensors)
    except NotCaptured:
        return inputs
    return unflatten(form, [copy_like(tensor.detach()) for tensor in tensors])


def optimized(model: Module, arguments: Any, keywords: Any) -> Module:
    return Unchanged(model) if TRACING.missing else Optimized(model, arguments, keywords)
