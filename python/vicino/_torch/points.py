"""The point operators in torch. Each takes the four tables of lengths and offsets last."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from vicino import _core
from vicino._torch.operator import Operator, needs_gradient, transforms, unknown_size
from vicino._watch import is_traced

TABLES = (
    "Tensor? point_lengths, Tensor? query_lengths, Tensor? point_offsets, Tensor? query_offsets"
)
BALL = "float radius, str reduce, SymInt? max_neighbors, bool closed"
MEMBERS = "Tensor indices, Tensor? weights, bool by_distance"
EXTREMES = ("max", "min")

Gradients = Sequence[Tensor | None]


def as_tensors(tables: Sequence[Any]) -> list[Tensor | None]:
    return [t if t is None or isinstance(t, Tensor) else torch.tensor(t) for t in tables]


def with_tables(function: Callable[..., Any]) -> Callable[..., Any]:
    """C++ takes the four tables as one tuple."""
    return lambda *arguments: function(*arguments[:-4], arguments[-4:])


pool_call = with_tables(_core.PoolCall)


def three(results: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The operator's schema always has winners. Unwanted, they have no channels."""
    _, counts, *winners = results
    return results if winners else (*results, counts.new_empty(*counts.shape, 0))


def run_pool(
    points: Tensor, queries: Tensor, features: Tensor, with_winners: bool, *rest: Any
) -> Any:
    return three(pool_call(points, queries, features, *rest).pool(3 if with_winners else 2))


def fake_pool(
    _points: Tensor, queries: Tensor, features: Tensor, with_winners: bool, *_: Any
) -> Any:
    return three(_core.fake_ball_pool(3 if with_winners else 2, queries, features))


def run_pool_backward(
    gradient: Tensor,
    counts: Tensor,
    winners: Tensor,
    shape: list[int],
    points: Tensor,
    queries: Tensor,
    *options: Any,
) -> Tensor:
    result = gradient.new_empty(shape)
    call = pool_call(points, queries, result, *options)
    call.backward(counts.contiguous(), winners.contiguous(), gradient.contiguous())
    return result


pool = Operator(
    "ball_pool(Tensor points, Tensor queries, Tensor features, bool with_winners,"
    f" {BALL}, {TABLES}) -> (Tensor, Tensor, Tensor)",
    run_pool,
    fake_pool,
)
pool_backward = Operator(
    "ball_pool_backward(Tensor gradient, Tensor counts, Tensor winners, SymInt[] shape,"
    f" Tensor points, Tensor queries, {BALL}, {TABLES}) -> Tensor",
    run_pool_backward,
    lambda gradient, _counts, _winners, shape, *_: gradient.new_empty(shape),
)


def ball_pool(
    points: Tensor, queries: Tensor, features: Tensor, radius: float, reduce: str, *rest: Any
) -> Any:
    # A ball's members do not move smoothly with its coordinates.
    points, queries = (t.detach() if isinstance(t, Tensor) else t for t in (points, queries))
    with_winners = reduce in EXTREMES and needs_gradient(features)
    return pool(points, queries, features, with_winners, radius, reduce, *rest)[:2]


def keep_pool(
    output: Any,
    points: Tensor,
    queries: Tensor,
    features: Tensor,
    with_winners: bool,
    *options: Any,
) -> Any:
    _, counts, winners = output
    _radius, reduce, *_ = options
    if reduce in EXTREMES and not with_winners:
        # The call was traced without gradients, and is now being trained.
        *_, winners = pool.op(points, queries, features.detach(), True, *options)
    return counts, winners, features.shape, points, queries, *options


@pool.gradient(keep_pool)
def pool_gradient(
    needed: Sequence[bool], gradient: Tensor, _counts: Any, _winners: Any, *kept: Any
) -> Gradients:
    return None, None, pool_backward(gradient, *kept) if needed[2] else None


def run_gather(
    features: Any, indices: Tensor, weights: Any, by_distance: bool, *tables: Any
) -> Any:
    weights = None if weights is None else weights.contiguous()
    return _core.gather(features, indices, weights, by_distance, tables)


def run_gather_backward(
    gradient: Tensor,
    shape: list[int],
    indices: Tensor,
    weights: Any,
    by_distance: bool,
    *tables: Any,
) -> Tensor:
    result = gradient.new_empty(shape)
    weights = None if weights is None else weights.contiguous()
    _core.gather_backward(result, gradient.contiguous(), indices, weights, by_distance, tables)
    return result


