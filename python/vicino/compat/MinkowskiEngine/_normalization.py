"""Batch norm over all rows, and instance norm over each cloud's."""

from typing import Any

import torch
from torch import Tensor, nn

from vicino import _private
from vicino._points import group
from vicino._sparse_block import Epilogue, norm_block
from vicino._voxels import voxel_pool
from vicino.compat.MinkowskiEngine._layers import MinkowskiModuleBase
from vicino.compat.MinkowskiEngine._rows import Rows, check_kind

__all__ = [
    "MinkowskiBatchNorm",
    "MinkowskiInstanceNorm",
    "MinkowskiStableInstanceNorm",
    "MinkowskiSyncBatchNorm",
]


class MinkowskiBatchNorm(nn.Module):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn: nn.Module = nn.BatchNorm1d(
            num_features, eps, momentum, affine, track_running_stats
        )

    def forward(self, input: Rows) -> Rows:
        features = check_kind(input, Rows)._F
        # torch's norm refuses to train on one row, and a trace must know that it has more.
        if self.training and torch.compiler.is_dynamo_compiling():
            _private.assume_if_unknown(features.shape[0] > 1)
        return input._with(norm_block(features, None, None, Epilogue.of(self.bn)))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        options = num_features, eps, momentum, affine, track_running_stats
        super().__init__(*options)
        self.bn = nn.SyncBatchNorm(*options, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """torch's own norms stay as they are."""
        if isinstance(module, MinkowskiBatchNorm):
            converted = cls(1).train(module.training)
            convert: Any = nn.SyncBatchNorm.convert_sync_batchnorm
            converted.bn = convert(module.bn, process_group)
            return converted
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    eps = 1e-8

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.empty(1, num_features))
        self.bias = nn.Parameter(torch.empty(1, num_features))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Rows) -> Rows:
        clouds, cloud_of_row = check_kind(input, Rows)._sites.clouds()

        def means(values: Tensor) -> Any:
            return voxel_pool(values, cloud_of_row, clouds.shape[0])

        wide = input._F.to(torch.promote_types(input.dtype, torch.float32))
        centred = wide - group(means(wide), cloud_of_row)
        gains = (means(centred.square()) + self.eps).rsqrt() * self.weight
        return input._with((centred * group(gains, cloud_of_row) + self.bias).to(input.dtype))

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6
