"""The U-Net of Point Transformer V3."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from vicino._attention import CURVES
from vicino._points import group
from vicino._private import traces_for_vicino
from vicino._transformer.layers import (
    Block,
    BlockOptions,
    PatchAttention,
    empty_grid,
    named,
    through_blocks,
)
from vicino._transformer.level import Level, along
from vicino._voxels import voxel_pool
from vicino._watch import may_wait, operators
from vicino.compat.spconv.pytorch import SubMConv3d

# Pointcept's arguments that must be off, and those that only matter when one of these is on.
SWITCHES = {"attn_drop", "enable_rpe", "pdnorm_bn", "pdnorm_ln"}
IDLE = {"pdnorm_decouple", "pdnorm_adaptive", "pdnorm_affine", "pdnorm_conditions"}
AVERAGED = "coord", "origin_coord", "color"  # in the coarser levels that a caller gets to see


class Point(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def lowest(points: Tensor) -> Any:
    """`amin` refuses a frame without rows, and so the engine cannot give it padded ones."""
    if may_wait(points) and len(points) > 0:
        return points.amin(0)
    return voxel_pool(points, torch.zeros_like(points[:, 0], dtype=torch.int32), 1, reduce="min")


def as_floats(values: Tensor) -> Tensor:
    return values if values.is_floating_point() else values.float()


def completed(data: Mapping[str, Any]) -> dict[str, Any]:
    """With "offset" and "grid_coord", if it lacks them."""
    point = dict(data)
    for needed in ("feat",), ("offset", "batch"), ("grid_coord", "grid_size"):
        if not any(name in point for name in needed):
            raise ValueError(f"the input has no {' or '.join(map(repr, needed))}")
    if "offset" not in point:
        if (point["batch"].diff() < 0).any():
            raise ValueError("batch is not sorted; the rows must come cloud by cloud")
        point["offset"] = torch.bincount(point["batch"]).cumsum(0)
    if "grid_coord" not in point:
        corner = lowest(point["coord"])
        if may_wait(corner) and not all(map(math.isfinite, corner.flatten().tolist())):
            raise ValueError("coord has a NaN or infinite coordinate; drop such points first")
        moved = point["coord"] - corner
        point["grid_coord"] = moved.div(point["grid_size"], rounding_mode="trunc").int()
    return point


def first_level(point: Mapping[str, Any], curves: Sequence[str]) -> Level:
    cells, rows = point["grid_coord"], point["feat"].shape[0]
    if cells.shape[0] != rows:
        raise ValueError(f"feat has {rows} rows, and grid_coord {cells.shape[0]}; they must agree")
    offsets = pad(torch.as_tensor(point["offset"], device=cells.device), (1, 0))
    if may_wait(offsets) and ((ends := offsets.tolist()) != sorted(ends) or ends[-1] != rows):
        raise ValueError(f"offset is {ends[1:]!r:.200}; it must rise to {rows}, the number of rows")
    cells = cells if cells.dtype == torch.int64 else cells.int()
    return along(curves, operators(cells).cloud_sites(cells, offsets), offsets)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_another_backend() -> bool:
    """Dynamo is tracing for one that would end its graph at each level's unknown size."""
    return not traces_for_vicino()


def drop_rates(largest: float, depths: Sequence[int]) -> list[list[float]]:
    """For each stage's blocks. They rise evenly from 0."""
    rates = torch.linspace(0, largest, sum(depths), device="cpu").tolist()
    return [rates[end - depth : end] for depth, end in zip(depths, accumulate(depths), strict=True)]


def check_stages(count: int, **lists: Sequence[int]) -> None:
    for name, values in lists.items():
        if len(values) != count:
            raise ValueError(
                f"{name} has {len(values)} entries; with these enc_depths it needs {count}"
            )