gather = Operator(
    f"gather(Tensor features, {MEMBERS}, {TABLES}) -> Tensor",
    run_gather,
    lambda features, indices, weights, *_: _core.fake_gather(
        features, indices, weights is not None
    ),
)
gather_backward = Operator(
    f"gather_backward(Tensor gradient, SymInt[] shape, {MEMBERS}, {TABLES}) -> Tensor",
    run_gather_backward,
    lambda gradient, shape, *_: gradient.new_empty(shape),
)


def keep_gather(_output: Any, features: Any, indices: Tensor, weights: Any, *rest: Any) -> Any:
    weights_learn = weights is not None and (weights.requires_grad or transforms())
    return (
        features if weights_learn else None,
        getattr(features, "shape", None),
        indices,
        weights,
        *rest,
    )


def weight_gradient(
    features: Tensor, gradient: Tensor, indices: Tensor, weights: Tensor, *tables: Any
) -> Tensor:
    rows: Tensor = gather(features, indices, None, False, *tables)
    return (rows.to(weights.dtype) * gradient.unsqueeze(-2)).sum(-1).to(weights.dtype)


@gather.gradient(keep_gather)
def gather_gradient(
    needed: Sequence[bool], gradient: Tensor, features: Tensor, shape: list[int], *members: Any
) -> Gradients:
    indices, weights, by_distance, *tables = members
    if needed[2] and by_distance:
        raise NotImplementedError("vicino::gather has no gradient for distances; give it weights")
    return (
        gather_backward(gradient, shape, *members) if needed[0] else None,
        None,
        weight_gradient(features, gradient, indices, weights, *tables) if needed[2] else None,
    )


def keep_gather_backward(
    _output: Any, gradient: Tensor, _shape: Any, indices: Tensor, weights: Any, *rest: Any
) -> Any:
    return None if weights is None else gradient, indices, weights, *rest


@gather_backward.gradient(keep_gather_backward)
def second_gather_gradient(
    needed: Sequence[bool], features: Tensor, gradient: Tensor, *members: Any
) -> Gradients:
    indices, weights, _, *tables = members
    return (
        gather(features, *members) if needed[0] else None,
        None,
        None,
        weight_gradient(features, gradient, indices, weights, *tables) if needed[3] else None,
    )


# Distances come first, as in torch.topk.
nearest = Operator(
    f"knn(Tensor points, Tensor queries, SymInt k, {TABLES}) -> (Tensor, Tensor)",
    lambda points, queries, k, *tables: _core.knn(points, queries, k, None, tables)[::-1],
    lambda points, queries, k, *_: _core.fake_knn(points, queries, k)[::-1],
)
nearest_within = Operator(
    f"knn_within(Tensor points, Tensor queries, SymInt k, float max_distance, {TABLES})"
    " -> (Tensor, Tensor)",
    lambda *arguments: with_tables(_core.knn)(*arguments)[::-1],
    lambda points, queries, k, *_: _core.fake_knn(points, queries, k)[::-1],
)


def knn(
    points: Tensor, queries: Tensor, k: int, max_distance: float | None, *tables: Any
) -> tuple[Tensor, Tensor]:
    if max_distance is None:
        squares, indices = nearest(points, queries, k, *tables)
    else:
        squares, indices = nearest_within(points, queries, k, max_distance, *tables)
    return indices, squares


manhattan_neighbours = Operator(
    f"manhattan_neighbours(Tensor points, Tensor queries, SymInt k, {TABLES}) -> Tensor",
    lambda *arguments: with_tables(_core.manhattan_knn)(*arguments)[0],
    lambda points, queries, k, *_: _core.fake_knn(points, queries, k)[0],
    discrete=True,
)


def manhattan_knn(points: Tensor, queries: Tensor, k: int, *tables: Any) -> tuple[Tensor, Tensor]:
    """Indices and L1 distances, which are 0 for a missing neighbour."""
    indices = manhattan_neighbours(points, queries, k, *tables)
    wide = torch.promote_types(torch.promote_types(points.dtype, queries.dtype), torch.float32)
    steps = steps_to(indices, points, queries, wide, *tables)
    return indices, steps.where(steps >= 0, -steps).sum(-1)  # at 0, PyTorch3D's slope is not 0


