"""Every operator and layer under each of torch's transforms: the right value, or a clear error."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

import vicino
from vicino import nn
from vicino._watch import operators
from vicino.compat import pytorch3d, torch_cluster
from vicino.compat._boxes import box_members
from vicino.compat._packed import Pair, from_ends
from vicino.compat.spconv import pytorch as spconv

POINTS, QUERIES, FEATURES = (2, 24, 3), (2, 5, 3), (2, 24, 2)
SEARCH, POOL = [POINTS, QUERIES], [POINTS, QUERIES, FEATURES]
IMAGE, WEIGHT = (2, 3, 6, 5), (4, 3, 3, 3)
FORWARD = {"dual", "jvp", "dual_in_a_graph"}


class Row(NamedTuple):
    make: Callable  # returns the function or the layer
    shapes: list
    refused: set = FORWARD
    dtype: torch.dtype = torch.float64
    operator: str | None = None  # in torch.ops.vicino


def plain(function, *arguments, **options):
    return Row(lambda: function, *arguments, **options)


def as_edges(points, queries):
    x, y = points.flatten(0, -2), queries.flatten(0, -2)
    return torch_cluster.radius(x, y, 2.0, max_num_neighbors=3, batch_size=1)


def as_batch_rows(points, queries):
    x, y = points.flatten(0, -2), queries.flatten(0, -2)
    ends = (torch.full((1,), len(rows), device=x.device) for rows in (x, y))
    pair = Pair(x, y, *from_ends(*ends))
    return pair.in_batch(pair.search(vicino.ball_query, 0.5, 3)[0])


def with_holes(depth):
    return vicino.lift(depth - 0.3, (5, 5, 2, 2)).nan_to_num()


def on_an_index():
    points = torch.rand(POINTS, generator=torch.Generator().manual_seed(1), device="cpu")
    index = vicino.PointIndex(points.to(torch.empty(0).device, torch.float64), 0.5)
    return lambda queries, features: vicino.interpolate(index, queries, features)


def grouped(features):
    return vicino.group(features, torch.arange(-1, 9, device=features.device).view(2, 5))


def pooled_in_voxels(reduce, **options):
    def pool(points, features):
        _, voxels = vicino.voxelize(points, 0.5, capacity=9)
        return vicino.voxel_pool(features, voxels, 9, reduce=reduce, **options)

    return pool


def on_sparse_maps(features, weight, bias):
    steps = torch.arange(6, dtype=torch.int32, device=features.device)
    sites = torch.stack([steps * 0, steps, steps // 2, steps % 2], 1)
    same = vicino.SparseMap(sites, 3, submanifold=True)
    down = vicino.SparseMap(sites, 3, stride=2, capacity=20)
    hidden = vicino.sparse_conv(features, weight, same, bias, activation="silu")
    coarse = vicino.sparse_conv(hidden, weight / 4, down, bias)
    return vicino.sparse_conv(coarse, weight / 8, down, residual=hidden, inverse=True) / 4


def few_sites(device):
    steps = torch.arange(6, dtype=torch.int32, device=device)
    return torch.stack([steps % 2, steps // 3, steps % 2, steps * 0], 1)


def as_dense(features):
    return spconv.SparseConvTensor(features, few_sites(features.device), [2, 2, 1], 2).dense()


def between_centres(features, points):
    """Each point stays clear of the planes through the centres, where the slope jumps."""
    return vicino.interpolate_voxels(features, few_sites(points.device), points * 0.6 + 0.7, 1)


def in_windows(reduce):
    def pool(features):
        windows = torch.arange(12, dtype=torch.int32, device=features.device).view(4, 3) % 7 - 1
        return operators(features).member_pool(features, windows, reduce=reduce, has_gaps=True)[0]

    return pool


def near_in_a_table(points):
    points, sites = points.float(), few_sites(points.device)
    table = torch.arange(8, dtype=torch.int32, device=points.device).view(2, 2, 2, 1) % 6
    options = {"reach": [1, 1, 1], "radius": 0.7, "max_neighbors": 2}
    return operators(points).window_query(points, points, sites, table, **options)


def flooded(values):
    labels = (values[:, 0] > 0.5).int().cpu()
    rows = torch.arange(6, dtype=torch.int32, device="cpu")
    spans = torch.stack([rows // 2, rows * 0 + 3], 1)
    return operators(labels).flood_lists(labels, rows, spans).to(values.device)


def in_patches(qkv):
    order = torch.arange(8, device=qkv.device) * 5 % 6
    return vicino.attention(qkv, torch.arange(3, device=qkv.device) * 4, order=order)


def pooled_along_a_curve(points):
    cells, ops = (points.detach().abs() * 4).int(), operators(points)
    sites = ops.cloud_sites(cells, torch.arange(3, device=points.device) * 3)
    order = vicino.curve_order(sites)
    parents = ops.curve_pool(sites, order, clouds=2, stride=2, capacity=6)[2]
    return ops.pool_orders(order[:, None], parents, count=6)


class Edges(torch.nn.Module):
    """It has no kink, which a difference of gradients would step over."""

    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv2d(4, 5, 1), torch.nn.BatchNorm2d(5)
        self.mlp = without_running_statistics(torch.nn.Sequential(*layers))

    def forward(self, x):
        indices = torch.arange(-1, 23, device=x.device).expand(2, 24).unsqueeze(-1)
        return nn.grouped_mlp(self.mlp, indices, x, query_features=x, relative=True)


class SparseBlock(torch.nn.Module):
    """Its last site is padding."""

    def __init__(self):
        super().__init__()
        self.layer = nn.SparseConv(2, 2, 3, submanifold=True, norm=True, activation="silu")
        without_running_statistics(self.layer)

    def forward(self, features):
        steps = torch.arange(6, dtype=torch.int32, device=features.device)
        sites = torch.stack([-(steps // 5), steps // 2, steps % 2, steps * 0], 1)
        x = nn.SparseTensor(features, sites)
        return self.layer(x, residual=x).features


ONCE = FORWARD | {"second"}
NO_GRADIENT = ONCE | {"reverse", "func_grad", "vmap_then_grad", "compiled", "checkpointed"}
TABLE = {
    "ball_pool": plain(lambda *t: vicino.ball_pool(*t, 0.5), POOL, ONCE, operator="ball_pool"),
    "ball_pool mean": plain(
        lambda *t: vicino.ball_pool(*t, 0.5, reduce="mean", point_lengths=[24, 9]),
        POOL,
        ONCE,
        operator="ball_pool",
    ),
    "ball_query": plain(
        lambda *t: vicino.ball_query(*t, 0.5, 4), SEARCH, set(), operator="ball_query"
    ),
    "radius_search": plain(
        lambda *t: vicino.radius_search(*t, 2.0), SEARCH, set(), operator="radius_search"
    ),
    "radius_search as torch_cluster's": plain(as_edges, SEARCH, set(), operator="batch_edges"),
    "ball_query on a packed batch": plain(as_batch_rows, SEARCH, set(), operator="size_offsets"),
    "knn": plain(lambda *t: vicino.knn(*t, 3), SEARCH, operator="knn"),
    "knn within": plain(
        lambda *t: vicino.knn(*t, 3, max_distance=0.3)[1].clamp(max=1),
        SEARCH,
        operator="knn",
    ),
    "knn by the L1 norm": plain(
        lambda points, queries: pytorch3d.knn_points(queries, points, norm=1, K=3).dists,
        SEARCH,
        operator="knn",
    ),
    "chamfer": plain(vicino.chamfer, SEARCH, operator="knn"),
    "normals": plain(
        lambda *t: vicino.normals(*t, k=5, viewpoint=(0, 0, 9)),
        SEARCH,
        NO_GRADIENT,
        operator="normals",
    ),
    "farthest_points": plain(
        lambda t: vicino.farthest_points(t, 6), [POINTS], set(), operator="farthest_points"
    ),
    "group": plain(grouped, [FEATURES], operator="group"),
    "interpolate": plain(vicino.interpolate, POOL, operator="group"),
    "interpolate short": plain(
        lambda *t: vicino.interpolate(*t, point_lengths=[2, 0]), POOL, operator="group"
    ),
    "lift": plain(with_holes, [(2, 5, 6)], operator="lift"),
    "conv2d": plain(
        lambda *t: vicino.conv2d(*t, padding=1, activation="silu"),
        [IMAGE, WEIGHT, (4,)],
        dtype=torch.float32,
        operator="conv2d",
    ),
    "conv_transpose2d": plain(
        lambda *t: vicino.conv_transpose2d(*t, 2, 1, 1, activation="silu"),
        [IMAGE, (3, 4, 3, 3), (4,)],
        dtype=torch.float32,
        operator="conv_transpose2d",
    ),
    "voxelize": plain(
        lambda t: vicino.voxelize(t, 0.3, capacity=40), [POINTS], set(), operator="voxelize"
    ),
    "voxel_pool": plain(pooled_in_voxels("mean"), [POINTS, FEATURES], operator="voxel_pool"),
    "voxel_pool max": plain(pooled_in_voxels("max"), [POINTS, FEATURES], operator="voxel_pool"),
    "voxel_pool with a cap": plain(
        pooled_in_voxels("mean", max_points=2), [POINTS, FEATURES], operator="voxel_pool"
    ),
    "voxel_pool of lists": plain(in_windows("mean"), [(6, 2)], operator="member_pool"),
    "voxel_members": plain(
        lambda t: vicino.voxel_members(vicino.voxelize(t, 0.5, capacity=9)[1], 9, 2),
        [POINTS],
        set(),
        operator="voxel_members",
    ),
    "to_dense": plain(
        lambda t: vicino.to_dense(t, few_sites(t.device), (2, 2, 1), 2),
        [(6, 2)],
        operator="to_dense",
    ),
    "merge_sites": plain(
        lambda t: vicino.merge_sites(vicino.voxelize(t, 0.2, capacity=40)[0], 2, capacity=30),
        [POINTS],
        set(),
        operator="merge_sites",
    ),
    "interpolate_voxels": plain(between_centres, [(6, 2), QUERIES], operator="voxel_lookup"),
    "box_iou": plain(vicino.box_iou, [(4, 7), (3, 7)], NO_GRADIENT, operator="box_iou"),
    "nms": plain(
        lambda *t: vicino.nms(*t, 0.05, capacity=6), [(9, 7), (9,)], set(), operator="nms"
    ),
    "points_in_boxes": plain(
        vicino.points_in_boxes, [POINTS, (2, 4, 7)], set(), operator="points_in_boxes"
    ),
    "points_in_boxes as lists": plain(
        lambda *t: box_members(*t, max_points=2), [POINTS, (2, 4, 7)], set(), operator="box_members"
    ),
    "ball_query in a table": plain(near_in_a_table, [(6, 3)], set(), operator="window_query"),
    "cluster": plain(lambda t: vicino.cluster(t, 0.3), [POINTS], set(), operator="cluster"),
    "cluster along lists": plain(flooded, [(6, 2)], set(), operator="flood_lists"),
    "sparse_conv": plain(
        on_sparse_maps, [(6, 2), (2, 3, 3, 3, 2), (2,)], dtype=torch.float32, operator="sparse_conv"
    ),
    "attention": plain(in_patches, [(7, 3, 1, 16)], ONCE, torch.float32, "attention"),
    "curve_order": plain(
        lambda t: vicino.curve_order(vicino.voxelize(t, 0.3, capacity=40)[0], "hilbert"),
        [POINTS],
        set(),
        operator="curve_order",
    ),
    "curve_order and pooling": plain(pooled_along_a_curve, [(6, 3)], set(), operator="curve_pool"),
    "SparseMap": plain(
        lambda t: vicino.SparseMap(vicino.voxelize(t, 0.3, capacity=40)[0], 2, capacity=99).sites,
        [POINTS],
        set(),
        operator="window_sites",
    ),
    "sparse_conv to a dense grid": plain(as_dense, [(6, 2)], operator="to_dense"),
    "SparseConv": Row(SparseBlock, [(6, 2)], dtype=torch.float32, operator="sparse_conv"),
    "PointIndex": Row(on_an_index, [QUERIES, FEATURES], operator="knn"),
    "BallPool": Row(lambda: nn.BallPool(2, 0.5, reduce="min"), POOL, ONCE, operator="ball_pool"),
    "Conv2d": Row(lambda: nn.Conv2d(3, 4, 3), [IMAGE], dtype=torch.float32, operator="conv2d"),
    "SetAbstraction": Row(
        lambda: nn.SetAbstraction(5, 0.5, 4, 2, [4, 3]).eval(),
        [POINTS, FEATURES],
        operator="ball_query",
    ),
    "SetAbstraction of one layer": Row(
        lambda: nn.SetAbstraction(None, 0.5, 9, 2, [4]).eval(),
        [POINTS, FEATURES],
        operator="ball_query",
    ),
    "SetAbstraction training": Row(
        lambda: without_running_statistics(nn.SetAbstraction(30, 0.5, 4, 2, [4])),
        [POINTS, FEATURES],
        operator="ball_query",
    ),
    "SetAbstraction fused": Row(
        lambda: nn.SetAbstraction(5, 0.5, 4, 2, [4, 3]).eval(),
        [POINTS, FEATURES],
        dtype=torch.float32,
    ),
    "grouped_mlp": Row(Edges, [FEATURES], dtype=torch.float32, operator="grouped_mlp"),
    "FeaturePropagation": Row(lambda: nn.FeaturePropagation(2, [3]).eval(), POOL, operator="knn"),
}
NOT_OPERATORS = {
    "ConvConfig",
    "Kernel",
    "PointTransformerV3",  # a whole model, which reads its clouds' sizes on the host
    "SparseTensor",
    "TileConfig",
    "conv_configs",
    "optimize",
    "export",
    "load",
    "Network",
    "synchronize",
    "tune_conv2d",
    "tune_sparse_conv",
}


def without_running_statistics(layer):
    """torch.func refuses to update them, in torch's own layers too."""
    return torch.func.replace_all_batch_norm_modules_(layer)