class PointTransformerV3(nn.Module):
    """Point Transformer V3, with the arguments, state dict and input of Pointcept's PT-v3m1.

    With `sonata=True` it is PT-v3m2. docs/attention.md lists what differs.
    """

    def __init__(
        self,
        in_channels: int = 6,
        order: str | Sequence[str] = ("z", "z-trans"),
        stride: Sequence[int] = (2, 2, 2, 2),
        enc_depths: Sequence[int] = (2, 2, 2, 6, 2),
        enc_channels: Sequence[int] = (32, 64, 128, 256, 512),
        enc_num_head: Sequence[int] = (2, 4, 8, 16, 32),
        enc_patch_size: Sequence[int] = (48, 48, 48, 48, 48),
        dec_depths: Sequence[int] = (2, 2, 2, 2),
        dec_channels: Sequence[int] = (64, 64, 128, 256),
        dec_num_head: Sequence[int] = (4, 4, 8, 16),
        dec_patch_size: Sequence[int] = (48, 48, 48, 48),
        *,
        mlp_ratio: float = 4,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        proj_drop: float = 0.0,
        drop_path: float = 0.3,
        layer_scale: float | None = None,
        pre_norm: bool = True,
        shuffle_orders: bool = True,
        enable_flash: bool = True,
        upcast_attention: bool = False,
        upcast_softmax: bool = False,
        enc_mode: bool = False,
        sonata: bool = False,
        mask_token: bool = False,
        traceable: bool = False,
        freeze_encoder: bool = False,
        **lacking: Any,
    ) -> None:
        super().__init__()
        for name, value in lacking.items():
            if name not in SWITCHES | IDLE:
                raise TypeError(f"PointTransformerV3 has no argument {name}")
            if name in SWITCHES and value:
                raise NotImplementedError(
                    f"{name} is {value!r}; Vicino's model has only 0 or False"
                )
        self.order = [order] if isinstance(order, str) else list(order)
        if not self.order or not set(self.order) <= set(CURVES):
            raise ValueError(f"order is {order!r}; it must name some of {', '.join(CURVES)}")
        if any(step < 1 or (not sonata and step & (step - 1)) for step in stride):
            raise ValueError(f"stride is {stride}; it needs powers of two, or in Sonata, 1 or more")
        stages = len(enc_depths)
        check_stages(
            stages,
            enc_channels=enc_channels,
            enc_num_head=enc_num_head,
            enc_patch_size=enc_patch_size,
        )
        check_stages(stages - 1, stride=stride)
        self.stride, self.shuffle_orders = list(stride), shuffle_orders
        self.enc_mode, self.sonata, self.traceable = enc_mode, sonata, traceable
        self.patch_sizes, self.enable_flash = list(enc_patch_size), enable_flash
        upcasts = upcast_attention or upcast_softmax
        options = BlockOptions(
            mlp_ratio,
            qkv_bias,
            qk_scale or None,
            proj_drop,
            layer_scale,
            pre_norm,
            enable_flash,
            upcasts,
        )

        def stage(
            channels: int, heads: int, rates: list[float], **first: nn.Module
        ) -> nn.ModuleDict:
            blocks = {
                f"block{i}": Block(
                    PatchAttention(channels, heads, i % len(self.order), options), rate
                )
                for i, rate in enumerate(rates)
            }
            return nn.ModuleDict(first | blocks)

        self.embedding = self.new_embedding(in_channels, enc_channels[0], mask_token)
        self.enc, self.dec = nn.ModuleDict(), nn.ModuleDict()
        for s, rates in enumerate(drop_rates(drop_path, enc_depths)):
            down = {"down": self.new_down(enc_channels[s - 1], enc_channels[s])} if s > 0 else {}
            self.enc[f"enc{s}"] = stage(enc_channels[s], enc_num_head[s], rates, **down)
        if not enc_mode:
            check_stages(
                stages - 1,
                dec_depths=dec_depths,
                dec_channels=dec_channels,
                dec_num_head=dec_num_head,
                dec_patch_size=dec_patch_size,
            )
            # Pointcept's decoder takes over the patches of the encoder, where that has any.
            for s in range(stages - 1):
                self.patch_sizes[s] = (enc_patch_size if enc_depths[s] else dec_patch_size)[s]
            widths = [*dec_channels, enc_channels[-1]]
            for s, rates in reversed(list(enumerate(drop_rates(drop_path, dec_depths)))):
                up = self.new_up(widths[s + 1], enc_channels[s], widths[s])
                self.dec[f"dec{s}"] = stage(widths[s], dec_num_head[s], rates[::-1], up=up)
        if sonata:
            self.apply(start_small)
        for part in (self.embedding, self.enc) if freeze_encoder else ():
            part.requires_grad_(False)

    def new_norm(self, channels: int) -> nn.Module:
        return nn.LayerNorm(channels) if self.sonata else nn.BatchNorm1d(channels, 1e-3, 0.01)

    def new_embedding(self, inputs: int, channels: int, mask_token: bool) -> Any:
        first: dict[str, nn.Module] = (
            {"linear": nn.Linear(inputs, channels)}
            if self.sonata
            else {"conv": SubMConv3d(inputs, channels, 5, bias=False)}
        )
        embedding = named(stem=named(**first, norm=self.new_norm(channels)))
        embedding.register_parameter(
            "mask_token", nn.Parameter(torch.zeros(1, channels)) if mask_token else None
        )
        return embedding

    def new_down(self, inputs: int, channels: int) -> nn.Module:
        return named(proj=nn.Linear(inputs, channels), norm=nn.Sequential(self.new_norm(channels)))

    def new_up(self, coarse: int, skipped: int, channels: int) -> nn.Module:
        proj, proj_skip = (
            nn.Sequential(nn.Linear(inputs, channels), self.new_norm(channels), nn.GELU())
            for inputs in (coarse, skipped)
        )
        return named(proj=proj, proj_skip=proj_skip)

    def arrange(self, point: Mapping[str, Any]) -> list[Level]:
        level, levels = first_level(point, self.order), []
        for stride, size in zip([None, *self.stride], self.patch_sizes, strict=True):
            if stride is not None:
                level = (
                    level.pooled_on_a_grid(stride, self.order)
                    if self.sonata
                    else level.pooled_along_curves(stride)
                )
            if self.training and self.shuffle_orders:
                level = level.shuffled()
            levels.append(level.in_patches(size, shrinks=not self.enable_flash))
        return levels

    arrange_untraced = torch.compiler.disable(arrange)  # type: ignore[no-untyped-call]

    def embed(self, point: dict[str, Any], level: Level) -> Tensor:
        first, norm = self.embedding.stem
        x = point["feat"]
        x = gelu(
            norm(first(x) if self.sonata else first(empty_grid(level).replace_feature(x)).features)
        )
        if self.embedding.mask_token is None or "mask" not in point:
            return x
        return torch.where(point["mask"][:, None], self.embedding.mask_token.to(x.dtype), x)

    def network(self, point: dict[str, Any], levels: list[Level]) -> list[Tensor]:
        """Each level's last features."""
        x, features, grids = self.embed(point, levels[0]), [], []
        stage: Any
        for level, stage in zip(levels, self.enc.children(), strict=True):
            if level.parents is not None:
                x = voxel_pool(
                    stage.down.proj(x), level.parents, level.sites.shape[0], reduce="max"
                )
                x = gelu(stage.down.norm(x))
            grid, x = through_blocks(stage, level, empty_grid(level).replace_feature(x), x)
            features.append(x)
            grids.append(grid)
        for s, stage in zip(range(len(levels) - 2, -1, -1), self.dec.children(), strict=False):
            skipped = stage.up.proj_skip(features[s])
            x = skipped + group(stage.up.proj(x), levels[s + 1].parents)
            # In PT-v3m1 the first convolution sees only the skipped features, as in Pointcept.
            grid = grids[s].replace_feature(x if self.sonata else skipped)
            features[s] = x = through_blocks(stage, levels[s], grid, x)[1]
        return features if self.enc_mode or self.traceable else features[:1]

    def result(
        self, kind: Any, point: dict[str, Any], levels: list[Level], features: list[Tensor]
    ) -> Any:
        points = [kind({"batch": levels[0].sites[:, 0].long(), **point, "feat": features[0]})]
        for level, x in zip(levels[1:], features[1:], strict=False):
            finer, batch = points[-1], level.sites[:, 0].long()
            pooled = {
                name: voxel_pool(as_floats(finer[name]), level.parents, x.shape[0])
                for name in AVERAGED
                if name in finer
            }
            offset = level.offsets[1:].long()
            coarse = kind(pooled, feat=x, batch=batch, offset=offset, grid_coord=level.sites[:, 1:])
            coarse["pooling_inverse"] = cast(Tensor, level.parents).long()
            if self.enc_mode:
                coarse["pooling_parent"] = finer
            else:
                finer["unpooling_parent"] = coarse
            points.append(coarse)
        return points[-1 if self.enc_mode else 0]

    def forward(self, data: Mapping[str, Any]) -> Any:
        """Take "feat", "offset" or "batch", and "grid_coord" or else "coord" and "grid_size".

        Returns:
            The same entries, with the new `feat`. It is a dict whose keys also read as attributes,
            or if `data` is such a dict already, as Pointcept's `Point` is, one of its type.
        """
        point = completed(data)
        is_untraced = torch.compiler.is_dynamo_compiling() and is_another_backend()
        levels = self.arrange_untraced(point) if is_untraced else self.arrange(point)
        kind = type(data) if hasattr(data, "feat") else Point
        return self.result(kind, point, levels, self.network(point, levels))


def start_small(layer: nn.Module) -> None:
    """Sonata's first weights."""
    if isinstance(layer, (nn.Linear, SubMConv3d)):
        nn.init.trunc_normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
