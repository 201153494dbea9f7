"""Time the adapters beside the searches that they wrap, and `chamfer` beside torch.

Prints Markdown tables in microseconds, of one eager call and a wait.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import scenes
import vicino
from table import print_row
from timing import eager_time, wall_time
from vicino._device import add_device_argument, choose_device
from vicino.compat import pointnet2_utils, pytorch3d, torch_cluster
from vicino.compat._packages import mmcv_ops, pointnet2_stack, pointops, pyg_ops

CAP, NEAREST = 32, 16
Call = Callable[[], Any]


def adapters(p: Tensor, q: Tensor, radius: float) -> Iterator[tuple[str, Call, dict[str, Call]]]:
    """For each search: its name, Vicino's own call, and its adapters."""
    (clouds, points, _), queries = p.shape, q.shape[1]
    x, y = p.flatten(0, 1), q.flatten(0, 1)
    ptr_x, ptr_y = (torch.arange(clouds + 1, device=p.device) * n for n in (points, queries))
    batch_x, batch_y = (torch.repeat_interleave(ptr.diff()) for ptr in (ptr_x, ptr_y))
    end_x, end_y = ptr_x[1:].int(), ptr_y[1:].int()
    stacked = y, ptr_y.diff().int(), x, ptr_x.diff().int(), y.new_zeros(len(y), CAP).int()
    share = queries / points
    balls: dict[str, Call] = {
        "pointnet2_ops": partial(pointnet2_utils.ball_query, radius, CAP, p, q),
        "pointnet2_stack_cuda": partial(
            pointnet2_stack.ball_query_wrapper, clouds, len(y), radius, CAP, *stacked
        ),
        "mmcv": partial(mmcv_ops.ball_query, 0, radius, CAP, p, q),
        "PyTorch3D": partial(pytorch3d.ball_query, q, p, K=CAP, radius=radius),
        "pyg-lib": partial(pyg_ops.radius, x, y, radius, ptr_x, ptr_y, CAP),
        "torch_cluster": partial(torch_cluster.radius, x, y, radius, batch_x, batch_y, CAP),
    }
    yield "Ball query", partial(vicino.ball_query, p, q, radius, CAP), balls
    nearest: dict[str, Call] = {
        "pointops": partial(pointops.knn_query, NEAREST, x, end_x, y, end_y),
        "mmcv": partial(mmcv_ops.knn, NEAREST, p, q),
        "PyTorch3D": partial(pytorch3d.knn_points, q, p, K=NEAREST),
        "pyg-lib": partial(pyg_ops.knn, x, y, NEAREST, ptr_x, ptr_y),
        "torch_cluster": partial(torch_cluster.knn, x, y, NEAREST, batch_x, batch_y),
    }
    yield "Nearest", partial(vicino.knn, p, q, NEAREST), nearest
    samplers: dict[str, Call] = {
        "pointnet2_ops": partial(pointnet2_utils.furthest_point_sample, p, queries),
        "pointops": partial(pointops.farthest_point_sampling, x, end_x, end_y),
        "mmcv": partial(mmcv_ops.furthest_point_sample, p, queries),
        "PyTorch3D": partial(pytorch3d.sample_farthest_points, p, K=queries),
        "pyg-lib": partial(pyg_ops.fps, x, ptr_x, share, False),
        "torch_cluster": partial(torch_cluster.fps, x, batch_x, share, False),
    }
    yield "Sampling", partial(vicino.farthest_points, p, queries), samplers


def chamfer_by_cdist(a: Tensor, b: Tensor) -> Tensor:
    of_a, of_b = [], b.new_full((len(b),), torch.inf)
    for chunk in torch.split(a, 4096):
        distances = torch.cdist(chunk, b)
        of_a.append(distances.amin(1))
        of_b = of_b.minimum(distances.amin(0))
    return torch.cat(of_a).square().mean() + of_b.square().mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    scenes.add_case_arguments(parser)
    parser.add_argument("--chamfer", type=int, default=100_000, help="points in each cloud")
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    place = "cpu" if device.ordinal is None else device.ordinal
    time = partial(wall_time if place == "cpu" else eager_time, budget=0.03)

    print(f"On {device.name}, in microseconds:")
    for name, case in scenes.chosen_cases(options):
        points, queries = (torch.tensor(array, device=place) for array in case[:2])
        for search, own, calls in adapters(points, queries, case.radius):
            row = {title: f"{time(call):,.0f}" for title, call in ({"Vicino": own} | calls).items()}
            print()
            print_row({search: name} | row, heading=True)

    a, b = torch.rand(2, options.chamfer, 3, generator=torch.Generator().manual_seed(0)).to(place)
    calls = {"chamfer": partial(vicino.chamfer, a, b), "cdist": partial(chamfer_by_cdist, a, b)}
    torch.testing.assert_close(calls["chamfer"](), calls["cdist"](), rtol=0.01, atol=0)
    print()
    print_row({title: f"{time(call):,.0f}" for title, call in calls.items()}, heading=True)


if __name__ == "__main__":
    main()
