"""Draws of the searches, and of what is built on them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import cpu_peers
import vicino
from draws.dice import Dice, Draw, Peer, mean_ball, open3d_cloud, spacing
from draws.rows import REDUCTIONS, scatter
from scenes import Array, Case

TREE_AXES = 8  # past these, a peer's tree may visit every point
MOST_PAIRS = 5e6  # of a distance matrix on the CPU
MOST_HITS = 5e5  # in all balls together


def pair(dice: Dice, axes: int | None = None) -> tuple[Array, Array, str]:
    axes = axes or dice.one_of(3, 3, 3, 3, 3, 2, 4, 6, dice.between(1, 16), dice.between(16, 256))
    is_wide = axes > TREE_AXES
    points, text = dice.cloud(dice.size(500, 20_000 if is_wide else 150_000), axes)
    count = dice.size(30, min(20_000, MOST_PAIRS / len(points)) if is_wide else 20_000)
    return points, dice.near(points, count), text


def balls(dice: Dice) -> tuple[Array, Array, float, str]:
    points, queries, text = pair(dice)
    radius = spacing(points, dice.between(2, 300))
    size = mean_ball(points, radius)
    queries = queries[:: int(len(queries) * size / MOST_HITS) + 1].copy()
    return points, queries, radius, f"{len(queries):,} balls of {size:.0f} in {text}"


def matrix(dice: Dice, points: Array, queries: Array) -> Callable[[], torch.Tensor] | None:
    if len(points) * len(queries) > (MOST_PAIRS if dice.on_cpu else 2e9):
        return None
    return partial(torch.cdist, dice.tensor(queries), dice.tensor(points))


def scipy_tree(dice: Dice, points: Array) -> Callable[[], Any] | None:
    spatial = dice.library("scipy.spatial")
    if spatial is None or (points.size > 1e5 * TREE_AXES and points.shape[1] > TREE_AXES):
        return None
    wide = np.ascontiguousarray(points, np.float64)
    return partial(spatial.cKDTree, wide, balanced_tree=False, compact_nodes=False)


def kept(build: Callable[[], Any], indexed: bool) -> Callable[[], Any]:
    return partial(lambda tree: tree, build()) if indexed else build


def nearest(
    dice: Dice, points: Array, queries: Array, k: int, indexed: bool = False, **limit: float
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Calls that give distances and indices."""
    if (pykdtree := dice.library("pykdtree.kdtree")) and points.shape[1] <= 32:
        its_tree = kept(partial(pykdtree.KDTree, np.ascontiguousarray(points)), indexed)
        yield "pykdtree", lambda: its_tree().query(queries, k, **limit)
    if build := scipy_tree(dice, points):
        tree = kept(build, indexed)
        yield "SciPy", lambda: tree().query(queries, k, workers=torch.get_num_threads(), **limit)
    if distances := matrix(dice, points, queries):
        yield "torch", lambda: distances().topk(k, largest=False)


def has_nanoflann(dice: Dice, points: Array) -> bool:
    suits = dice.on_cpu and points.shape[1] == 3 and points.dtype == np.float32
    return suits and cpu_peers.build_nanoflann() is not None


def knn(dice: Dice) -> Draw:
    points, queries, text = pair(dice)
    k = min(dice.one_of(1, 1, 8, 16, dice.between(2, 64), dice.between(32, 1000)), len(points))
    queries, indexed = queries[: int(MOST_HITS / k)], dice.one_of(False, True)

    def peers() -> Iterator[Peer]:
        for name, call in nearest(dice, points, queries, k, indexed):
            yield Peer(name, call, lambda found: found[0] ** 2)
        if has_nanoflann(dice, points) and not indexed:
            batches = np.ascontiguousarray(points[None]), queries[None]
            yield Peer("nanoflann", partial(cpu_peers.nearest_with_nanoflann, *batches, k))

    text = f"{k} nearest to {len(queries):,} in {text}" + ", index built" * indexed
    call = partial(vicino.knn, k=k)
    return Draw(text, len(points), [points, queries], call, peers(), (), lambda _, d: d, indexed)


def ball_query(dice: Dice) -> Draw:
    points, queries, radius, text = balls(dice)
    k = dice.one_of(16, 32, 64)
    # The peers keep a ball's nearest points, and not its first, so only the counts can agree.
    peers = (
        Peer(name, call, lambda found: (found[0] <= radius).sum(-1))
        for name, call in nearest(dice, points, queries, k, distance_upper_bound=radius)
    )
    call = partial(vicino.ball_query, radius=radius, max_neighbors=k)
    text = f"{k} of {text}"
    return Draw(text, len(points), [points, queries], call, peers, [radius], lambda _, n: n)


