"""The point operators with the options that only other libraries' habits need."""

from typing import Any

from torch import Tensor

from vicino._watch import operators


def knn(points: Tensor, queries: Tensor, k: int, **options: Any) -> tuple[Tensor, Tensor]:
    return operators(points, queries).knn(
        points, queries, k=k, may_have_three_points=True, **options
    )


def ball_query(
    points: Tensor, queries: Tensor, radius: float, most: int, **options: Any
) -> tuple[Tensor, Tensor]:
    """In the open ball."""
    return operators(points, queries).ball_query(
        points,
        queries,
        radius=radius,
        max_neighbors=most,
        closed=False,
        may_have_three_points=True,
        **options,
    )


def sample(points: Tensor, count: int, **options: Any) -> Tensor:
    """It gives -1 once only duplicates are left. The options are those of C++'s SampleArgs."""
    indices: Tensor = operators(points).farthest_points(
        points, count=count, ends_at_duplicates=True, may_have_three_points=True, **options
    )
    return indices


def weighted_sums(features: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    sums: Tensor = operators(features, indices, weights).group(features, indices, weights=weights)
    return sums