class Subject(torch.nn.Module):
    def __init__(self, row, device):
        super().__init__()
        torch.manual_seed(0)
        with torch.device(device):
            self.function = row.make()
        self.to(row.dtype)
        self.row, self.device = row, device
        self.inputs, self.others = self.draw(), self.draw()
        self.step, self.tolerance = (1e-6, 1e-5) if row.dtype == torch.float64 else (1e-2, 2e-2)

    def draw(self):
        return tuple(torch.rand(shape).to(self.device, self.row.dtype) for shape in self.row.shapes)

    def forward(self, *inputs):
        return tuple(t.nan_to_num() for t in tree_leaves(self.function(*inputs)))

    def loss(self, *inputs):
        """Not linear, so that second derivatives pass through every gradient."""
        total = sum(0 * tensor.sum() for tensor in inputs)
        return total + sum((out.to(total.dtype) + 1).square().mean() for out in self(*inputs))

    def gradient(self, *inputs, loss=None, **options):
        leaves = [t if t.requires_grad else t.clone().requires_grad_() for t in inputs]
        return torch.autograd.grad((loss or self.loss)(*leaves), leaves, **options)

    def along_others(self, gradient):
        return sum(
            (g * direction).sum() for g, direction in zip(gradient, self.others, strict=True)
        )

    def expect_slope(self, slope, function):
        """Beside a central difference along `others`."""
        pairs = list(zip(self.inputs, self.others, strict=True))
        low, high = (function(*(t + h * d for t, d in pairs)) for h in (-self.step, self.step))
        expected = (high - low).detach() / (2 * self.step)
        assert_close(slope.detach(), expected, rtol=self.tolerance, atol=self.tolerance)

    def expect_same(self, function):
        """On inputs that a tracer has not seen."""
        assert_close(function(*self.others), self(*self.others))


