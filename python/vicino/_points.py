"""The point operators."""

import sys
from typing import Any

from vicino._index import PointIndex
from vicino._watch import operators

TABLES = "point_lengths", "query_lengths", "point_offsets", "query_offsets"
Tables = tuple[Any, ...]  # of those


def rank(array: Any) -> int:
    """0 for what is no array, which the operator then refuses by name."""
    try:  # torch 2.4 cannot compile a getattr with a default
        return int(array.ndim)
    except AttributeError:
        return 0


def lacks_channels(features: Any, points: Any) -> bool:
    return 0 < rank(features) == rank(points) - 1


def ball_pool(
    points: Any,
    queries: Any,
    features: Any,
    radius: float,
    *,
    reduce: str = "max",
    max_neighbors: int | None = None,
    closed: bool = True,
    empty: float = 0.0,
    return_counts: bool = False,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, reduce the features of the points within `radius` of it.

    Takes NumPy arrays or torch tensors, with any strides, and returns the same kind. Points and
    queries with a NaN or infinite coordinate are in no ball.

    Args:
        points: (B, P, 3) or (P, 3) coordinates, or a `PointIndex`. In place of 3, there may be
            from 1 to 1,024.
        queries: (B, Q, 3) or (Q, 3) centres of the balls. In one cloud, a single query may be
            (3,), and the results then have no Q axis.
        features: (B, P, C) or (P, C), in any floating type. Without C, the values have none.
        radius: 0 or more.
        reduce: "max", "min", "sum" or "mean".
        max_neighbors: Keep only this many points of a ball, those with the lowest indices.
        closed: Whether a point at exactly the radius is inside.
        empty: The value of a ball without points, such as NaN.
        return_counts: Also return the number of points kept, as int32.
        point_lengths: For a padded batch, the B clouds' sizes.
        query_lengths: Likewise. Queries past their cloud's length have empty balls.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.
        query_offsets: Likewise. A packed batch needs both.

    Returns:
        (B, Q, C) or (Q, C) values in the features' type, and the counts if asked for.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    plain = lacks_channels(features, points)
    values, counts, _ = operators(features, points, queries).ball_pool(
        points,
        queries,
        features[..., None] if plain else features,
        radius=radius,
        reduce=reduce,
        max_neighbors=max_neighbors,
        closed=bool(closed),
        empty=empty,
        with_counts=bool(return_counts),
        tables=tables,
    )
    values = values[..., 0] if plain else values
    return (values, counts) if return_counts else values


def ball_query(
    points: Any,
    queries: Any,
    radius: float,
    max_neighbors: int,
    *,
    closed: bool = True,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, find the `max_neighbors` lowest indices within `radius` of it.

    The other arguments are those of `ball_pool`.

    Returns:
        int32 indices (B, Q, K), ascending and padded with -1, and their int32 counts (B, Q).
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    return operators(points, queries).ball_query(
        points,
        queries,
        radius=radius,
        max_neighbors=max_neighbors,
        closed=bool(closed),
        tables=tables,
    )


def radius_search(
    points: Any,
    queries: Any,
    radius: float,
    *,
    closed: bool = True,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, find every point within `radius` of it. On a GPU, this waits for the GPU.

    The arguments are those of `ball_pool`.

    Returns:
        int32 indices, and int64 offsets. Query i, counted through the whole batch and its padding,
        has `indices[offsets[i] : offsets[i + 1]]`, ascending.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    return operators(points, queries).radius_search(
        points, queries, radius=radius, closed=bool(closed), tables=tables
    )


def knn(
    points: Any,
    queries: Any,
    k: int,
    *,
    max_distance: float | None = None,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, find the `k` nearest points, nearest first. Ties go to the lowest index.

    Points outside the ball of `max_distance` are missing. The rest is as for `ball_pool`.

    Returns:
        int32 indices (B, Q, k), padded with -1, and squared distances, padded with infinity.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    return operators(queries, points).knn(
        points, queries, k=k, max_distance=max_distance, tables=tables
    )


def chamfer(
    points: Any, queries: Any, *, point_lengths: Any = None, query_lengths: Any = None
) -> Any:
    """The mean squared distance from each cloud's points to the other's nearest, added both ways.

    Points with a NaN or infinite coordinate are left out. The arguments are those of `ball_pool`,
    but `points` is no index.

    Returns:
        One value for each pair of clouds: (B,), or a scalar. It is NaN if either has no points.
    """
    if isinstance(points, PointIndex):
        raise TypeError("points is a PointIndex; chamfer searches both ways, so it needs arrays")
    distances = operators(points, queries).chamfer(
        points, queries, point_lengths=point_lengths, query_lengths=query_lengths
    )
    return distances[()]


def normals(
    points: Any,
    queries: Any,
    *,
    radius: float | None = None,
    k: int | None = None,
    viewpoint: Any = None,
    return_eigenvalues: bool = False,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, fit a plane to its ball, its `k` nearest points, or those in its ball.

    Normals face `viewpoint`, which is three numbers, or without one point up, along z. The other
    arguments are those of `ball_pool`.

    Returns:
        Unit normals (B, Q, 3), and curvature (B, Q): the covariance's least eigenvalue over the sum
        of all three. With `return_eigenvalues`, also those eigenvalues (B, Q, 3), ascending. All
        are NaN where there are fewer than 3 neighbours.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    if viewpoint is not None:
        if not hasattr(viewpoint, "__len__") or len(viewpoint) != 3:
            raise ValueError(f"viewpoint is {viewpoint!r}; it must be three numbers")
        viewpoint = [float(coordinate) for coordinate in viewpoint]
    directions, curvature, _, eigenvalues = operators(queries, points).normals(
        points,
        queries,
        radius=radius,
        k=k,
        viewpoint=viewpoint,
        with_eigenvalues=bool(return_eigenvalues),
        tables=tables,
    )
    return (directions, curvature, eigenvalues) if return_eigenvalues else (directions, curvature)


def farthest_points(
    points: Any, count: int, *, start: int = 0, point_lengths: Any = None, point_offsets: Any = None
) -> Any:
    """Sample each cloud: first the point `start`, then always the farthest from those before.

    No point is sampled twice, and none with a NaN or infinite coordinate. If `start` is such a
    point, sampling starts at the next valid one. The other arguments are those of `ball_pool`.

    Returns:
        int32 indices (B, count), or (count,) for one cloud. A used-up cloud gives -1.
    """
    tables: Tables = point_lengths, None, point_offsets, None
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    return operators(points).farthest_points(points, count=count, start=start, tables=tables)


def as_known_integers(labels: Any) -> Any:
    """A view of the same bits, if they are integers of a type that C++ lacks. Otherwise None."""
    library, _, name = str(getattr(labels, "dtype", "")).rpartition(".")
    known = {"int16": "uint16", "uint32": "int32", "uint64": "int64"}.get(name)
    return known and labels.view(getattr(sys.modules[library or "numpy"], known))


def group(
    features: Any,
    indices: Any,
    *,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """Gather the rows of `features` that `indices` name. Index -1 gives zeros.

    Args:
        features: (B, P, C), (P, C) or (P,), in any floating or integer type, or bool. Two axes are
            (B, P) only beside indices (B, Q, K) or `point_lengths`.
        indices: (B, Q, K) or (B, Q), or either without B, in int32 or int64.
        point_lengths: As in the search that gave the indices. A padded batch can do without.
        query_lengths: Likewise.
        point_offsets: For a packed batch, as in the search.
        query_offsets: Likewise. Without them, `indices` is (B, count), as `farthest_points` gives.

    Returns:
        Values of the indices' shape, and then C if the features have it.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(features, PointIndex):
        features, tables = features._open(tables)
    gathered = operators(features, indices).group
    if (axes := rank(features)) == 2 and tables[2] is None:
        is_batch = rank(indices) == 3 and len(indices) == len(features)
        axes -= is_batch or tables[0] is not None
    try:
        if axes == 1:  # in each cloud, so there is no channel axis
            return gathered(features[..., None], indices, tables=tables)[..., 0]
        return gathered(features, indices, tables=tables)
    except TypeError:  # the types are looked at only now, since a small call has no time for that
        if (bits := as_known_integers(features)) is None:
            raise
    named = dict(zip(TABLES, tables, strict=True))
    return group(bits, indices, **named).view(features.dtype)


def interpolate(
    points: Any,
    queries: Any,
    features: Any,
    *,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, average its 3 nearest points' features, weighted by 1 / (distance + 1e-8).

    A smaller cloud gives as many as it has, and an empty one zeros. The arguments and the result's
    shape are those of `ball_pool`.
    """
    tables: Tables = point_lengths, query_lengths, point_offsets, query_offsets
    if isinstance(points, PointIndex):
        points, tables = points._open(tables)
    plain = lacks_channels(features, points)
    # In torch this is a search and a `group`, which cannot tell a single query's indices.
    single = rank(queries) == 1
    values = operators(features, points, queries).interpolate(
        points,
        queries[None] if single else queries,
        features[..., None] if plain else features,
        tables=tables,
    )
    values = values[0] if single else values
    return values[..., 0] if plain else values
