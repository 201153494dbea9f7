"""Voxels and sparse convolution."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from vicino import _core
from vicino._configs import TileConfig
from vicino._ops import eager
from vicino._sparse_map import SparseMap, Three, three
from vicino._tuning import refuse_capture, tune
from vicino._watch import is_tensor, layers_for, operators


def shape_of(array: Any) -> tuple[int, ...]:
    """Empty for anything else, which the library then names."""
    return tuple(array.shape if is_tensor(array) else getattr(array, "shape", ()))


def voxelize(
    points: Any,
    size: float | Sequence[float],
    *,
    origin: float | Sequence[float] = 0,
    shape: Three | None = None,
    capacity: int | None = None,
    return_needed: bool = False,
    point_lengths: Any = None,
    point_offsets: Any = None,
) -> Any:
    """Find the cells `floor((p - origin) / size)` that hold points.

    Args:
        points: (B, P, 3) or (P, 3), as a NumPy array or a torch tensor.
        size: Of a cell: one number or three.
        origin: Likewise.
        shape: The cells on each axis. Without it the grid is unbounded, negative cells included.
        capacity: Return exactly this many sites, padded with -1, and never wait for a GPU. Sites
            past it are dropped.
        return_needed: Also return the number of sites, whether or not they fit, with no axes.
        point_lengths: For a padded batch, the B clouds' sizes.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.

    Returns:
        int32 sites (V, 4) as rows (cloud, i, j, k), in the order of their first points, and each
        point's row among them, (B, P) or (P,). It is -1 for a point that is invalid or dropped.
    """
    sites, needed, voxels = operators(points).voxelize(
        points,
        size=three(size, "size", float),
        origin=three(origin, "origin", float),
        shape=None if shape is None else three(shape, "shape"),
        capacity=capacity,
        tables=(point_lengths, None, point_offsets, None),
    )
    return (sites, voxels, needed) if return_needed else (sites, voxels)


def voxel_pool(
    features: Any,
    voxel_of_point: Any,
    count: int,
    *,
    reduce: str = "mean",
    max_points: int | None = None,
) -> Any:
    """Reduce the rows of `features` that have the same index, by the rules of `ball_pool`.

    Args:
        features: (N, C) or (B, P, C), or either without C, in any floating type.
        voxel_of_point: (N,) or (B, P) int32 or int64 indices, in any order. -1 is skipped.
        count: The number of voxels. One without rows gives zeros.
        reduce: "max", "min", "sum" or "mean".
        max_points: Reduce only this many rows of a voxel, the lowest.

    Returns:
        (count, C) or (count,) values in the features' type.
    """
    shape = shape_of(features)
    if len(shape) == 1 or (len(shape) == 2 and shape_of(voxel_of_point) == shape):
        options: dict[str, Any] = {"reduce": reduce, "max_points": max_points}
        return voxel_pool(features[..., None], voxel_of_point, count, **options)[:, 0]
    if len(shape) == 3 and shape_of(voxel_of_point) == shape[:2]:
        features = features.reshape(shape[0] * shape[1], shape[2])
        voxel_of_point = voxel_of_point.reshape(shape[0] * shape[1])
    return operators(features, voxel_of_point).voxel_pool(
        features,
        voxel_of_point,
        count=count,
        reduce=reduce,
        max_points=max_points,
        with_counts=False,
    )[0]


def voxel_members(voxel_of_point: Any, count: int, max_points: int) -> Any:
    """List the lowest rows of each voxel. `group` then gives a pillar network its input.

    Args:
        voxel_of_point: (N,) or (B, P) int32 or int64 indices, in any order. -1 is skipped.
        count: The number of voxels.
        max_points: The most rows that a voxel keeps.

    Returns:
        (count, max_points) int32 rows of the whole batch, rising and padded with -1, and (count,)
        the number that each voxel kept.
    """
    if len(shape := shape_of(voxel_of_point)) == 2:
        voxel_of_point = voxel_of_point.reshape(shape[0] * shape[1])
    return operators(voxel_of_point).voxel_members(
        voxel_of_point, count=count, max_points=max_points
    )


def to_dense(features: Any, sites: Any, shape: Three, batch: int) -> Any:
    """Write each site's features into a grid of zeros. Where sites repeat, the first row wins.

    Args:
        features: (V, C) or (V,).
        sites: (V, 4) int32 rows (cloud, i, j, k). A cloud of -1 is padding.
        shape: The cells on each axis: one number or three.
        batch: The number of clouds.

    Returns:
        `(batch, C, *shape)` or `(batch, *shape)` values in the features' type.
    """
    if len(shape_of(features)) == 1:
        return to_dense(features[:, None], sites, shape, batch)[:, 0]
    cells = three(shape, "shape")
    layers = operators(features, sites)
    grid, _ = layers.to_dense(
        features, sites, shape=cells, batch_size=batch, with_written=layers is not eager
    )
    return grid.reshape(*grid.shape[:2], *cells)


def by_taps(weight: Any, features: Any, map: SparseMap) -> Any:
    """As (F, taps, C)."""
    if not isinstance(map, SparseMap):
        raise TypeError(f"map is of type {type(map).__name__}; it must be a SparseMap")
    if not (shape := shape_of(weight)):
        return weight
    channels = (shape_of(features) or shape)[-1:]
    if shape[1:] != (*map._kernel, *channels):
        needed = ", ".join(str(size) for size in (*map._kernel, *channels))
        raise ValueError(f"weight has shape {shape}; it must be (F, {needed})")
    return weight.reshape(shape[0], math.prod(map._kernel), shape[-1])


def sparse_conv(
    features: Any,
    weight: Any,
    map: SparseMap,
    bias: Any = None,
    *,
    activation: str | None = None,
    residual: Any = None,
    negative_slope: float = 0.01,
    inverse: bool = False,
) -> Any:
    """Return activation(conv3d's value + bias + residual) at each output site, and 0 for padding.

    Takes NumPy arrays or torch tensors, with any strides. Sums are in float32.

    Args:
        features: (V, C), a row for each input site, in float16, bfloat16 or float32.
        weight: (F, K0, K1, K2, C), of the same type.
        map: Of that kernel.
        bias: (F,).
        activation: One of `conv2d`'s.
        residual: Of the result's shape and type.
        negative_slope: Of "leaky_relu".
        inverse: Go from the map's output sites back to its input sites, over the same pairs.
    """
    weight = by_taps(weight, features, map)
    return layers_for(features, weight, bias, residual).sparse_conv(
        features,
        weight,
        bias=bias,
        residual=residual,
        activation=activation,
        negative_slope=negative_slope,
        **map._pairs(inverse, features),
    )


def tune_sparse_conv(
    features: Any, weight: Any, map: SparseMap, *, inverse: bool = False, verbose: bool = True
) -> TileConfig:
    """Verify and time this layer's tiles on `map`, and return the fastest.

    Later calls of `sparse_conv` with the same type, channels, filters and taps use it, in this
    process and in others. Only the sizes and type of `features` and `weight` are read. `verbose`
    and warnings are those of `tune_conv2d`.
    """
    weight = by_taps(weight, features, map)
    refuse_capture("tune_sparse_conv", features)
    call = _core.SparseConvCall(features, weight, **map._pairs(inverse))
    best: TileConfig = tune(call.tune, sys.stderr if verbose else None)
    return best
