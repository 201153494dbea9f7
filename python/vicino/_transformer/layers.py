"""The layers of Point Transformer V3. Their nesting is that of the published checkpoints."""

from collections import OrderedDict
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vicino import _core
from vicino._rows import is_altered
from vicino._sparse_block import TYPES
from vicino._transformer.fused import DEVICES, LINEARS, FusedBlock
from vicino._transformer.level import CELLS, Level
from vicino._watch import is_autocast, is_traced, layers_for
from vicino.compat.spconv.pytorch import SparseConvTensor, SubMConv3d


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def added(x: Tensor, branch: Tensor, scales: Tensor | None) -> Tensor:
    return x + branch if scales is None else x.addcmul(branch, scales)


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

    def type_for(self, x: Tensor) -> torch.dtype:
        """That of the attention itself, if q, k and v come in the type of x."""
        dtype = torch.float32 if self.options.upcasts else x.dtype
        if self.options.enable_flash and x.is_cuda and dtype == torch.float32:
            has_bfloat16 = torch.cuda.get_device_capability(x.device)[0] >= 8
            return torch.bfloat16 if has_bfloat16 else torch.float16
        return dtype

    def attend(self, qkv: Tensor, level: Level) -> Tensor:
        options = self.options
        heads = cast(qkv, self.type_for(qkv)).unflatten(1, (3, self.heads, -1))
        keeps_type = options.upcasts and is_autocast(qkv)
        with torch.autocast(qkv.device.type, enabled=False) if keeps_type else nullcontext():
            arguments = level.for_attention(self.curve, options.qk_scale)
            values, _ = layers_for(heads, arguments["order"]).attention(heads, **arguments)
        out: Tensor = cast(values.flatten(1), qkv.dtype)
        return out

    def forward(self, x: Tensor, level: Level) -> Tensor:
        out = self.proj(self.attend(self.qkv(x), level))
        return functional.dropout(out, self.options.proj_drop, self.training)


# The types of a block's submodules in breadth-first order, if it has no layer scales.
PLAIN_BLOCK = [
    *(nn.ModuleList, nn.Sequential, nn.Sequential, PatchAttention, *[nn.Sequential] * 3),
    *(SubMConv3d, nn.Linear, nn.LayerNorm, nn.LayerNorm, nn.Linear, nn.Linear, nn.LayerNorm),
    *(nn.Sequential, nn.Linear, nn.GELU, nn.Dropout, nn.Linear, nn.Dropout),
]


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

    def scales(self, x: Tensor) -> Tensor | None:
        """Drop path: each row's factors for the attention and the MLP branch, as (2, N, 1)."""
        if not self.training or self.drop_path == 0:
            return None
        return functional.dropout(x.new_ones(2, len(x), 1), self.drop_path)

    def fused(self, x: Tensor, level: Level, convolved: Tensor) -> Tensor | None:
        """None if anything would see or change a layer that this does not call."""
        layers: list[Any] = list(self._modules.values())
        for layer in layers:  # the list grows as it is walked
            layers += layer._modules.values()
        if list(map(type, layers)) != PLAIN_BLOCK or any(map(is_altered, layers)):
            return None
        attn = layers[3]
        linear, norm, norm1, qkv, proj, norm2, _, fc1, act, drop1, fc2, drop2 = layers[8:]
        linears, norms = (linear, qkv, proj, fc1, fc2), (norm, norm1, norm2)
        gains = [one.weight for one in norms]
        parameters = [one.weight for one in linears] + [one.bias for one in linears]
        parameters += gains + [one.bias for one in norms]
        drops = attn.training and attn.options.proj_drop
        drops = drops or any(drop.training and drop.p for drop in (drop1, drop2))
        if drops or act.approximate != "none" or is_traced(x, convolved, *parameters):
            return None
        # A GPU's autocast keeps norms, and so x, in float32.
        autocast = is_autocast(x)
        wide = torch.float32 if autocast and x.is_cuda else convolved.dtype
        if any(gain is None or gain.dtype != wide for gain in gains) or wide.itemsize > 4:
            return None
        if autocast and convolved.dtype != torch.get_autocast_dtype(x.device.type):
            return None
        stored = {one.dtype for one in parameters[: 2 * LINEARS] if one is not None}
        if len(stored) > 1 or not stored <= (set(TYPES) if autocast else {convolved.dtype}):
            return None
        rows, channels = x.shape
        if not _core.serves_block(rows, channels, len(parameters[3])) or convolved.data_ptr() % 16:
            return None
        x = cast(x, wide)
        options = level.for_attention(attn.curve, attn.options.qk_scale)
        options |= {"heads": attn.heads, "attention_type": attn.type_for(convolved)}
        options["epsilons"] = [one.eps for one in norms]
        options["scales"] = cast(self.scales(x), torch.float32)
        out: Tensor = FusedBlock.apply(x, convolved, options, *parameters)
        return out

    def forward(self, x: Tensor, level: Level, convolved: Tensor) -> Tensor:
        """`convolved` is the result of `cpe[0]`, which the caller runs with its kernel map."""
        may_fuse = self.pre_norm and not is_traced(x) and x.device.type in DEVICES
        if may_fuse and (out := self.fused(x, level, convolved)) is not None:
            return out
        _, linear, norm = self.cpe
        x = x + norm(linear(convolved))
        scales = self.scales(x)
        first, second = (None, None) if scales is None else scales.unbind()
        if self.pre_norm:
            x = added(x, self.ls1(self.attn(self.norm1(x), level)), first)
            return added(x, self.ls2(self.mlp(self.norm2(x))), second)
        x = self.norm1(added(x, self.ls1(self.attn(x, level)), first))
        normed: Tensor = self.norm2(added(x, self.ls2(self.mlp(x)), second))
        return normed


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
