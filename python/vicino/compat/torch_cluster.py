"""In place of `torch_cluster`'s searches. Batches are packed, and results are int64 edge lists."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vicino._watch import operators
from vicino.compat import _edges
from vicino.compat._coordinates import check_clouds
from vicino.compat._packed import Pair, sample_each

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]
UNLESS_REAL = {"__version__": "1.6.3"}

FLOWS = ("source_to_target", "target_to_source")


def _offsets(batch_size: int | None, **sides: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """The bounds of the clouds, for each side's rows and its vector of cloud numbers."""
    batches = []
    for name, (rows, numbers) in sides.items():
        batch = rows.new_zeros(len(rows), dtype=torch.int64) if numbers is None else numbers
        if batch.shape != rows.shape[:1]:
            raise ValueError(
                f"{name} has shape {tuple(batch.shape)}; it needs one entry "
                f"for each of {len(rows)} points"
            )
        batches.append(batch if batch.dtype == torch.int32 else batch.long())
    first, second, *_ = *batches, None
    offsets: Tensor = operators(first).cloud_offsets(first, batch_y=second, batch_size=batch_size)
    missing = [name for name, (_, numbers) in sides.items() if numbers is None]
    if 0 < len(missing) < len(sides) and (used := int(torch.cat(batches).max()) + 1) > 1:
        raise ValueError(f"{missing[0]} is missing; a batch of {used} clouds needs it")
    return list(offsets.unbind(1))


def _pair(x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, batch_size: int | None) -> Pair:
    x, y = (rows[:, None] if rows.dim() == 1 else rows for rows in (x, y))
    check_clouds(2, x=x, y=y)
    return Pair(x, y, *_offsets(batch_size, batch_x=(x, batch_x), batch_y=(y, batch_y)))


def _directed(edges: Tensor, flow: str) -> Tensor:
    if flow not in FLOWS:
        raise ValueError(f"flow is {flow!r}; it must be {FLOWS[0]!r} or {FLOWS[1]!r}")
    return edges.flip(0) if flow == FLOWS[0] else edges


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Pairs of a row of y and a row of x in its open ball, the lowest rows first: (2, E)."""
    if x.numel() == 0 or y.numel() == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    pair = _pair(x, y, batch_x, batch_y, batch_size)
    return _edges.in_balls(pair, r, max_num_neighbors, ignore_same_index)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges between each point and those in its open ball: (2, E)."""
    return _directed(
        radius(x, x, r, batch, batch, max_num_neighbors, num_workers, batch_size, not loop), flow
    )


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Pairs of a row of y and one of its k nearest rows of x, nearest first: (2, E)."""
    if x.numel() == 0 or y.numel() == 0:
        return x.new_empty(2, 0, dtype=torch.int64)
    return _edges.to_nearest(_pair(x, y, batch_x, batch_y, batch_size), k, cosine)


knn.__doc__ = f"{knn.__doc__} It takes batch_size, which PyG learns from this text."


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of x, the nearest row of y."""
    if x.numel() == 0:
        return x.new_empty(0, dtype=torch.int64)
    return _edges.nearest_rows(_pair(x, y, batch_x, batch_y, None).swapped())


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell, with the first axis counting fastest."""
    if len(pos) == 0:
        return pos.new_empty(0, dtype=torch.int64)
    pos = pos.detach().reshape(len(pos), -1)
    if size.numel() != pos.shape[1]:
        raise ValueError(f"size has {size.numel()} entries, but pos has {pos.shape[1]} dimensions")
    start = pos.amin(0) if start is None else start
    cells = (((pos.amax(0) if end is None else end) - start) / size).long() + 1
    steps = torch.cat([cells.new_ones(1), cells[:-1]]).cumprod(0)
    return (((pos - start) / size).long() * steps).sum(1)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges between each point and its k nearest: (2, E)."""
    edges = knn(x, x, k + (not loop), batch, batch, cosine, num_workers, batch_size)
    return _directed(edges if loop else edges[:, edges[0] != edges[1]], flow)


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Rows of src: for each cloud in turn, its size times `ratio` farthest points, rounded up."""
    if src.numel() == 0:
        return src.new_empty(0, dtype=torch.int64)
    points = src.reshape(len(src), -1)
    device = src.device
    offsets = (
        _offsets(batch_size, batch=(src, batch))[0]
        if ptr is None
        else torch.as_tensor(ptr, device=device)
    )
    wide = torch.promote_types(src.dtype, torch.float32)  # 16 bits cannot count a cloud
    if not isinstance(ratio, Tensor):
        ratio = torch.tensor(0.5 if ratio is None else ratio, dtype=wide, device="cpu")
    # The result's size needs the clouds' on the host, where their arithmetic is cheaper too.
    sizes = offsets.cpu().diff().to(torch.promote_types(ratio.dtype, torch.float32))
    counts = (sizes * ratio.cpu()).ceil().long()
    starts = None
    if random_start:
        starts = (torch.rand(len(sizes), dtype=wide, device=device) * sizes.to(device)).long()
    return sample_each(points, offsets, counts, starts=starts)
