"""Operators that take sites: merging them, and reading their features at points."""

from collections.abc import Sequence
from typing import Any

from vicino._sparse_map import Three, three
from vicino._voxels import shape_of
from vicino._watch import operators


def merge_sites(
    sites: Any, stride: Three = 1, *, capacity: int | None = None, return_needed: bool = False
) -> Any:
    """Find the distinct sites `(cloud, floor(cell / stride))`. It is `voxelize` for sites.

    With a stride of 1 it removes repeats, and so gives the union of concatenated sets.

    Args:
        sites: (N, 4) int32 rows (cloud, i, j, k), which may repeat. A cloud of -1 is padding.
        stride: One number or three.
        capacity: As in `voxelize`.
        return_needed: Likewise.

    Returns:
        int32 sites (V, 4), in the order of their first rows, and (N,) each row's place among them.
        That is -1 for a row that is padding or dropped.
    """
    merged, needed, places = operators(sites).merge_sites(
        sites, stride=three(stride, "stride"), capacity=capacity
    )
    return (merged, places, needed) if return_needed else (merged, places)


def interpolate_voxels(
    features: Any,
    sites: Any,
    points: Any,
    size: float | Sequence[float],
    *,
    origin: float | Sequence[float] = 0,
    point_lengths: Any = None,
    point_offsets: Any = None,
) -> Any:
    """Interpolate a sparse grid trilinearly at points, between the centres of its cells.

    An empty cell counts as zeros, so this is `grid_sample` on the dense grid.

    Args:
        features: (V, C), in any floating type.
        sites: (V, 4) int32 rows (cloud, i, j, k). Where they repeat, the first row wins.
        points: (B, P, 3) or (P, 3). Each reads the sites of its own cloud.
        size: Of a cell, as in `voxelize`.
        origin: Likewise.
        point_lengths: For a padded batch, the B clouds' sizes.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.

    Returns:
        (B, P, C) or (P, C) values in the features' type. An invalid point gets zeros.
    """
    rows, weights = operators(sites, points).voxel_lookup(
        sites,
        points,
        size=three(size, "size", float),
        origin=three(origin, "origin", float),
        tables=(point_lengths, None, point_offsets, None),
    )
    shape = shape_of(features)
    if shape and (len(shape) != 2 or shape[0] != sites.shape[0]):
        raise ValueError(
            f"features has shape {shape}; it must be ({sites.shape[0]}, C), "
            "with a row for each site"
        )
    group = operators(features, weights).group
    if len(rows.shape) == 2:
        return group(features, rows, weights=weights)
    values = group(features, rows.reshape(-1, 8), weights=weights.reshape(-1, 8))
    return values.reshape(*rows.shape[:2], shape[1])