def reverse(s):
    s.expect_slope(s.along_others(s.gradient(*s.inputs)), s.loss)


def func_grad(s):
    gradient = torch.func.grad(s.loss, tuple(range(len(s.inputs))))(*s.inputs)
    assert_close(gradient, s.gradient(*s.inputs))


def second(s):
    def slope(*inputs):
        return s.along_others(s.gradient(*inputs, create_graph=True))

    curvature = s.gradient(*s.inputs, loss=lambda *t: slope(*t) + sum(0 * x.sum() for x in t))
    s.expect_slope(s.along_others(curvature), slope)


def dual(s, loss=None):
    with forward_ad.dual_level(), torch.no_grad():
        out = (loss or s.loss)(*map(forward_ad.make_dual, s.inputs, s.others))
        slope = forward_ad.unpack_dual(out).tangent
    s.expect_slope(slope, s.loss)


def graph_of(function, inputs, **options):
    graph = make_fx(lambda given: function(*given), **options)(inputs)
    return lambda *others: graph(others)


def dual_in_a_graph(s):
    dual(s, graph_of(s.loss, s.inputs))


def jvp(s):
    s.expect_slope(torch.func.jvp(s.loss, s.inputs, s.others)[1], s.loss)


def stacked(*tuples):
    return tuple(map(torch.stack, zip(*tuples, strict=True)))


