"""Train a small PointNet++ to tell six shapes apart. It takes under a minute on a CPU."""

import argparse
import math
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

import vicino
from vicino.nn import SetAbstraction

SHAPES = ["sphere", "cube", "cylinder", "cone", "torus", "octahedron"]
POINTS = 512
BATCH = 24


def surface(shape: str) -> Tensor:
    rays = normalize(torch.randn(POINTS, 3), dim=1)
    around = normalize(rays[:, :2], dim=1)
    across, height = rays[:, :2].norm(dim=1), rays[:, 2]
    if shape == "torus":
        angle = torch.rand(POINTS, 1) * 2 * math.pi
        return torch.cat([around * (0.7 + 0.3 * angle.cos()), 0.3 * angle.sin()], 1)
    # The others are convex: each ray from the centre is scaled to end on the surface.
    gauges: dict[str, Tensor] = {
        "sphere": torch.ones(POINTS),
        "cube": rays.abs().amax(1),
        "cylinder": across.maximum(height.abs()),
        "cone": (1.5 * across + 0.75 * height).maximum(-1.5 * height),
        "octahedron": rays.abs().sum(1),
    }
    return rays / gauges[shape][:, None]


def random_shapes(count: int) -> tuple[Tensor, Tensor]:
    """Stretched, turned about z, fitted to the unit ball, and noisy."""
    labels = torch.arange(count) % len(SHAPES)
    points = torch.stack([surface(SHAPES[label]) for label in labels])
    points *= torch.empty(count, 1, 3).uniform_(0.7, 1.3)
    turn = torch.polar(torch.ones(count, 1), torch.rand(count, 1) * 2 * math.pi)
    points[..., :2] = torch.view_as_real(torch.complex(points[..., 0], points[..., 1]) * turn)
    points /= points.norm(dim=2, keepdim=True).amax(1, keepdim=True)
    return points + 0.02 * torch.randn_like(points), labels


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stages = torch.nn.ModuleList(
            [
                SetAbstraction(128, 0.3, 16, in_channels=0, mlp=[16, 32]),
                SetAbstraction(32, 0.6, 16, in_channels=32, mlp=[64]),
                SetAbstraction(None, None, None, in_channels=64, mlp=[64, 128]),
            ]
        )
        self.head = torch.nn.Linear(128, len(SHAPES))

    def forward(self, points: Tensor) -> Tensor:
        features = None
        for stage in self.stages:
            points, features = stage(points, features)
        scores: Tensor = self.head(features)
        return scores.squeeze(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--save", type=Path, help="export the trained network to this file")
    options = parser.parse_args()
    torch.manual_seed(0)
    held_out, answers = (tensor.to(options.device) for tensor in random_shapes(600))
    network = Classifier().to(options.device)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=options.steps)

    for step in range(1, options.steps + 1):
        points, labels = (tensor.to(options.device) for tensor in random_shapes(BATCH))
        loss = cross_entropy(network(points), labels)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)

    with torch.no_grad():
        logits = network.eval()(held_out)
    right = logits.argmax(1) == answers
    print(f"Held-out accuracy: {right.float().mean():.1%} of {len(answers)} shapes")
    if options.save:
        vicino.export(network, options.save, held_out[:BATCH])


if __name__ == "__main__":
    main()