def radius_search(dice: Dice) -> Draw:
    points, queries, radius, text = balls(dice)

    def peers() -> Iterator[Peer]:
        if tree := scipy_tree(dice, points):
            yield Peer(
                "SciPy",
                lambda: tree().query_ball_point(queries, radius, return_sorted=False),
                lambda lists: [len(ball) for ball in lists],
            )
        if distances := matrix(dice, points, queries):
            yield Peer(
                "torch",
                lambda: (distances() <= radius).nonzero(as_tuple=True),
                lambda hits: hits[0].bincount(minlength=len(queries)),
            )
        if (open3d := dice.library("open3d")) and points.shape[1] == 3:
            among, asked = (open3d.core.Tensor(a.copy()) for a in (points, queries))

            def with_open3d() -> Any:
                index = open3d.core.nns.NearestNeighborSearch(among)
                index.fixed_radius_index(radius)
                return index.fixed_radius_search(asked, radius, sort=False)

            yield Peer("Open3D", with_open3d, lambda found: np.diff(found[2].numpy()))

    call = partial(vicino.radius_search, radius=radius)
    arrays = [points, queries]
    return Draw(text, len(points), arrays, call, peers(), [radius], lambda _, ends: np.diff(ends))


def ball_pool(dice: Dice) -> Draw:
    points, queries, radius, text = balls(dice)
    (features, channels), reduce = dice.features(len(points), 64), dice.one_of(*REDUCTIONS)
    values = dice.tensor(features)

    def pool(rows: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
        return scatter(values.index_select(0, members), rows, len(queries), reduce)

    def peers() -> Iterator[Peer]:
        if has_nanoflann(dice, points) and reduce == "max" and features.dtype == np.float32:
            case = Case(points[None].copy(), queries[None], features[None], radius)
            yield Peer("nanoflann", partial(cpu_peers.with_nanoflann, case))
        if (tree := scipy_tree(dice, points)) and (other := scipy_tree(dice, queries)):

            def with_scipy() -> torch.Tensor:
                hits = other().sparse_distance_matrix(tree(), radius, output_type="ndarray")
                return pool(dice.tensor(hits["i"].copy()), dice.tensor(hits["j"].copy()))

            yield Peer("SciPy", with_scipy)
        if distances := matrix(dice, points, queries):
            yield Peer("torch", lambda: pool(*(distances() <= radius).nonzero().T))

    call = partial(vicino.ball_pool, radius=radius, reduce=reduce)
    numbers = radius, REDUCTIONS.index(reduce)
    text = f"{reduce} of {channels}, {text}"
    return Draw(text, len(points), [points, queries, features], call, peers(), numbers)


def normals(dice: Dice) -> Draw:
    points, text = dice.cloud(dice.size(500, 30_000))
    k = dice.between(8, 40)

    def peers() -> Iterator[Peer]:
        if open3d := dice.library("open3d"):
            cloud, search = open3d_cloud(open3d, points), open3d.geometry.KDTreeSearchParamKNN(k)
            estimate = partial(cloud.estimate_normals, search)
            yield Peer("Open3D", estimate, lambda _: abs(np.asarray(cloud.normals)))
        if gicp := dice.library("small_gicp"):
            its_cloud = gicp.PointCloud(points.astype(np.float64))
            threads = torch.get_num_threads()
            estimate = partial(gicp.estimate_normals, its_cloud, None, k, threads)
            yield Peer("small_gicp", estimate, lambda _: abs(its_cloud.normals()[:, :3]))
        xyz = dice.tensor(points)
        for name, search in nearest(dice, points, points, k):

            def fit(search: Callable[[], Any] = search) -> Any:
                near = xyz[torch.as_tensor(search()[1]).long()]
                near = near - near.mean(1, keepdim=True)
                return torch.linalg.eigh(near.mT @ near).eigenvectors[..., 0]

            yield Peer(name, fit, abs)
            break  # the fit takes most of the time

    call = partial(vicino.normals, k=k)
    text = f"{k} nearest in {text}"
    return Draw(text, len(points), [points, points], call, peers(), [k], lambda n, _: abs(n))


def chamfer(dice: Dice) -> Draw:
    points, queries, text = pair(dice)
    points = points[:: len(points) // 30_000 + 1]

    def mean_squares(distances: torch.Tensor) -> torch.Tensor:
        return distances.amin(0).square().mean() + distances.amin(1).square().mean()

    def both(there: Callable[[], Any], back: Callable[[], Any]) -> Any:
        return (there()[0] ** 2).mean() + (back()[0] ** 2).mean()

    def peers() -> Iterator[Peer]:
        ways_back = dict(nearest(dice, queries, np.ascontiguousarray(points), 1))
        for name, there in nearest(dice, points, queries, 1):
            if name != "torch":
                yield Peer(name, partial(both, there, ways_back[name]))
        if distances := matrix(dice, points, queries):
            yield Peer("torch", lambda: mean_squares(distances()))

    text = f"{len(queries):,} and {len(points):,} of {text}"
    return Draw(text, len(points), [points, queries], vicino.chamfer, peers())


def farthest_points(dice: Dice) -> Draw:
    points, _, text = pair(dice)
    count = dice.between(16, min(4096, len(points) / 8, 2e8 / points.size))
    xyz = dice.tensor(points)

    def coverage(samples: Array) -> Any:
        """Peers start elsewhere, or round otherwise. To a factor of two, they cover as well."""
        return vicino.knn(samples.astype(points.dtype), points, 1)[1].max() ** 0.01

    def with_torch() -> torch.Tensor:
        squares, rows = torch.full_like(xyz[:, 0], torch.inf), [xyz.new_zeros(1, dtype=torch.long)]
        while len(rows) < count:
            squares = squares.minimum((xyz - xyz[rows[-1]]).square().sum(1))
            rows.append(squares.argmax(0, keepdim=True))
        return torch.cat(rows)

    def peers() -> Iterator[Peer]:
        floats = np.ascontiguousarray(points, np.float32)
        if fpsample := dice.library("fpsample"):
            if points.shape[1] <= TREE_AXES:
                height = 3 if len(points) < 3000 else 5 if len(points) < 30_000 else 7
                call = partial(fpsample.bucket_fps_kdline_sampling, floats, count, height, 0)
            else:
                call = partial(fpsample.fps_sampling, floats, count, 0)
            yield Peer("fpsample", call, lambda rows: coverage(points[rows]))
        if not fpsample or points.shape[1] > TREE_AXES:
            yield Peer("torch", with_torch, lambda rows: coverage(points[rows.cpu().numpy()]))

    call = partial(vicino.farthest_points, count=count)
    text = f"{count:,} of {text}"
    return Draw(text, len(points), [points], call, peers(), (), lambda r: coverage(points[r]))


def interpolate(dice: Dice) -> Draw:
    points, queries, text = pair(dice, 3)
    features, channels = dice.features(len(points))
    values = dice.tensor(features)

    def blend(search: Callable[[], Any]) -> torch.Tensor:
        distances, rows = map(torch.as_tensor, search())
        weights = 1 / (distances + 1e-8)
        weights = (weights / weights.sum(1, keepdim=True)).to(values.dtype)
        return torch.nn.functional.embedding_bag(
            rows.long(), values, mode="sum", per_sample_weights=weights
        )

    peers = (Peer(name, partial(blend, call)) for name, call in nearest(dice, points, queries, 3))
    text = f"{channels} at {len(queries):,} in {text}"
    return Draw(text, len(points), [points, queries, features], vicino.interpolate, peers)


def cluster(dice: Dice) -> Draw:
    points, text = dice.cloud(dice.size(500, 50_000), dice.one_of(3, 3, 3, 2))
    radius = spacing(points, dice.between(2, 30))
    while len(points) * mean_ball(points, radius) > 2 * MOST_HITS:
        points = points[::2]

    def sizes(labels: Any) -> Any:
        return np.bincount(labels)[np.asarray(labels)]

    def peers() -> Iterator[Peer]:
        if (open3d := dice.library("open3d")) and points.shape[1] == 3:
            dbscan = open3d_cloud(open3d, points).cluster_dbscan
            yield Peer("Open3D", partial(dbscan, radius, 1), sizes)
        if tree := scipy_tree(dice, points):
            sparse, graphs = dice.library("scipy.sparse"), dice.library("scipy.sparse.csgraph")

            def with_scipy() -> Any:
                pairs = tree().query_pairs(radius, output_type="ndarray")
                edges = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (len(points),) * 2)
                return graphs.connected_components(edges, directed=False)[1]

            yield Peer("SciPy", with_scipy, sizes)

    call = partial(vicino.cluster, radius=radius)
    text = f"{len(points):,} with balls of {mean_ball(points, radius):.0f}, of {text}"
    return Draw(text, len(points), [points], call, peers(), [radius], sizes)


OPERATORS = {
    draw.__name__: draw
    for draw in [
        knn,
        ball_query,
        radius_search,
        ball_pool,
        normals,
        chamfer,
        farthest_points,
        interpolate,
        cluster,
    ]
}
