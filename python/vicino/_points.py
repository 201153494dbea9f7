"""The point operators."""

from typing import Any

from vicino._core import PoolCall


def ball_pool(
    points: Any,
    queries: Any,
    features: Any,
    radius: float,
    *,
    reduce: str = "max",
    max_neighbors: int | None = None,
    closed: bool = True,
    return_counts: bool = False,
    point_lengths: Any = None,
    query_lengths: Any = None,
    point_offsets: Any = None,
    query_offsets: Any = None,
) -> Any:
    """For each query, reduce the features of the points within `radius` of it.

    Takes NumPy arrays or torch tensors, with any strides, and returns the same kind. An empty ball
    gives zeros. Points and queries with a NaN or infinite coordinate are in no ball.

    Args:
        points: (B, P, 3) or (P, 3) coordinates, or a `PointIndex`.
        queries: (B, Q, 3) or (Q, 3) centres of the balls.
        features: (B, P, C) or (P, C), in any floating type.
        radius: 0 or more.
        reduce: "max", "min", "sum" or "mean".
        max_neighbors: Keep only this many points of a ball, those with the lowest indices.
        closed: Whether a point at exactly the radius is inside.
        return_counts: Also return the number of points kept, as int32.
        point_lengths: For a padded batch, the B clouds' sizes.
        query_lengths: Likewise. Queries past their cloud's length give zeros.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.
        query_offsets: Likewise. A packed batch needs both.

    Returns:
        (B, Q, C) or (Q, C) values in the features' type, and the counts if asked for.
    """
    call = PoolCall(
        points,
        queries,
        features,
        radius,
        reduce,
        max_neighbors,
        bool(closed),
        point_lengths,
        query_lengths,
        point_offsets,
        query_offsets,
    )
    if getattr(features, "requires_grad", False):
        from vicino._autograd import forward_only  # noqa: PLC0415 (it imports torch)

        return forward_only(features, call, bool(return_counts))
    return call.pool(bool(return_counts))
