"""Time the box operators, voxel lists and clustering.

Prints a Markdown table in microseconds. On a GPU, Vicino's time is that of a CUDA graph's replay.
Where OpenPCDet's built extensions or Open3D import, their eager calls are timed too.
"""

import argparse
import importlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import vicino
from table import print_row
from timing import eager_time, graph_time, wall_time
from vicino._device import add_device_argument, choose_device
from vicino._street import street_sweep

Call = Callable[[], Any]
SIZES = np.array([[3.9, 1.6, 1.56], [0.8, 0.6, 1.73], [1.76, 0.6, 1.73]])  # KITTI's anchors


class Row(NamedTuple):
    name: str
    call: Call
    peer: Call | None = None


def proposals(count: int, seed: int = 0) -> tuple[Any, Any]:
    """Boxes in 70 x 80 m, of which every second one is a noisy copy of one of 50, and scores."""
    rng = np.random.default_rng(seed)
    poses = rng.uniform([0, -40, -1.5, -np.pi], [70, 40, -0.5, np.pi], (count + 50, 4))
    boxes = np.c_[poses[:, :3], rng.choice(SIZES, count + 50), poses[:, 3]]
    copies = rng.choice(boxes[count:], len(boxes[:count:2]))
    boxes[:count:2] = rng.normal(copies, [0.3, 0.3, 0.05, 0.05, 0.05, 0.05, 0.1])
    return boxes[:count].astype(np.float32), np.linspace(1, 0, count, dtype=np.float32)


def peer(module: str, function: str, *arguments: Any) -> Call | None:
    try:
        return partial(getattr(importlib.import_module(module), function), *arguments)
    except ImportError:
        return None


def box_rows(points: Tensor, scale: float) -> Iterator[Row]:
    def some(count: int, seed: int = 0) -> list[Tensor]:
        made = proposals(max(1, round(count * scale)), seed)
        return [torch.from_numpy(array).to(points.device) for array in made]

    overlaps = "pcdet.ops.iou3d_nms.iou3d_nms_cuda"
    on_gpu = points.is_cuda
    for count, threshold in [(500, 0.2), (4096, 0.01), (9000, 0.8), (100_000, 0.2)]:
        boxes, scores = some(count)
        keep = torch.empty(len(boxes), dtype=torch.int64)
        yield Row(
            f"NMS of {len(boxes):,} at {threshold}",
            partial(vicino.nms, boxes, scores, threshold, capacity=len(boxes)),
            peer(overlaps, "nms_gpu", boxes, keep, threshold) if on_gpu and count < 1e4 else None,
        )
    for rows, columns in [(4096, 4096), (211_200, 50)] if on_gpu else [(1000, 1000)]:
        a, b = some(rows)[0], some(columns, seed=int(rows != columns))[0]
        function = "boxes_iou_bev_gpu" if on_gpu else "boxes_iou_bev_cpu"
        yield Row(
            f"IoU of {len(a):,} x {len(b):,}",
            partial(vicino.box_iou, a, b, mode="bev"),
            peer(overlaps, function, a, b, a.new_empty(len(a), len(b))),
        )
    xyz = points[None, :, :3].contiguous()
    inside = "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda", "points_in_boxes_gpu"
    for count in (50, 500):
        boxes = some(count)[0][None]
        out = torch.empty(xyz.shape[:2], dtype=torch.int32, device=xyz.device)
        yield Row(
            f"{len(points):,} points in {boxes.shape[1]} boxes",
            partial(vicino.points_in_boxes, xyz, boxes),
            peer(*inside, boxes, xyz, out) if on_gpu else None,
        )


def dbscan(xyz: Tensor, radius: float) -> Call | None:
    try:
        open3d = importlib.import_module("open3d")
    except ImportError:
        return None
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz.double().numpy()))
    return partial(cloud.cluster_dbscan, radius, 1)


def point_rows(points: Tensor) -> Iterator[Row]:
    xyz, corner = points[:, :3], (-54, -54, -5)
    sites, voxels = vicino.voxelize(xyz, (0.075, 0.075, 0.2), origin=corner, shape=(1440, 1440, 40))
    yield Row(
        f"Means of 10 points in {len(sites):,} voxels",
        partial(vicino.voxel_pool, points, voxels, len(sites), max_points=10),
    )
    sites, pillars = vicino.voxelize(xyz, (0.2, 0.2, 8), origin=corner, shape=(540, 540, 1))
    yield Row(
        f"32 members of {len(sites):,} pillars",
        partial(vicino.voxel_members, pillars, len(sites), 32),
    )
    features = points.new_ones(len(sites), 64)
    yield Row(
        "Those pillars as 64 x 540 x 540",
        partial(vicino.to_dense, features, sites, (540, 540, 1), 1),
    )
    yield Row(
        f"Clusters of {len(xyz):,} points at 0.5 m",
        partial(vicino.cluster, xyz, 0.5),
        None if xyz.is_cuda else dbscan(xyz, 0.5),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scan", type=Path, help="a scan; by default a generated street")
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of boxes")
    parser.add_argument("--budget", type=float, default=1, help="seconds for each eager timing")
    add_device_argument(parser)
    options = parser.parse_args()
    device = choose_device(options.device)
    on_gpu = device.ordinal is not None
    scan = (
        vicino.io.read(options.scan).points
        if options.scan
        else street_sweep(np.random.default_rng(0))
    )
    points = torch.tensor(
        scan, dtype=torch.float32, device=f"cuda:{device.ordinal}" if on_gpu else "cpu"
    )
    time_eager = partial(eager_time if on_gpu else wall_time, budget=options.budget)
    print(f"On {device.name}:\n")
    for number, row in enumerate([*box_rows(points, options.scale), *point_rows(points)]):
        row.call()
        cells = {"": row.name, "Peer": f"{time_eager(row.peer):,.0f}" if row.peer else ""}
        cells["Vicino, eager"] = f"{time_eager(row.call):,.0f}"
        if on_gpu:
            cells["As a graph"] = f"{graph_time(row.call):,.1f}"
        print_row(cells, heading=number == 0)


if __name__ == "__main__":
    main()
