"""The layers of `pointnet2_ops`, with the same state dicts."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from vicino.compat import pointnet2_utils as utils

__all__ = ["PointnetFPModule", "PointnetSAModule", "PointnetSAModuleMSG", "build_shared_mlp"]


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    mlp = nn.Sequential()
    for inputs, outputs in pairwise(mlp_spec):
        norm = [nn.BatchNorm2d(outputs)] if bn else []
        mlp.extend([nn.Conv2d(inputs, outputs, 1, bias=not bn), *norm, nn.ReLU(inplace=True)])
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """With `use_xyz`, it adds 3 to the first entry of each of the caller's lists."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[float | None],
        nsamples: Sequence[int | None],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            if npoint is None:
                self.groupers.append(utils.GroupAll(use_xyz))
            elif radius is None or nsample is None:
                raise ValueError(f"npoint is {npoint}, so it needs a radius and nsample")
            else:
                self.groupers.append(utils.QueryAndGroup(radius, nsample, use_xyz))
            widths[0] += 3 * use_xyz
            self.mlps.append(build_shared_mlp(widths, bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        centres = None
        if self.npoint is not None:
            chosen = utils.furthest_point_sample(xyz, self.npoint)
            centres = utils.gather_operation(xyz.mT, chosen).mT.contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        if known is None:
            spread = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, idx = utils.three_nn(unknown, known)
            weights = (distances + 1e-8).reciprocal()
            spread = utils.three_interpolate(known_feats, idx, weights / weights.sum(2, True))
        joined = spread if unknow_feats is None else torch.cat([spread, unknow_feats], 1)
        result: Tensor = self.mlp(joined[..., None])[..., 0]
        return result
