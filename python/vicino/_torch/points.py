"""The gradients of the point operators."""

from typing import Any

import torch
from torch import Tensor

from vicino import _core
from vicino._torch.operator import (
    OPERATORS,
    Named,
    named_tables,
    needs_gradient,
    transforms,
    without,
)
from vicino._watch import is_traced

EXTREMES = ("max", "min")

pool, pool_backward = OPERATORS["ball_pool"], OPERATORS["ball_pool_backward"]
group, group_backward = OPERATORS["group"], OPERATORS["group_backward"]
knn, lift = OPERATORS["knn"], OPERATORS["lift"]


def ball_pool(points: Tensor, queries: Tensor, features: Tensor, **options: Any) -> Any:
    # A ball's members do not move smoothly with its coordinates.
    points, queries = (t.detach() if isinstance(t, Tensor) else t for t in (points, queries))
    options["with_counts"] = True
    options["with_winners"] = options["reduce"] in EXTREMES and needs_gradient(features)
    return pool(points, queries, features, **options)


def keep_pool(arguments: Named, results: Named) -> Named:
    has_winners = arguments["reduce"] in EXTREMES
    if not arguments["with_winners" if has_winners else "with_counts"]:
        results = pool.again(arguments, with_counts=True, with_winners=has_winners)
    winners = results["winners"] if has_winners else None
    return without(arguments, "features") | {"counts": results["counts"], "winners": winners}


@pool.gradient(keep_pool)
def pool_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    if "features" not in needed:
        return {}
    return {"features": pool_backward.on(kept, gradient=gradients["values"])}


def keep_group(arguments: Named, _results: Named) -> Named:
    weights = arguments["weights"]
    weights_learn = weights is not None and (weights.requires_grad or transforms())
    kept = arguments if weights_learn else without(arguments, "features")
    return kept | {"shape": arguments["features"].shape}


def weight_gradient(lookup: Named, features: Tensor, gradient: Tensor) -> Tensor:
    if lookup["by_distance"]:
        raise NotImplementedError("vicino::group has no gradient for distances; give it weights")
    dtype = lookup["weights"].dtype
    rows: Tensor = group.on(lookup, features=features, weights=None)
    return (rows.to(dtype) * gradient.unsqueeze(-2)).sum(-1).to(dtype)


@group.gradient(keep_group)
def group_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    found = {}
    if "features" in needed:
        found["features"] = group_backward.on(kept, gradient=gradients["values"])
    if "weights" in needed:
        found["weights"] = weight_gradient(kept, kept["features"], gradients["values"])
    return found


def keep_group_backward(arguments: Named, _results: Named) -> Named:
    return without(arguments, "gradient") if arguments["weights"] is None else arguments


@group_backward.gradient(keep_group_backward)
def second_group_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    found = {}
    if "gradient" in needed:
        found["gradient"] = group.on(kept, features=gradients["of_features"])
    if "weights" in needed:
        found["weights"] = weight_gradient(kept, gradients["of_features"], kept["gradient"])
    return found


def steps_to(neighbours: Named, dtype: torch.dtype) -> Tensor:
    """From each query to each of its neighbours; zero where it has none.

    `neighbours` has a search's arguments, and its indices.
    """
    found: Tensor = group.on(neighbours, features=neighbours["points"])
    steps = found.to(dtype) - neighbours["queries"].unsqueeze(-2)
    return steps.where((neighbours["indices"] >= 0).unsqueeze(-1), 0)  # type: ignore[no-any-return]


@knn.gradient(lambda arguments, results: arguments | {"indices": results["indices"]})
def distance_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    points, queries = kept["points"], kept["queries"]
    gradient = gradients["distances"].where(kept["indices"] >= 0, 0).unsqueeze(-1)
    steps = steps_to(kept, gradient.dtype)
    # At a step of 0, PyTorch3D's slope of the magnitude is 1.
    terms = gradient.where(steps >= 0, -gradient) if kept["manhattan"] else 2 * gradient * steps
    found = {}
    if "points" in needed:
        found["points"] = group_backward.on(kept, gradient=terms, shape=points.shape).to(
            points.dtype
        )
    if "queries" in needed:
        found["queries"] = -terms.sum(-2).to(queries.dtype)
    return found


def nearest_three(points: Tensor, queries: Tensor, features: Tensor, tables: Any) -> Named:
    """The search of `interpolate`: its arguments, its indices and their squared distances."""
    if not is_traced(points, queries, features):
        _core.operators["interpolate"].check(points, queries, features, tables=tables)
    search = {"points": points, "queries": queries, **named_tables(tables)}
    indices, squares = knn.on(search, k=3)
    return {**search, "indices": indices, "squares": squares}


def weights_by_distance(indices: Tensor, squares: Tensor) -> Tensor:
    # A root has no derivatives at 0, where a query is one of the points.
    is_apart = (squares > 0) & (indices >= 0)
    distances = squares.where(is_apart, 1).sqrt().where(is_apart, 0)
    closeness = (distances + 1e-8).reciprocal().where(indices >= 0, 0)
    total = closeness.sum(-1, keepdim=True)
    return closeness / total.where(total > 0, 1)


def interpolate(points: Tensor, queries: Tensor, features: Tensor, tables: Any) -> Any:
    nearest = nearest_three(points, queries, features, tables)
    squares = nearest["squares"]
    if not needs_gradient(squares):
        return group.on(nearest, features=features, weights=squares, by_distance=True)
    squares = steps_to(nearest, squares.dtype).square().sum(-1)
    return group.on(
        nearest, features=features, weights=weights_by_distance(nearest["indices"], squares)
    )


def chamfer(points: Tensor, queries: Tensor, point_lengths: Any, query_lengths: Any) -> Tensor:
    def mean(among: Tensor, of: Tensor, *lengths: Any) -> Tensor:
        indices, squares = knn(among, of, k=1, tables=(*lengths, None, None))
        found = indices[..., 0] >= 0
        count = found.sum(-1, dtype=squares.dtype)
        result: Tensor = squares[..., 0].where(found, 0).sum(-1) / count.where(count > 0, torch.nan)
        return result

    lengths = point_lengths, query_lengths
    return mean(points, queries, *lengths) + mean(queries, points, *lengths[::-1])


@lift.gradient(lambda arguments, results: arguments | results)
def depth_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    """A point is its ray times its depth."""
    points, depth = kept["points"], kept["depth"]
    seen = points[..., 2:].isfinite()
    rays = (points / depth.reshape(seen.shape)).where(seen, 0).detach()
    along_rays = (gradients["points"].where(seen, 0) * rays).sum(-1)
    return {"depth": along_rays.view(depth.shape).to(depth.dtype)}
