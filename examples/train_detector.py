"""Trains a small CenterPoint-style car detector on generated streets, and exports it.

The method is that of "Center-based 3D Object Detection and Tracking" (Yin et al., 2021): a sparse
backbone, a bird's-eye image, a heat map of centres, and a box for each peak.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn import functional

import vicino
from vicino.compat.spconv import pytorch as sp

REACH = 25.6  # metres, on each side of the sensor
LOW, VOXEL, GRID = (-REACH, -REACH, -0.2), (0.2, 0.2, 0.4), (256, 256, 8)  # x, y, z
SIDE, CELL = 64, 0.8  # of the heat map: its cells, and their size in metres
SENSOR = torch.tensor([0, 0, 2.0])


def street(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """What a spinning LiDAR sees of cars, walls and poles: (N, 4) points, and the cars' boxes."""
    places = rng.permutation(
        [(x, y) for x in range(-21, 22, 7) for y in range(-21, 22, 7) if x or y]
    )
    kinds = np.repeat([[4.3, 1.8, 1.5], [5, 0.4, 3], [0.3, 0.3, 3]], [10, 4, 8], 0)
    sizes = kinds * rng.uniform(0.85, 1.15, kinds.shape)
    centres = places[: len(sizes)] + rng.uniform(-1.2, 1.2, (len(sizes), 2))
    yaws = rng.uniform(-np.pi / 2, np.pi / 2, len(sizes))
    boxes = torch.tensor(np.c_[centres, sizes[:, 2] / 2, sizes, yaws], dtype=torch.float32)

    pitch, turn = torch.meshgrid(
        torch.linspace(-0.35, 0.03, 32), torch.arange(600) / 600 * 2 * np.pi, indexing="ij"
    )
    rays = torch.stack([pitch.cos() * turn.cos(), pitch.cos() * turn.sin(), pitch.sin()], 2).view(
        -1, 3
    )
    distances = torch.where(rays[:, 2] < 0, -SENSOR[2] / rays[:, 2], torch.inf)  # to the ground
    for box in boxes:
        cos, sin = box[6].cos(), box[6].sin()
        to_box = torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        start, along = (SENSOR - box[:3]) @ to_box, rays @ to_box
        faces = torch.stack([-box[3:6] / 2 - start, box[3:6] / 2 - start])[:, None] / along
        enter, leave = faces.amin(0).amax(1), faces.amax(0).amin(1)
        distances = torch.where((enter > 0) & (enter < leave), distances.minimum(enter), distances)
    xyz = (SENSOR + rays * distances[:, None])[distances < 40]
    points = torch.cat([xyz + 0.02 * torch.randn_like(xyz), torch.rand(len(xyz), 1)], 1)
    return points, boxes[:10][
        vicino.points_in_boxes(xyz * 1.002, boxes[:10]).add(1).bincount(minlength=11)[1:] >= 5
    ]


def sparse_unit(kind: Any, channels: int, filters: int, **window: int) -> nn.Module:
    conv = kind(channels, filters, 3, bias=False, **window)
    return sp.SparseSequential(conv, nn.BatchNorm1d(filters), nn.ReLU())


def dense_unit(channels: int, filters: int) -> nn.Module:
    conv = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.ReLU())


