"""Pools a survey around queries that are in memory. The survey streams past, a block at a time."""

from dataclasses import replace
from functools import partial

import numpy as np

from vicino._progress import Progress
from vicino.io._checks import naming
from vicino.io._las_columns import Columns
from vicino.io._las_file import LasFile
from vicino.io._scan import Array, side_by_side
from vicino.survey._inputs import Survey
from vicino.survey._operations import Pool, where, with_empty_balls
from vicino.survey._space import box_of, touch

# How the blocks' results combine, and the value to start from.
COMBINE = {"max": (np.maximum, -np.inf), "min": (np.minimum, np.inf), "sum": (np.add, 0.0)}


def pool_around(
    pool: Pool, survey: Survey, queries: Array, memory: int, progress: Progress
) -> Array:
    """The queries have z in the unit of x and y."""
    axes, is_mean = 2 if pool.flat else 3, pool.reduction == "mean"
    queries = queries[:, :axes].astype(np.float64)
    by_block = replace(pool, reduce="sum") if is_mean else pool
    combine, identity = COMBINE[by_block.reduction]
    pooled = np.full((len(queries), len(pool.names())), identity)
    counts, advance = np.zeros(len(queries), np.int64), progress.counter(survey.count)
    for tile in survey.tiles:
        with naming(tile.path):
            columns = Columns(LasFile(tile.path))
            step = max(1, memory // (2 * tile.length + pool.row_bytes()))
            for records in columns.las.blocks(0, tile.count, step):
                column = partial(columns.values, records)
                is_neighbour = pool.neighbours.passes(column, len(records))
                points = survey.units.isotropic(columns.coordinates(records))[:, :axes]
                near = np.flatnonzero(
                    touch(np.stack([queries] * 2, 1), box_of(points), pool.radius)
                )
                if len(near):
                    table = side_by_side(list(map(column, pool.features)), len(records), pool.dtype)
                    search = by_block.prepare(
                        where(points, is_neighbour), where(table, is_neighbour)
                    )
                    values, found = search(queries[near])
                    values[found == 0] = identity
                    pooled[near] = combine(pooled[near], values)
                    counts[near] += found
                advance(len(records))
    if is_mean:
        pooled /= np.maximum(counts, 1)[:, None]
    return with_empty_balls(pooled.astype(pool.dtype), counts, pool.reduction)
