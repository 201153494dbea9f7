"""The networks that networks.py times, from their published structure, with random weights."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from vicino.compat.spconv import pytorch as sp
from vicino.nn import FeaturePropagation, SetAbstraction


class Classifier(nn.Module):
    """PointNet++ with one radius at each level."""

    def __init__(self) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList()
        self.stages.append(SetAbstraction(512, 0.2, 32, 0, [64, 64, 128]))
        self.stages.append(SetAbstraction(128, 0.4, 64, 128, [128, 128, 256]))
        self.whole = SetAbstraction(None, None, None, 256, [256, 512, 1024])
        hidden = (m for a, b in pairwise([1024, 512, 256]) for m in (nn.Linear(a, b), nn.ReLU()))
        self.head = nn.Sequential(*hidden, nn.Linear(256, 40))

    def forward(self, points: Tensor) -> Any:
        features = None
        for stage in self.stages:
            points, features = stage(points, features)
        return self.head(self.whole(points, features)[1].squeeze(1))


class VoteNet(nn.Module):
    """Its backbone: four levels down, and two up. A point's height is its feature."""

    def __init__(self, samples: int, reach: float) -> None:
        super().__init__()
        self.stages: Any = nn.ModuleList()
        channels = 1
        for level, (radius, cap) in enumerate([(0.2, 64), (0.4, 32), (0.8, 16), (1.2, 16)]):
            width = 128 if level else 64
            sizes = samples // 2**level, reach * radius, cap, channels, [width, width, 2 * width]
            self.stages.append(SetAbstraction(*sizes, normalize=True))
            channels = 2 * width
        self.ups = nn.ModuleList([FeaturePropagation(512, [256, 256]) for _ in range(2)])

    def forward(self, points: Tensor) -> Any:
        clouds, features = [points], [points[..., 2:]]
        for stage in self.stages:
            centres, pooled = stage(clouds[-1], features[-1])
            clouds.append(centres)
            features.append(pooled)
        out = features[4]
        for level, up in zip((3, 2), self.ups, strict=True):
            out = up(clouds[level + 1], clouds[level], out, features[level])
        return out


class Pillars(nn.Module):
    """PointPillars from the bird's-eye image on."""

    def __init__(self) -> None:
        super().__init__()
        self.downs, self.ups = nn.ModuleList(), nn.ModuleList()
        for level, (before, width) in enumerate(pairwise([64, 64, 128, 256])):
            convs = [nn.Conv2d(before, width, 3, 2, 1, bias=False)]
            convs += [
                nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(5 if level else 3)
            ]
            self.downs.append(self.normed(convs))
            self.ups.append(
                self.normed([nn.ConvTranspose2d(width, 128, 2**level, 2**level, bias=False)])
            )
        self.head = nn.Conv2d(3 * 128, 72, 1)

    @staticmethod
    def normed(convs: list[Any]) -> nn.Module:
        return nn.Sequential(
            *(m for c in convs for m in (c, nn.BatchNorm2d(c.out_channels), nn.ReLU()))
        )

    def forward(self, x: Tensor) -> Any:
        levels = [up(x := down(x)) for down, up in zip(self.downs, self.ups, strict=True)]
        return self.head(torch.cat(levels, 1))


def second(library: Any = sp) -> Any:
    """Its backbone, on any library with spconv's layers."""

    def unit(kind: Any, channels: int, filters: int, kernel: Any, key: str, **window: Any) -> Any:
        conv = kind(channels, filters, kernel, bias=False, indice_key=key, **window)
        return library.SparseSequential(conv, nn.BatchNorm1d(filters, 1e-3, momentum=1), nn.ReLU())

    same, strided = library.SubMConv3d, library.SparseConv3d
    layers = [unit(same, channels, 16, 3, "same") for channels in (4, 16)]
    for stage, (channels, filters) in enumerate([(16, 32), (32, 64), (64, 64)]):
        window = {"stride": 2, "padding": (int(stage < 2), 1, 1)}
        layers.append(unit(strided, channels, filters, 3, f"down {stage}", **window))
        layers += [unit(same, filters, filters, 3, f"same {stage}") for _ in range(2)]
    layers.append(unit(strided, 64, 128, (3, 1, 1), "out", stride=(2, 1, 1)))
    return library.SparseSequential(*layers)


