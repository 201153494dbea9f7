"""Maximum ball pooling as one kernel on NVIDIA Warp's hash grid, for the CPU or a GPU."""

# Warp reads annotations that are no types, and builds its variables by calls such as int(0).
# mypy: ignore-errors
# ruff: noqa: UP018, RUF046

import torch
import warp as wp
from torch import Tensor

CHANNELS = 32  # that a thread keeps in registers
Row = wp.types.vector(CHANNELS, float)


@wp.kernel
def pool_cloud(
    grid: wp.uint64,
    points: wp.array(dtype=wp.vec3),
    queries: wp.array(dtype=wp.vec3),
    features: wp.array2d(dtype=Row),
    radius: float,
    limit: float,
    out: wp.array2d(dtype=Row),
) -> None:
    row, block = wp.tid()
    best = Row()
    found = int(0)
    for index in wp.hash_grid_query(grid, queries[row], radius):
        if wp.length_sq(points[index] - queries[row]) <= limit:
            if found == 0:
                best = features[index, block]
            best = wp.max(best, features[index, block])
            found += 1
    out[row, block] = best


class Warp:
    """Its grid has no batches, so clouds take turns."""

    cap = None

    def __init__(self) -> None:
        wp.config.quiet = True
        wp.init()
        self.grids: dict[str, wp.HashGrid] = {}

    def pool(self, points: Tensor, queries: Tensor, features: Tensor, radius: float) -> Tensor:
        device = wp.device_from_torch(points.device)
        if str(device) not in self.grids:
            self.grids[str(device)] = wp.HashGrid(128, 128, 128, device=device)
        grid, channels = self.grids[str(device)], features.shape[2]
        if channels % CHANNELS:
            features = torch.nn.functional.pad(features, (0, -channels % CHANNELS))
        out = features.new_empty(*queries.shape[:2], features.shape[2])
        stream = wp.stream_from_torch(points.device) if points.is_cuda else None
        with wp.ScopedStream(stream):
            for arrays in zip(points, queries, features, out, strict=True):
                own, centres = (wp.from_torch(array, wp.vec3) for array in arrays[:2])
                rows, pooled = (
                    wp.from_torch(array.unflatten(1, (-1, CHANNELS)), Row) for array in arrays[2:]
                )
                grid.build(own, radius)
                arguments = [grid.id, own, centres, rows, radius, radius * radius, pooled]
                wp.launch(pool_cloud, pooled.shape, arguments, device=device)
        return out[..., :channels]
