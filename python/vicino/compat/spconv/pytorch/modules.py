"""`spconv.pytorch.modules`, with the layers that only rearrange sparse tensors."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vicino._rows import is_altered, is_plain, is_untouched
from vicino._sparse_block import Epilogue, activation_of, norm_block, takes_batch
from vicino._watch import is_traced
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

    def _with_epilogue(self, x: SparseConvTensor, epilogue: Epilogue) -> SparseConvTensor | None:
        """This layer and the epilogue as one operation, or None if it has no such form."""
        return None


def on_features(layer: Any, x: Any) -> Any:
    return x.replace_feature(layer(x.features)) if isinstance(x, SparseConvTensor) else layer(x)


def is_skipped(layer: nn.Module, x: Any) -> bool:
    """Batch statistics of no rows would be NaN. A trace may not know the rows, and skips none."""
    if not layer.training or not isinstance(x, SparseConvTensor) or is_traced(x.features):
        return False
    return x.indices.shape[0] == 0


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


def normalized(x: SparseConvTensor, epilogue: Epilogue) -> SparseConvTensor:
    features, sites = x.features, x.indices
    describes_them = sites.device == features.device and sites.dtype == torch.int32
    return x.replace_feature(
        norm_block(features, sites if describes_them else None, None, epilogue)
    )


def epilogue_of(layers: Sequence[Any], x: Any) -> tuple[Epilogue, int] | None:
    """If they start with a batch norm: what can stand in for them, and for how many."""
    if not layers or not isinstance(x, SparseConvTensor) or x.features.dim() != 2:
        return None
    norm = layers[0]
    if not (is_plain(norm, nn.BatchNorm1d) or is_plain(norm, SparseBatchNorm)) or is_altered(norm):
        return None
    # A trace is better off with the separate layers, unless it must keep padding out of statistics.
    if is_skipped(norm, x) or (is_traced(x.features) and not takes_batch(norm)):
        return None
    if len(layers) > 1 and is_untouched(layers[1], SparseReLU):
        return Epilogue(norm, "relu"), 2
    activation = activation_of(layers[1]) if len(layers) > 1 else None
    return (Epilogue(norm), 1) if activation is None else (Epilogue(norm, *activation), 2)


def fused_step(layers: Sequence[Any], x: Any) -> tuple[Any, int]:
    """Run the first layer, with those that it can be fused with. Also returns their number."""
    first = layers[0]
    if isinstance(first, SparseModule):
        found = epilogue_of(layers[1:], x)
        if found is not None and (out := first._with_epilogue(x, found[0])) is not None:
            return out, 1 + found[1]
    elif (found := epilogue_of(layers, x)) is not None:
        return normalized(x, found[0]), found[1]
    if is_spconv_module(first):
        return first(x), 1
    return x if is_skipped(first, x) else on_features(first, x), 1


class SparseSequential(SparseModule):
    """It fuses a batch norm with the activation after it, and with the convolution before it."""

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
        layers: list[Any] = list(self._modules.values())
        while layers:
            input, count = fused_step(layers[:3], input)
            layers = layers[count:]
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()