class Detector(nn.Module):
    """From (N, 4) points to boxes and their scores."""

    def __init__(self) -> None:
        super().__init__()
        self.sparse = sp.SparseSequential(
            sparse_unit(sp.SubMConv3d, 3, 16),
            sparse_unit(sp.SparseConv3d, 16, 16, stride=2, padding=1),
            sparse_unit(sp.SparseConv3d, 16, 32, stride=2, padding=1),
        )
        # For each cell: heat, the centre's offset and height, the log of the size, and the heading.
        self.head = nn.Conv2d(32, 9, 1)
        self.dense = nn.Sequential(
            dense_unit(64, 32), *(dense_unit(32, 32) for _ in range(3)), self.head
        )
        nn.init.constant_(self.head.bias[:1], -4)  # type: ignore[index]

    def maps(self, points: Tensor) -> Tensor:
        """(9, SIDE * SIDE)."""
        sites, voxel_of_point = vicino.voxelize(points[:, :3], VOXEL, origin=LOW, shape=GRID)
        means = vicino.voxel_pool(points, voxel_of_point, sites.shape[0])
        within = (means[:, :2] - LOW[0]) / VOXEL[0] - sites[:, 1:3]
        x = sp.SparseConvTensor(
            torch.cat([within, means[:, 2:3]], 1), sites[:, [0, 3, 2, 1]], GRID[::-1], 1
        )
        maps: Tensor = self.dense(self.sparse(x).dense().flatten(1, 2))
        return maps[0].flatten(1)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.maps(points)
        scores, cells = maps[0].sigmoid().topk(100)
        at = maps[1:, cells].T
        xy = (torch.stack([cells % SIDE, cells // SIDE], 1) + at[:, :2]) * CELL - REACH
        yaw = torch.atan2(at[:, 6:7], at[:, 7:8]) / 2
        boxes = torch.cat([xy, at[:, 2:3], at[:, 3:6].exp(), yaw], 1)
        kept = vicino.nms(boxes, scores, 0.05, min_score=0.3)
        return boxes[kept], scores[kept]


def loss_of(maps: Tensor, cars: Tensor) -> Tensor:
    """A focal loss on the heat, and an L1 loss on the boxes of the cells near each centre."""
    cells = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).flip(1)
    centres = (cars[:, :2] + REACH) / CELL
    squares, nearest = (cells[:, None] - centres.floor()).square().sum(2).min(1)
    heat, logits = (-squares / 2).exp(), maps[0]
    missed = (1 - logits.sigmoid()) ** 2 * functional.logsigmoid(logits)
    false = (1 - heat) ** 4 * logits.sigmoid() ** 2 * functional.logsigmoid(-logits)
    near, car = squares <= 2, cars[nearest]
    # A car looks the same from both ends, so its heading is learnt modulo half a turn.
    heading = torch.stack([(2 * car[:, 6]).sin(), (2 * car[:, 6]).cos()], 1)
    wanted = torch.cat([centres[nearest] - cells, car[:, 2:3], car[:, 3:6].log(), heading], 1)
    errors = (maps[1:].T - wanted)[near].abs().sum(1)
    return errors.mean() - torch.where(squares == 0, missed, false).sum() / len(cars)


def draw(points: Tensor, boxes: Tensor, zoom: int = 14) -> Image.Image:
    """From above, with x to the right."""
    image = Image.new("RGB", (int(2 * REACH * zoom),) * 2, (16, 18, 28))
    pen = ImageDraw.Draw(image)

    def pixels(xy: Tensor) -> list[float]:
        return ((xy * torch.tensor([1, -1]) + REACH) * zoom).flatten().tolist()

    pen.point(pixels(points[points[:, 2] < 0.1, :2]), (70, 80, 110))
    pen.point(pixels(points[points[:, 2] >= 0.1, :2]), (255, 255, 255))
    corners = torch.tensor([[1, 1], [1, -1], [-1, -1], [-1, 1]]) / 2
    for box in boxes:
        cos, sin = box[6].cos(), box[6].sin()
        turned = corners * box[3:5] @ torch.tensor([[cos, sin], [-sin, cos]])
        pen.polygon(pixels(box[:2] + turned), outline=(255, 170, 40), width=2)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for detector.vicino, sweep.bin and boxes.png")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--archs", nargs="*", default=[], help="GPUs to compile for, as in sm_87")
    options = parser.parse_args()
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), Detector()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=options.steps)
    for step in range(1, options.steps + 1):
        points, cars = street(rng)
        loss = loss_of(model.maps(points), cars)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.2f}")

    options.folder.mkdir(parents=True, exist_ok=True)
    points, _ = street(rng)
    vicino.export(model.eval(), options.folder / "detector.vicino", points, archs=options.archs)
    points.numpy().tofile(options.folder / "sweep.bin")

    network = vicino.load(options.folder / "detector.vicino")
    draw(points, network(points)[0]).save(options.folder / "boxes.png")
    found = present = reported = 0
    for points, cars in (street(rng) for _ in range(20)):
        boxes = network(points)[0]
        found += int((vicino.box_iou(cars, boxes, mode="bev") > 0.5).any(1).sum())
        present, reported = present + len(cars), reported + len(boxes)
    print(f"On new streets, {reported} boxes found {found} of {present} cars, at an IoU above 0.5")


if __name__ == "__main__":
    main()
