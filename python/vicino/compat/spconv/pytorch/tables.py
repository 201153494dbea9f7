"""`spconv.pytorch.tables`: layers that take or give a list of sparse tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from vicino.compat.spconv.pytorch.core import SparseConvTensor
from vicino.compat.spconv.pytorch.functional import sparse_add
from vicino.compat.spconv.pytorch.modules import SparseModule

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "JoinTable"]


class ConcatTable(SparseModule):
    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [layer(input) for layer in self._modules.values() if layer is not None]


class JoinTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([x.features for x in input], 1))


class AddTable(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.stack([x.features for x in input]).sum(0))


class AddTableMisaligned(SparseModule):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)
