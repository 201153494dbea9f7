"""Time ball pooling's gradient, and a whole PointNet++.

Prints Markdown tables in microseconds. Results are compared before they are timed.
"""

import argparse
from functools import partial
from typing import Any

import torch
from torch import Tensor

import scenes
import torch_peers
import vicino
from checks import expect
from models import Classifier
from scenes import Case
from table import print_row
from timing import eager_time, graph_time, wall_time
from vicino._device import add_device_argument, choose_device

CAP = 32


def expect_close(name: str, result: Tensor, expected: Tensor) -> None:
    expect(name, result, expected, absolute=1e-3 * float(expected.abs().max()))


def gradient_row(case: Case, device: torch.device) -> dict[str, str]:
    points, queries, features = (torch.from_numpy(array).to(device) for array in case[:3])
    gradient = torch.randn(*queries.shape[:2], features.shape[2], device=device)
    timer = graph_time if device.type == "cuda" else wall_time

    def both(reduce: str) -> Tensor:
        leaf = features.detach().requires_grad_()
        pooled = vicino.ball_pool(points, queries, leaf, case.radius, reduce=reduce)
        return torch.autograd.grad(pooled, leaf, gradient)[0]

    row: dict[str, str] = {}
    for reduce in ("max", "mean"):
        forward = partial(vicino.ball_pool, points, queries, features, case.radius, reduce=reduce)
        # Both reductions scale with the features, so these are two ways to one sum.
        expect_close(
            "the gradient",
            (both(reduce) * features).sum((0, 1)),
            (forward() * gradient).sum((0, 1)),
        )
        alone, together = timer(forward), timer(partial(both, reduce))
        row |= {
            reduce: f"{alone:,.1f}",
            f"{reduce}, with backward": f"{together:,.1f} ({together / alone:.1f}x)",
        }
    return row


def grouped_form(
    scale: Any, points: Tensor, centres: Tensor, features: Any, indices: Tensor
) -> Tensor:
    clouds = torch.arange(len(points), device=points.device)[:, None, None]
    rows = points[clouds, indices] - centres.unsqueeze(2)
    if features is not None:
        rows = torch.cat([rows, features[clouds, indices]], -1)
    out: Tensor = scale.mlp(rows.flatten(0, 2)).view(*indices.shape, -1).max(2).values
    return out


class OwnSearches(torch_peers.Plain):
    def sample(self, points: Tensor, count: int) -> Any:
        return vicino.farthest_points(points, count)

    def ball(self, points: Tensor, queries: Tensor, radius: float, cap: int) -> Any:
        return vicino.ball_query(points, queries, radius, cap)[0]


class PointNet2(Classifier):
    """With a peer, it uses that one's searches and torch's gathers."""

    def forward(self, points: Tensor, peer: torch_peers.Plain | None = None) -> Any:
        if peer is None:
            return super().forward(points)
        features = None
        for stage in self.stages:
            (scale,) = stage.scales
            centres = points.take_along_dim(
                peer.sample(points, stage.samples).long().unsqueeze(-1), 1
            )
            indices = torch_peers.filled(
                peer.ball(points, centres, scale.radius, scale.max_neighbors)
            )
            points, features = centres, grouped_form(scale, points, centres, features, indices)
        return self.head(self.whole(points, features)[1].squeeze(1))


def network_rows(batch: int, device: torch.device, with_peers: bool) -> list[dict[str, str]]:
    torch.manual_seed(0)
    network = PointNet2().to(device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-5)
    points = torch.nn.functional.normalize(torch.randn(batch, 1024, 3), dim=-1).to(device)
    labels = torch.randint(40, (batch,), device=device)
    timer = eager_time if device.type == "cuda" else wall_time
    peers: dict[str, torch_peers.Plain | None] = {"Vicino": None, "Written out": OwnSearches()}
    peers |= torch_peers.installed(device.type == "cuda") if with_peers else {}

    def step(peer: torch_peers.Plain | None) -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(points, peer), labels).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    forward, training = (
        {"Batch": str(batch), "Pass": name} for name in ("forward", "training step")
    )
    for name, peer in peers.items():
        with torch.no_grad():
            network.eval()
            expect_close(f"the network on {name}", network(points, peer), network(points, None))
            forward[name] = f"{timer(partial(network, points, peer)):,.0f}"
        network.train()
        step(peer)
        training[name] = f"{timer(partial(step, peer)):,.0f}"
    return [forward, training]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scenes.add_case_arguments(parser)
    add_device_argument(parser)
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 16], help="of the network")
    options = parser.parse_args()
    chosen = choose_device(options.device)
    device = torch.device("cpu" if chosen.ordinal is None else chosen.ordinal)
    if device.type == "cuda":
        torch.cuda.set_device(device)

    print(f"\nBall pooling on {chosen.name}, in microseconds:\n")
    for number, (name, case) in enumerate(scenes.chosen_cases(options)):
        print_row({"Case": name} | gradient_row(case, device), heading=number == 0)
    print(f"\nPointNet++ on {chosen.name}, in microseconds:\n")
    rows = (
        row
        for batch in options.batches
        for row in network_rows(batch, device, not options.no_peers)
    )
    for number, row in enumerate(rows):
        print_row(row, heading=number == 0)


if __name__ == "__main__":
    main()