def steps_to(
    indices: Tensor, points: Tensor, queries: Tensor, dtype: torch.dtype, *tables: Any
) -> Tensor:
    """From each query to each of its neighbours; zero where it has none."""
    neighbours: Tensor = gather(points, indices, None, False, *tables)
    return (neighbours.to(dtype) - queries.unsqueeze(-2)).where((indices >= 0).unsqueeze(-1), 0)


def keep_nearest(output: Any, points: Tensor, queries: Tensor, *rest: Any) -> Any:
    return output[1], points, queries, *rest[-4:]


@nearest_within.gradient(keep_nearest)
@nearest.gradient(keep_nearest)
def distance_gradient(
    needed: Sequence[bool],
    gradient: Tensor,
    _: Any,
    indices: Tensor,
    points: Tensor,
    queries: Tensor,
    *tables: Any,
) -> Gradients:
    steps = steps_to(indices, points, queries, gradient.dtype, *tables)
    terms = 2 * gradient.where(indices >= 0, 0).unsqueeze(-1) * steps
    of_points = None
    if needed[0]:
        of_points = gather_backward(terms, points.shape, indices, None, False, *tables).to(
            points.dtype
        )
    return of_points, -terms.sum(-2).to(queries.dtype) if needed[1] else None


def interpolate(points: Tensor, queries: Tensor, features: Tensor, *tables: Any) -> Any:
    if not is_traced(points, queries, features):
        pool_call(points, queries, features, 0, "max", None, True, *tables).check()
    indices, squares = knn(points, queries, 3, None, *tables)
    weights, by_distance = squares, not needs_gradient(squares)
    if not by_distance:
        # A root has no derivatives at 0, where a query is one of the points or lacks a neighbour.
        squares = steps_to(indices, points, queries, squares.dtype, *tables).square().sum(-1)
        distances = squares.where(squares > 0, 1).sqrt().where(squares > 0, 0)
        closeness = (distances + 1e-8).reciprocal().where(indices >= 0, 0)
        total = closeness.sum(-1, keepdim=True)
        weights = closeness / total.where(total > 0, 1)
    return gather(features, indices, weights, by_distance, *tables)


normals = Operator(
    "normals(Tensor points, Tensor queries, float? radius, SymInt? k, float[]? viewpoint,"
    f" {TABLES}) -> (Tensor, Tensor)",
    with_tables(_core.normals),
    lambda points, queries, *_: _core.fake_normals(points, queries),
)


ball_query = Operator(
    "ball_query(Tensor points, Tensor queries, float radius, SymInt max_neighbors, bool closed,"
    f" {TABLES}) -> (Tensor, Tensor)",
    with_tables(_core.ball_query),
    lambda _points, queries, _radius, k, *_: _core.fake_ball_query(queries, k),
    discrete=True,
)


radius_search = Operator(
    f"radius_search(Tensor points, Tensor queries, float radius, bool closed, {TABLES})"
    " -> (Tensor, Tensor)",
    with_tables(_core.radius_search),
    lambda _points, queries, *_: _core.fake_radius_search(queries, unknown_size()),
    discrete=True,
)


def fake_samples(points: Tensor, count: int, *rest: Any) -> Any:
    *_, point_offsets, _query_offsets = rest
    return _core.fake_farthest_points(points, point_offsets, count)


farthest_points = Operator(
    "farthest_points(Tensor points, SymInt count, SymInt start, Tensor? starts, float ceiling,"
    f" bool ends_at_duplicates, {TABLES}) -> Tensor",
    with_tables(_core.farthest_points),
    fake_samples,
    discrete=True,
)


lift = Operator(
    "lift(Tensor depth, float fx, float fy, float cx, float cy, float scale) -> Tensor",
    _core.lift,
    lambda depth, *_: _core.fake_lift(depth),
)


@lift.gradient(lambda points, depth, *_: (points, depth))
def depth_gradient(_needed: Any, gradient: Tensor, points: Tensor, depth: Tensor) -> Gradients:
    """A point is its ray times its depth."""
    seen = points[..., 2:].isfinite()
    rays = (points / depth.reshape(seen.shape)).where(seen, 0).detach()
    return [(gradient.where(seen, 0) * rays).sum(-1).view(depth.shape).to(depth.dtype)]
