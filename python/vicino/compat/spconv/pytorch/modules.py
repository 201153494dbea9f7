"""`spconv.pytorch.modules`, with the layers that only rearrange sparse tensors."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from vicino.compat.spconv.pytorch.core import SparseConvTensor

__all__ = [
    "Identity",
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "ToDense",
    "is_spconv_module",
]


class SparseModule(nn.Module):
    """In a `SparseSequential`, it gets the whole sparse tensor, and not just its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def on_features(layer: Any, x: Any) -> Any:
    return x.replace_feature(layer(x.features)) if isinstance(x, SparseConvTensor) else layer(x)


def is_skipped(layer: nn.Module, x: Any) -> bool:
    """Batch statistics of no rows would be NaN. A size that a trace cannot know counts as some."""
    if not layer.training or not isinstance(x, SparseConvTensor):
        return False
    rows = x.indices.shape[0]
    return isinstance(rows, int) and rows == 0


class SparseBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        return on_features(super().forward, input)


class SparseReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return on_features(super().forward, input)


class Identity(nn.Identity):
    """Not a `SparseModule`, as in spconv."""


class SparseIdentity(nn.Identity):
    """The same."""


def is_spconv_module(module: Any) -> bool:
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


class SparseSequential(SparseModule):
    def __init__(self, *layers: Any, **named: nn.Module) -> None:
        super().__init__()
        is_table = len(layers) == 1 and isinstance(layers[0], OrderedDict)
        for name, layer in [
            *(layers[0].items() if is_table else enumerate(layers)),
            *named.items(),
        ]:
            self.add(layer, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"there is a layer named {name!r} already")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        layer: Any
        for layer in self._modules.values():
            if is_spconv_module(layer):
                input = layer(input)
            elif not is_skipped(layer, input):
                input = on_features(layer, input)
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()
