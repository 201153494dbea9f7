"""Draws of the operators that move, merge and sort rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import vicino
from draws.dice import Dice, Draw, Peer, open3d_cloud, spacing
from scenes import Array

REDUCTIONS = ["max", "min", "sum", "mean"]  # in the order of vicino::Reduce


def scatter(values: Tensor, rows: Tensor, count: int, reduce: str) -> Tensor:
    flat = values.squeeze(1)  # torch is faster without an axis of one channel
    out = flat.new_zeros(count, *flat.shape[1:])
    if reduce in {"max", "min"}:
        index = rows if flat.ndim == 1 else rows[:, None].expand_as(flat)
        return out.scatter_reduce_(0, index, flat, "a" + reduce, include_self=False)
    out.index_add_(0, rows, flat)
    if reduce == "sum":
        return out
    return out.view(count, -1).div_(rows.bincount(minlength=count).clamp_(min=1)[:, None])


def voxels_of(dice: Dice) -> tuple[Array, int, str]:
    points, text = dice.cloud(dice.size(1000, 300_000))
    sites, voxels = vicino.voxelize(points, 1.6 * spacing(points, dice.between(2, 300)))
    return voxels, len(sites), f"{len(sites):,} voxels of {text}"


def group(dice: Dice) -> Draw:
    features, channels = dice.features(dice.size(500, 150_000))
    if dice.rng.random() < 0.2:
        features = dice.rng.integers(99, size=(len(features), 1)).astype(dice.one_of("u1", "i8"))
        channels = f"{features.dtype} labels"
    width = dice.one_of(1, 16, 32)
    shape = dice.size(100, min(200_000 / width, 5e6 / width / features.shape[1])), width
    indices = dice.rng.integers(len(features), size=shape).astype(dice.one_of("int32", "int64"))

    def peers() -> Iterator[Peer]:
        flat, rows = features.squeeze(), indices.astype(np.int64).ravel()
        yield Peer("torch", partial(dice.tensor(flat).index_select, 0, dice.tensor(rows)))
        if dice.on_cpu:
            yield Peer("NumPy", partial(flat.take, rows, 0))

    text = f"{shape[0]:,} x {width} {indices.dtype} of {len(features):,} rows, {channels}"
    return Draw(text, len(features), [features, indices], vicino.group, peers())


def voxel_pool(dice: Dice) -> Draw:
    (voxels, count, text), reduce = voxels_of(dice), dice.one_of(*REDUCTIONS)
    features, channels = dice.features(len(voxels), 64)
    rows = voxels.astype(np.int64)

    def with_numpy(column: Array) -> Array:
        if reduce in {"sum", "mean"}:
            sums = np.bincount(rows, column, count)
            return sums if reduce == "sum" else sums / np.bincount(rows, None, count)
        out = np.full(count, np.inf if reduce == "min" else -np.inf, column.dtype)
        (np.minimum if reduce == "min" else np.maximum).at(out, rows, column)
        return out

    def peers() -> Iterator[Peer]:
        yield Peer(
            "torch", partial(scatter, dice.tensor(features), dice.tensor(rows), count, reduce)
        )
        if dice.on_cpu and features.shape[1] <= 8:
            yield Peer("NumPy", lambda: [with_numpy(c) for c in features.T], np.transpose)

    call = partial(vicino.voxel_pool, count=count, reduce=reduce)
    text = f"{reduce} of {channels} in {text}"
    return Draw(text, len(voxels), [features, voxels], call, peers(), [REDUCTIONS.index(reduce)])


def voxelize(dice: Dice) -> Draw:
    """With the means of the points, since that is what the peers give."""
    points, text = dice.cloud(dice.size(1000, 300_000))
    size = max(1.6 * spacing(points, dice.between(2, 300)), float(np.ptp(points)) / 1e5)
    xyz = dice.tensor(points)

    def downsample(points: Any) -> Any:
        sites, voxels = vicino.voxelize(points, size)
        return sites, voxels, vicino.voxel_pool(points, voxels, len(sites))

    def with_torch() -> Tensor:
        cells, voxels = keys_of((xyz / size).floor().long()).unique(return_inverse=True)
        return scatter(xyz, voxels, len(cells), "mean")

    def rough_count(means: Any) -> float:
        """Open3D's grid has another origin."""
        return float(len(means) ** 0.02)

    def peers() -> Iterator[Peer]:
        yield Peer("torch", with_torch, rough_count)
        if gicp := dice.library("small_gicp"):
            cloud, threads = gicp.PointCloud(points.astype(np.float64)), torch.get_num_threads()
            call = partial(gicp.voxelgrid_sampling, cloud, size, threads)
            yield Peer("small_gicp", call, lambda cloud: rough_count(cloud.points()))
        if open3d := dice.library("open3d"):
            call = partial(open3d_cloud(open3d, points).voxel_down_sample, size)
            yield Peer("Open3D", call, lambda cloud: rough_count(cloud.points))

    text = f"means in {len(downsample(points)[0]):,} voxels of {text}"
    return Draw(
        text, len(points), [points], downsample, peers(), [size], lambda *r: rough_count(r[2])
    )


def keys_of(cells: Tensor) -> Any:
    return (cells[..., 0] << 42) + (cells[..., 1] << 21) + cells[..., 2]


