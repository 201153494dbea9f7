"""The layers of Point Transformer V3. Their nesting is that of the published checkpoints."""

from collections import OrderedDict
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vicino._transformer.level import CELLS, Level
from vicino._watch import is_autocast
from vicino.compat.spconv.pytorch import SparseConvTensor, SubMConv3d


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class BlockOptions(NamedTuple):
    """What all of a model's blocks share, under the model's names."""

    mlp_ratio: float
    qkv_bias: bool
    qk_scale: float | None
    proj_drop: float
    layer_scale: float | None
    pre_norm: bool
    enable_flash: bool
    upcasts: bool


class LayerScale(nn.Module):
    def __init__(self, channels: int, start: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full((channels,), float(start)))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class PatchAttention(nn.Module):
    def __init__(self, channels: int, heads: int, curve: int, options: BlockOptions) -> None:
        super().__init__()
        if channels % heads != 0:
            raise ValueError(f"a stage has {channels} channels, which {heads} heads cannot share")
        self.heads, self.curve, self.options = heads, curve, options
        self.qkv = nn.Linear(channels, 3 * channels, options.qkv_bias)
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        options = self.options
        qkv = self.qkv(x).unflatten(1, (3, self.heads, -1))
        dtype = torch.float32 if options.upcasts else qkv.dtype
        if options.enable_flash and qkv.is_cuda and dtype == torch.float32:
            has_bfloat16 = torch.cuda.get_device_capability(qkv.device)[0] >= 8
            dtype = torch.bfloat16 if has_bfloat16 else torch.float16
        with torch.autocast(x.device.type, enabled=False) if is_autocast(x) else nullcontext():
            values = level.attend(qkv.to(dtype), self.curve, options.qk_scale)
        out = self.proj(values.flatten(1).to(qkv.dtype))
        return functional.dropout(out, options.proj_drop, self.training)


class Block(nn.Module):
    """A sparse convolution that encodes position, attention within patches, and an MLP."""

    def __init__(self, attn: PatchAttention, drop_path: float) -> None:
        super().__init__()
        channels, options = attn.proj.in_features, attn.options
        hidden = int(channels * options.mlp_ratio)
        self.drop_path, self.pre_norm = drop_path, options.pre_norm

        def scale() -> nn.Module:
            start = options.layer_scale
            return nn.Sequential(*([] if start is None else [LayerScale(channels, start)]))

        convolution = SubMConv3d(channels, channels, 3, indice_key="block")
        self.cpe = nn.ModuleList(
            [convolution, nn.Linear(channels, channels), nn.LayerNorm(channels)]
        )
        self.norm1, self.ls1 = nn.Sequential(nn.LayerNorm(channels)), scale()
        self.attn = attn
        self.norm2, self.ls2 = nn.Sequential(nn.LayerNorm(channels)), scale()
        mlp = named(
            fc1=nn.Linear(channels, hidden),
            act=nn.GELU(),
            drop1=nn.Dropout(options.proj_drop),
            fc2=nn.Linear(hidden, channels),
            drop2=nn.Dropout(options.proj_drop),
        )
        self.mlp = nn.Sequential(mlp)

    def add(self, x: Tensor, branch: Tensor) -> Tensor:
        """In training, each row drops the branch on its own."""
        if not self.training or self.drop_path == 0:
            return x + branch
        return x.addcmul(branch, functional.dropout(branch.new_ones(len(x), 1), self.drop_path))

    def forward(self, x: Tensor, level: Level, convolved: Tensor) -> Tensor:
        """`convolved` is the result of `cpe[0]`, which the caller runs with its kernel map."""
        _, linear, norm = self.cpe
        x = x + norm(linear(convolved))
        if self.pre_norm:
            x = self.add(x, self.ls1(self.attn(self.norm1(x), level)))
            return self.add(x, self.ls2(self.mlp(self.norm2(x))))
        x = self.norm1(self.add(x, self.ls1(self.attn(x, level))))
        out: Tensor = self.norm2(self.add(x, self.ls2(self.mlp(x))))
        return out


def empty_grid(level: Level) -> SparseConvTensor:
    """It gains the level's kernel maps. Submanifold layers read neither its shape nor its batch."""
    return SparseConvTensor(level.sites, level.sites, [CELLS] * 3, 1)


def through_blocks(
    stage: Any, level: Level, grid: SparseConvTensor, x: Tensor
) -> tuple[SparseConvTensor, Tensor]:
    """The first convolution reads the features of `grid`, which need not be `x`."""
    for name, block in stage.items():  # it may be wrapped, as for activation checkpointing
        if name not in {"down", "up"}:
            grid = block.cpe[0](grid)
            x = block(x, level, grid.features)
            grid = grid.replace_feature(x)
    return grid, x
