"""Compares a trace with the model itself, since Python may act otherwise while it is traced."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vicino._export.trace import Trace
from vicino._optimize.reference import Reference, is_narrow_on_cpu, widened
from vicino._optimize.verify import difference

LAYERS = {"conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "linear"}


class WideLayers(TorchFunctionMode):
    """Most CPUs multiply 16-bit floats far faster as float32."""

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_layer = getattr(func, "__name__", "") in LAYERS and args and isinstance(args[0], Tensor)
        if is_layer and not kwargs and is_narrow_on_cpu(args[0]):
            return func(*map(widened, args)).to(args[0].dtype)
        return func(*args, **(kwargs or {}))


def check_against_model(traced: Trace, reference: Reference, wanted: list[Tensor]) -> None:
    tensors = list(traced.inputs.values())
    with WideLayers():
        _, got = traced.model.call_model(tensors)
    texts: list[str | None] = [f"has {len(got)} tensors, not {len(wanted)}"]
    if len(got) == len(wanted):
        noisy = reference(tensors, torch.Generator(tensors[0].device).manual_seed(0))
        texts = list(map(difference, got, wanted, noisy, reference.hang_on_choices(ties=True)))
    if text := next(filter(None, texts), None):
        raise ValueError(
            f"the model's result {text}, which its trace gives. Its Python acts otherwise while it "
            "is traced, as when it tests a type, catches an exception or keeps a state"
        )
