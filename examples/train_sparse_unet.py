"""Train a small sparse U-Net to segment generated yards, and draw one that it has not seen.

It takes under a minute on a CPU.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

import vicino
from vicino.nn import SparseConv, SparseTensor

CLASSES = {"ground": "#4a5266", "crate": "#ffb347", "tree": "#6fd483", "fence": "#5aa9ff"}
CELL = 0.2


def scattered(count: int, *spans: float) -> Tensor:
    return (torch.rand(count, 3) - torch.tensor([0.5, 0.5, 0])) * torch.tensor(spans)


def thing(label: int) -> Tensor:
    """Points on one object that stands at the origin."""
    size = 0.8 + 0.8 * float(torch.rand(()))
    rays = nn.functional.normalize(torch.randn(700, 3), dim=1)
    up = torch.tensor([0, 0, 1.0])
    if label == 1:
        return (rays / rays.abs().amax(1, keepdim=True) + up) * 0.6 * size
    if label == 2:
        return torch.cat([rays * 0.7 * size + up * (0.8 + size), scattered(60, 0.15, 0.15, 1.2)])
    return scattered(500, 2.5 * size, 0.03, size)


def yard() -> tuple[Tensor, Tensor]:
    """Nine objects on uneven ground, with a label for each point."""
    parts, labels = [scattered(9000, 13, 13, 0)], [0]
    for place in range(9):
        labels.append(int(torch.randint(1, len(CLASSES), ())))
        points = thing(labels[-1])
        turned = torch.complex(points[:, 0], points[:, 1]) * torch.exp(2j * math.pi * torch.rand(1))
        centre = 4 * torch.tensor([place % 3 - 1, place // 3 - 1]) + torch.rand(2) - 0.5
        parts.append(torch.cat([torch.view_as_real(turned) + centre, points[:, 2:]], 1))
    points = torch.cat(parts)
    points[:, 2] += 0.3 * (0.5 * points[:, :2] + 6 * torch.rand(2)).sin().sum(1)
    counts = torch.tensor([len(part) for part in parts])
    return points + 0.02 * torch.randn_like(points), torch.tensor(labels).repeat_interleave(counts)


class UNet(nn.Module):
    """One level, which holds the next. Two kernel maps serve its four layers."""

    def __init__(self, channels: int, width: int, *deeper: int) -> None:
        super().__init__()
        layer = partial(SparseConv, norm=True, activation="relu")
        self.enter = layer(channels, width, 3, submanifold=True)
        self.inner = UNet(deeper[0], *deeper) if deeper else None
        if deeper:
            self.down = layer(width, deeper[0], 2, stride=2)
            self.up = layer(deeper[0], width, 2, inverse=True)
        self.leave = layer(width, width, 3, submanifold=True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        x = self.enter(x)
        if self.inner is not None:
            x = self.up(self.inner(self.down(x)), residual=x)
        out: SparseTensor = self.leave(x)
        return out


class Segmenter(nn.Module):
    """It sees only which voxels hold points, and where in each they lie."""

    def __init__(self) -> None:
        super().__init__()
        self.unet, self.head = UNet(4, 16, 32, 48), nn.Linear(16, len(CLASSES))

    def forward(self, points: Tensor) -> Tensor:
        sites, voxels = vicino.voxelize(points, CELL)
        within = nn.functional.pad((points / CELL) % 1 - 0.5, (0, 1), value=1)
        x = self.unet(SparseTensor(vicino.voxel_pool(within, voxels, len(sites)), sites))
        scores: Tensor = vicino.group(self.head(x.features), voxels)
        return scores


def draw(points: Tensor, labels: Tensor, path: Path) -> None:
    image = Image.new("RGB", (2000, 1200), "#0d101a")
    pen, colours = ImageDraw.Draw(image), list(CLASSES.values())
    view = torch.tensor([[87.0, -50, 0], [-25, -43, -87], [43, 75, -50]])  # right, down and away
    seen = points @ view.T + torch.tensor([1000, 660, 0])
    order = seen[:, 2].argsort(descending=True)
    for (x, y, _), label in zip(seen[order].tolist(), labels[order].tolist(), strict=True):
        pen.ellipse((x - 4, y - 4, x + 4, y + 4), colours[label])
    for row, (name, colour) in enumerate(CLASSES.items()):
        pen.text((50, 40 + 50 * row), name, colour, ImageFont.load_default(40))
    image.reduce(2).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("yard.png"))
    options = parser.parse_args()
    torch.manual_seed(0)
    held_out = [yard() for _ in range(10)]
    network = Segmenter().to(options.device)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=options.steps)

    for step in range(1, options.steps + 1):
        points, labels = (tensor.to(options.device) for tensor in yard())
        loss = nn.functional.cross_entropy(network(points), labels)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    with torch.no_grad():
        found = [
            network.eval()(points.to(options.device)).argmax(1).cpu() for points, _ in held_out
        ]
    right = torch.cat(found) == torch.cat([labels for _, labels in held_out])
    print(f"Held-out accuracy: {right.float().mean():.1%} of {len(right):,} points")
    draw(held_out[0][0], found[0], options.picture)
    print(f"Drew {options.picture}")


if __name__ == "__main__":
    main()
