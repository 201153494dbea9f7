"""A small detector from points to boxes. As a program, it exports that to a file, for any GPUs."""

import sys

import torch
from torch import nn

import vicino
from optimized import trained, unit
from vicino.compat.spconv import pytorch as sp

GRID = 16, 16, 4


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.sparse = sp.SparseSequential(
            sp.SubMConv3d(4, 8, 3, bias=False),
            nn.BatchNorm1d(8),
            nn.ReLU(),
            sp.SparseConv3d(8, 4, 2, 2),
            nn.BatchNorm1d(4),
        )
        self.heads = nn.ModuleList(
            nn.Sequential(unit(), nn.Conv2d(8, n, 3, padding=1)) for n in (1, 3, 3, 1)
        )

    def forward(self, points):
        sites, voxels = vicino.voxelize(points[:, :3], 0.5, shape=GRID)
        means = vicino.voxel_pool(points, voxels, sites.shape[0])
        x = self.sparse(sp.SparseConvTensor(means, sites[:, [0, 3, 2, 1]], GRID[::-1], 1))
        heat, *parts = (head(x.dense().flatten(1, 2))[0].flatten(1) for head in self.heads)
        cells = torch.arange(64, device=points.device)
        scores, best = (heat[0] + cells / 100).topk(20)  # so that an empty frame has no ties
        centres, sizes, yaws = (part[:, best].T for part in parts)
        centres = centres + torch.stack([best % 8, best // 8, best * 0], 1)
        boxes = torch.cat([centres, sizes.exp() * 2, yaws], 1)
        kept = vicino.nms(boxes, scores, 0.2)
        return {"boxes": boxes[kept], "scores": scores[kept], "sparse": (x.features, x.indices)}


def detector():
    torch.manual_seed(0)
    return trained(Detector())


def frame(rows):
    return torch.rand(rows, 4, generator=torch.Generator().manual_seed(rows)) * torch.tensor(
        [8, 8, 2, 1]
    )


if __name__ == "__main__":
    vicino.export(detector(), sys.argv[1], frame(100), archs=sys.argv[2:])