def vmap(s):
    assert_close(torch.vmap(s)(*stacked(s.inputs, s.others)), stacked(s(*s.inputs), s(*s.others)))


def vmap_then_grad(s):
    both = s.gradient(*stacked(s.inputs, s.others), loss=lambda *t: torch.vmap(s.loss)(*t).sum())
    assert_close(both, stacked(s.gradient(*s.inputs), s.gradient(*s.others)))


def functionalize(s):
    s.expect_same(torch.func.functionalize(s))


def traced_by(name, **options):
    def transform(s):
        s.expect_same(graph_of(s, s.inputs, **options))

    transform.__name__ = name
    return transform


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.seen.add(function.name())
        return function(*arguments, **options or {})


def dispatch_mode(s):
    with Recorder() as recorder, torch.no_grad():
        result = s(*s.inputs)
    assert_close(result, s(*s.inputs))
    assert s.row.operator is None or f"vicino::{s.row.operator}" in recorder.seen


def export(s):
    s.expect_same(torch.export.export(s, s.inputs, strict=False).module())


def compiled(s):
    torch.compiler.reset()
    whole = s.row.operator is not None
    loss = torch.compile(s.loss, fullgraph=whole, backend="aot_eager")
    assert_close(loss(*s.inputs), s.loss(*s.inputs))
    assert_close(s.gradient(*s.inputs, loss=loss), s.gradient(*s.inputs))