def normed_sparse(kind: Any, channels: int, filters: int, kernel: int, **options: Any) -> list[Any]:
    conv = kind(channels, filters, kernel, bias=False, **options)
    return [conv, nn.BatchNorm1d(filters, 1e-3, momentum=1)]


class Residual(sp.SparseModule):
    def __init__(self, channels: int, filters: int, key: str) -> None:
        super().__init__()
        first, last = (
            normed_sparse(sp.SubMConv3d, inputs, filters, 3, indice_key=key)
            for inputs in (channels, filters)
        )
        self.body = sp.SparseSequential(*first, nn.ReLU(), *last)
        widening = normed_sparse(sp.SubMConv3d, channels, filters, 1) if channels != filters else []
        self.shortcut = sp.SparseSequential(*widening)

    def forward(self, x: Any) -> Any:
        return x.replace_feature((self.body(x).features + self.shortcut(x).features).relu())


class Level(sp.SparseModule):
    """One step down a sparse U-Net, all that is below it, and the step back up."""

    def __init__(self, channels: int, steps: list[tuple[int, int, int]]) -> None:
        super().__init__()
        (width, blocks, filters), *deeper = steps
        key, here, below = f"step {len(steps)}", f"same {len(steps)}", f"same {len(deeper)}"
        inner, returned = ([Level(width, deeper)], deeper[0][2]) if deeper else ([], width)
        self.detour = sp.SparseSequential(
            *normed_sparse(sp.SparseConv3d, channels, width, 2, stride=2, indice_key=key),
            nn.ReLU(),
            *(Residual(width, width, below) for _ in range(blocks)),
            *inner,
            *normed_sparse(sp.SparseInverseConv3d, returned, filters, 2, indice_key=key),
            nn.ReLU(),
        )
        self.join = sp.SparseSequential(
            Residual(filters + channels, filters, here), Residual(filters, filters, here)
        )

    def forward(self, x: Any) -> Any:
        up = self.detour(x)
        return self.join(up.replace_feature(torch.cat([up.features, x.features], 1)))


def sparse_unet() -> Any:
    """MinkUNet34C. Each step has its width, its blocks, and the width after the way back."""
    steps = [(32, 2, 96), (64, 3, 96), (128, 4, 128), (256, 6, 256)]
    stem = normed_sparse(sp.SubMConv3d, 6, 32, 5)
    return sp.SparseSequential(*stem, nn.ReLU(), Level(32, steps), nn.Linear(96, 20))


def from_torchvision(name: str) -> Any:
    import torchvision

    options = {"weights_backbone": None} if name.startswith("deeplab") else {}
    return torchvision.models.get_model(name, **options)


IMAGE: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "resnet50": (partial(from_torchvision, "resnet50"), (1, 3, 224, 224)),
    "resnet50-b64": (partial(from_torchvision, "resnet50"), (64, 3, 224, 224)),
    "resnet18-vga": (partial(from_torchvision, "resnet18"), (1, 3, 480, 640)),
    "mobilenet-b64": (partial(from_torchvision, "mobilenet_v2"), (64, 3, 224, 224)),
    "resnext-b16": (partial(from_torchvision, "resnext50_32x4d"), (16, 3, 224, 224)),
    "pillars": (Pillars, (1, 64, 496, 432)),
}
UNTUNED = "convnext_tiny efficientnet_b0 regnet_y_800mf swin_t vit_b_16 deeplabv3_resnet50"
IMAGE |= {name: (partial(from_torchvision, name), (8, 3, 224, 224)) for name in UNTUNED.split()}

# Each with the case that it takes from a folder, and the generated one that it takes otherwise.
POINT: dict[str, tuple[Callable[[], Any], str, str]] = {
    "classifier": (Classifier, "objects", "spheres"),
    "votenet": (partial(VoteNet, 2048, 1), "rooms", "terrain-20k"),
    "lidar": (partial(VoteNet, 4096, 4), "lidar", "street"),
}