def voxel_members(dice: Dice) -> Draw:
    (voxels, count, text), most = voxels_of(dice), dice.one_of(1, 5, 10, 32)
    rows = dice.tensor(voxels)

    def with_torch() -> Tensor:
        sorted_voxels, order = rows.long().sort(stable=True)
        counts = sorted_voxels.bincount(minlength=count)
        places = torch.arange(len(rows), device=rows.device)
        slots = (places - (counts.cumsum(0) - counts)[sorted_voxels]).clamp_(max=most)
        members = order.new_full((count, most + 1), -1)
        return members.index_put_((sorted_voxels, slots), order)[:, :most]

    call = partial(vicino.voxel_members, count=count, max_points=most)
    peers = [Peer("torch", with_torch)]
    return Draw(f"{most} in {text}", len(voxels), [voxels], call, peers, (), lambda m, _: m)


def merge_sites(dice: Dice) -> Draw:
    (sites, text), stride = dice.sites(300_000), dice.one_of(1, 2, 4)
    cells = dice.tensor(sites)[:, 1:].long()
    peer = Peer(
        "torch",
        lambda: keys_of(cells // stride).unique(return_inverse=True),
        lambda found: found[1].bincount()[found[1]],
    )
    call = partial(vicino.merge_sites, stride=stride)
    text = f"stride {stride} on {text}"
    return Draw(text, len(sites), [sites], call, [peer], [stride], lambda _, p: np.bincount(p)[p])


def interpolate_voxels(dice: Dice) -> Draw:
    sites, text = dice.sites(100_000)
    features, channels = dice.features(len(sites), 64)
    picked = dice.rng.choice(sites[:, 1:], dice.size(1000, 50_000))
    points = (picked + dice.rng.random(picked.shape)).astype(np.float32)
    values, cells, xyz = map(dice.tensor, (features, sites[:, 1:].astype(np.int64), points))
    corners = dice.tensor(np.indices((2, 2, 2)).reshape(3, 8).T)

    def with_torch() -> Tensor:
        keys, order = keys_of(cells).sort()
        around = (xyz - 0.5).floor().long()[:, None] + corners
        wanted = keys_of(around)
        places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        weights = (1 - (xyz[:, None] - 0.5 - around).abs()).prod(2) * (keys[places] == wanted)
        return torch.nn.functional.embedding_bag(
            order[places], values, mode="sum", per_sample_weights=weights.to(values.dtype)
        )

    call = partial(vicino.interpolate_voxels, size=1)
    text = f"{channels} at {len(points):,} in {text}"
    return Draw(text, len(points), [features, sites, points], call, [Peer("torch", with_torch)])


def to_dense(dice: Dice) -> Draw:
    shape = (side := dice.size(32, 400)), side, dice.one_of(1, 2, 8)
    cells = dice.rng.permutation(np.prod(shape))[: dice.between(300, np.prod(shape) / 3)]
    sites = np.stack([0 * cells, *np.unravel_index(cells, shape)], 1).astype(np.int32)
    features, channels = dice.features(len(sites), int(np.clip(5e6 / np.prod(shape), 8, 128)))
    values, places = dice.tensor(features), dice.tensor(cells)

    def with_torch() -> Tensor:
        return values.new_zeros(values.shape[1], int(np.prod(shape))).index_copy_(
            1, places, values.T
        )

    call = partial(vicino.to_dense, shape=shape, batch=1)
    text = f"{len(sites):,} sites in {shape}, {channels}"
    return Draw(text, len(sites), [features, sites], call, [Peer("torch", with_torch)])


def curve_order(dice: Dice) -> Draw:
    """The Z curve only, which a peer can make with a table."""
    sites, text = dice.sites(300_000)
    cells = dice.tensor(sites)[:, 1:].long()
    spread = dice.tensor(np.array([int(f"{cell:b}", 8) for cell in range(1024)]))

    def with_torch() -> Any:
        i, j, k = spread[cells].T
        return (i << 2 | j << 1 | k).argsort()

    return Draw(text, len(sites), [sites], vicino.curve_order, [Peer("torch", with_torch)])


def lift(dice: Dice) -> Draw:
    height, dtype = dice.size(48, 1080), dice.one_of("uint16", "float32")
    depth = dice.rng.integers(0, 5000, (height, height * 4 // 3)).astype(dtype)
    fx, fy, cx, cy = camera = 525.0, 525.0, depth.shape[1] / 2, height / 2
    v, u = np.indices(depth.shape)
    rays = np.stack([(u - cx) / fx, (v - cy) / fy, 1 + 0 * u], -1).astype(np.float32) / 1000

    def peers() -> Iterator[Peer]:
        image, its_rays = dice.tensor(depth), dice.tensor(rays)

        def with_torch() -> Tensor:
            z = image.float()
            return z.where(z > 0, torch.nan)[..., None] * its_rays

        yield Peer("torch", with_torch)
        if dice.on_cpu:
            yield Peer(
                "NumPy", lambda: np.where(depth > 0, depth, np.float32("nan"))[..., None] * rays
            )

    call = partial(vicino.lift, intrinsics=camera, scale=1000)
    return Draw(f"{depth.shape} {dtype}", depth.size, [depth], call, peers(), camera)


OPERATORS = {
    draw.__name__: draw
    for draw in [
        group,
        voxel_pool,
        voxelize,
        voxel_members,
        merge_sites,
        interpolate_voxels,
        to_dense,
        curve_order,
        lift,
    ]
}