def autocast(s):
    narrow = copy.copy(s).float()
    inputs = tree_map_only(torch.Tensor, torch.Tensor.float, s.inputs)
    with torch.autocast(s.device):
        result = narrow(*inputs)
    assert_close(result, narrow(*inputs), rtol=0.05, atol=0.05, check_dtype=False)


def checkpointed(s):
    for reentrant in (False, True):
        leaves = [tensor.clone().requires_grad_() for tensor in s.inputs]
        checkpoint(s.loss, *leaves, use_reentrant=reentrant).backward()
        assert_close(tuple(leaf.grad for leaf in leaves), s.gradient(*s.inputs))


TRANSFORMS = [
    reverse,
    func_grad,
    second,
    dual,
    dual_in_a_graph,
    jvp,
    vmap,
    vmap_then_grad,
    functionalize,
    traced_by("make_fx"),
    traced_by("make_fx_early", pre_dispatch=True),
    dispatch_mode,
    export,
    compiled,
    autocast,
    checkpointed,
]


@pytest.mark.usefixtures("data_dependent_sizes")
@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: transform.__name__)
@pytest.mark.parametrize("name", TABLE)
def test_right_or_refused(device, name, transform):
    # A compiler may wrap the error.
    kind = RuntimeError if transform is compiled else NotImplementedError
    refusal = pytest.raises(kind, match=r"vicino::\w+ has no ")
    with refusal if transform.__name__ in TABLE[name].refused else nullcontext():
        transform(Subject(TABLE[name], device))


def test_no_operator_or_layer_misses_the_table():
    assert {name.split()[0] for name in TABLE} == {*vicino.__all__, *nn.__all__} - NOT_OPERATORS
    with Recorder() as recorder:
        for row in TABLE.values():
            subject = Subject(row, "cpu")
            (subject if "reverse" in row.refused else subject.gradient)(*subject.inputs)
    # These two stand for torch's own inside the graphs of `optimize`. No user's call reaches them.
    names = {*torch._C._dispatch_get_all_op_names()} - {"vicino::batch_norm", "vicino::upsample2d"}
    assert {name for name in names if name.startswith("vicino::")} <= recorder.seen
