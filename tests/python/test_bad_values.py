"""Each operator of the registry gets each kind of bad value, on the CPU and on a GPU.

An operator or a tensor argument that these tables do not know fails the first test.
"""

import subprocess
import sys

import numpy as np
import pytest

import vicino
from vicino import _core
from vicino._ops import eager

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.random(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def padded(points=40, axes=3):
    return {
        **{"points": floats(2, points, axes), "queries": floats(2, 5, axes)},
        **{"features": floats(2, points, 4), "indices": np.tile(ints(0, 2, -1), (2, 5, 1))},
        **{"point_lengths": ints(points, 9), "query_lengths": ints(5, 3)},
    }


def packed(points=40, axes=3):
    return {
        **{"points": floats(points, axes), "queries": floats(5, axes)},
        **{"features": floats(points, 4), "indices": np.tile(ints(0, 2, -1), (5, 1))},
        **{"point_offsets": ints(0, 9, points), "query_offsets": ints(0, 3, 5)},
    }


# Between them, these reach the scans, the grid, the trees and the kernels for many dimensions.
SMALL = [padded(), packed()]
ALL = [*SMALL, padded(5000), packed(5000), padded(axes=5)]
WITH_BOXES = [batch | {"boxes": floats(*batch["queries"].shape[:-1], 7)} for batch in SMALL]
SITES = np.array([[0, 1, 1, 1], [0, 1, 1, 2], [-1, -1, -1, -1], [1, 1, 1, 1]], np.int32)
WINDOW = {"sites": SITES, "kernel": [3] * 3, "padding": [1] * 3, "shape": [4] * 3}
RUNS = {"qkv": floats(5, 3, 1, 16), "offsets": ints(0, 2, 5)}
MLP = {"parameters": floats(8 * (4 + 4)), "widths": [8], "slopes": [0.0], "epsilons": [1e-5]}


def calls(batches, **options):
    return [batch | options for batch in batches]


# Right calls. Each operator takes those of the arguments that it has.
RIGHT = {
    "ball_pool": [
        *calls(ALL, radius=0.2),
        *calls([padded(5000) | {"queries": floats(2, 300, 3)}], radius=0.05),
        *calls([padded(500) | {"queries": floats(2, 600, 3)}], radius=0.05, max_neighbors=4),
    ],
    "ball_query": calls(ALL, radius=0.2, max_neighbors=4),
    "radius_search": calls(ALL, radius=0.1),
    "knn": calls(ALL, k=2),
    "chamfer": [padded(), padded(5000), padded(axes=5)],
    "normals": calls(ALL[:4], k=4),
    "farthest_points": calls(ALL, count=3),
    "interpolate": ALL,
    "group": [*SMALL, *(b | {"weights": floats(*b["indices"].shape)} for b in SMALL)],
    "voxelize": [*calls(SMALL, size=0.1), *calls(SMALL, size=0.1, capacity=99)],
    "voxel_pool": [
        {"features": floats(3, 2), "voxel_of_point": ints(0, -1, 1), "count": 2, "reduce": "max"},
        {"features": floats(3, 2), "voxel_of_point": ints(-1, -1, -1), "count": 0},
        {"features": floats(3, 2), "voxel_of_point": ints(0, -1, 1), "count": 2, "max_points": 1},
    ],
    "voxel_members": [{"voxel_of_point": ints(0, -1, 1), "count": 2, "max_points": 2}],
    "member_pool": [{"features": floats(40, 2), "indices": np.tile(ints(0, 2, -1), (5, 1))}],
    "window_query": [
        {"points": floats(40, 3), "queries": floats(4, 3), "sites": SITES, "reach": 1}
        | {"indices": np.zeros((2, 3, 3, 3), np.int32), "max_neighbors": 30}
    ],
    "points_in_boxes": WITH_BOXES,
    "box_members": calls(WITH_BOXES, max_points=3),
    "cluster": calls(ALL[:4], radius=0.05),
    "site_pairs": [WINDOW, WINDOW | {"output_sites": SITES[:2]}],
    "merge_sites": [{"sites": SITES}, {"sites": SITES, "stride": [2] * 3, "capacity": 9}],
    "voxel_lookup": calls(SMALL, sites=SITES),
    "to_dense": [{"features": floats(4, 2), "sites": SITES, "shape": [4] * 3, "batch_size": 2}],
    "curve_order": [{"sites": SITES, "hilbert": True}],
    "cloud_sites": [{"cells": np.zeros((40, 3), np.int32), "point_offsets": ints(0, 9, 40)}],
    "attention": [RUNS, RUNS | {"order": ints(4, 0, 1, 1, 3)}],
    "batch_rows": calls([packed()], point_count=40),
    "batch_edges": calls([packed()], point_count=40, most=2),
    "cloud_offsets": [{"batch": ints(0, 0, 1), "batch_y": ints(0, 1, 1)}],
    "grouped_mlp": [
        MLP | {"features": floats(2, 9, 4), "indices": np.tile(ints(*row), (2, 5, 1))}
        for row in ([0], [0, 2, -1], range(9))
    ],
}

# Operators that check no value, and why.
UNCHECKED = {
    "ball_pool_backward": "its forward call has checked them",
    "attention_backward": "its forward call has checked them",
    "group_backward": "its forward call has checked them",
    "grouped_mlp_backward": "its forward call has checked them",
    "window_sites": "site_pairs, which always follows it, checks the same sites",
    "curve_pool": "its order comes from curve_order, which has checked the sites",
    "pool_orders": "its tables come from curve_order and curve_pool",
    "size_offsets": "the search that gets its offsets checks them",
    "sparse_conv": "its tables come from site_pairs",
    "sparse_weight_gradient": "its tables come from site_pairs",
    "sparse_block": "its tables come from site_pairs",
    "sparse_block_backward": "its tables come from site_pairs",
    "sparse_norm": "it reads of the sites only whether a cloud is -1",
    "sparse_norm_backward": "it reads of the sites only whether a cloud is -1",
    **dict.fromkeys(
        ["transformer_block", "transformer_block_backward"],
        "it passes its offsets and order on to attention",
    ),
    "fill_balls": "it copies ball_query's indices",
    "conv2d": "it takes only floats and int8, and any value is valid",
    "conv_transpose2d": "it takes only floats and int8, and any value is valid",
    "box_iou": "any box is valid",
    "nms": "any box, score and class is valid",
    "flood_lists": "it runs only on the CPU; test_box_adapters.py has its bad values",
    "lift": "any depth is valid",
}

# For each argument: a name, a place in the array, and the bad value that goes there.
LENGTHS = [("negative", 1, -1), ("too long", 0, 5001)]
OFFSETS = [("late start", 0, 1), ("decreasing", 1, 6000), ("wrong end", 2, 4)]
BAD = {
    "point_lengths": LENGTHS,
    "query_lengths": LENGTHS,
    "point_offsets": OFFSETS,
    "query_offsets": OFFSETS,
    "indices": [("below -1", 0, -2), ("past its cloud", 0, 40), ("huge", 0, 2**31 - 1)],
    "voxel_of_point": [("below -1", 0, -2), ("past the count", 2, 2)],
    "sites": [
        ("negative cloud", 0, -2),
        ("outside", 1, 4),
        ("negative cell", 2, -1),
        ("repeated", 7, 1),
    ],
    "output_sites": [("negative cloud", 0, -2), ("outside", 1, 4), ("repeated", 7, 1)],
    "batch": [("unsorted", 0, 1), ("negative", 0, -1)],
    "batch_y": [("unsorted", 2, 0)],
}
UNBOUNDED_SITES = [("negative cloud", 0, -2), ("past the limit", 1, 2**30)]
BAD_FOR_ONE = {
    ("merge_sites", "sites"): UNBOUNDED_SITES,
    ("voxel_lookup", "sites"): UNBOUNDED_SITES,
    ("attention", "offsets"): [("negative", 0, -1), ("decreasing", 0, 3), ("too long", 2, 6)],
    ("attention", "order"): [("negative", 0, -1), ("past the rows", 4, 5)],
    ("curve_order", "sites"): [("negative cloud", 0, -2), ("negative", 2, -1), ("far", 1, 65536)],
    ("member_pool", "indices"): BAD["indices"][1:],
    ("window_query", "indices"): BAD["indices"][1:],
    ("window_query", "sites"): [],
    ("voxelize", "points"): [("past the limit", 0, 1e30)],
    ("to_dense", "sites"): [*BAD["sites"][:3], ("past the batch", 0, 2)],
}

# Tensor arguments of which no value is refused.
ANY_VALUE = {"points", "queries", "features", "query_features", "parameters", "weights", "squares"}
ANY_VALUE |= {"boxes", "labels", "rotations", "qkv"}
NEVER_REFUSED = {
    ("window_query", "sites"): "a window may lie outside the table",
    ("cloud_sites", "cells"): "curve_order, which always follows it, checks them",
    ("farthest_points", "starts"): "both back ends clamp it",
    ("voxel_lookup", "clouds"): "a point of a cloud without sites finds nothing",
    ("grouped_mlp", "nearest"): "it comes from knn",
    ("grouped_mlp", "squared_distances"): "it comes from knn",
    ("grouped_mlp", "point_offsets"): "knn has checked them",
    ("grouped_mlp", "query_offsets"): "knn has checked them",
}


def taken(name, arguments):
    names = {parameter.name for parameter in _core.operators[name].parameters}
    return {key: value for key, value in arguments.items() if key in names}


CALLS = [
    (name, number, taken(name, one)) for name in RIGHT for number, one in enumerate(RIGHT[name])
]
CASES = [
    pytest.param(name, right, argument, place, value, id=f"{name}{number}-{argument}-{kind}")
    for name, number, right in CALLS
    for argument in right
    for kind, place, value in BAD_FOR_ONE.get((name, argument), BAD.get(argument, []))
]


def test_no_operator_or_argument_misses_the_tables():
    assert set(_core.operators) == {*RIGHT, *UNCHECKED}
    tried = {(case.values[0], case.values[2]) for case in CASES}
    for name in RIGHT:
        for parameter in _core.operators[name].parameters:
            if parameter.torch_type.startswith("Tensor") and parameter.name not in ANY_VALUE:
                assert (name, parameter.name) in {*tried, *NEVER_REFUSED}


def spoiled(right, argument, place, value):
    bad = right[argument].copy()
    bad.flat[place] = value
    return right | {argument: bad}


def names(argument):
    """What a message must say of it."""
    return {"points": "point 0", "batch": "batch_x"}.get(argument, argument)


def uploaded(arguments):
    return {k: _core.upload(v, 0) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


@pytest.mark.parametrize(("name", "right", "argument", "place", "value"), CASES)
def test_the_cpu_refuses(name, right, argument, place, value):
    getattr(eager, name)(**right)
    with pytest.raises(ValueError, match=names(argument)):
        getattr(eager, name)(**spoiled(right, argument, place, value))


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "right", "argument", "place", "value"), CASES)
def test_a_gpu_reports(name, right, argument, place, value):
    def call_and_wait(arguments):
        getattr(eager, name)(**arguments)
        vicino.synchronize()

    good, bad = uploaded(right), uploaded(spoiled(right, argument, place, value))
    call_and_wait(good)
    culprit = (
        "" if name == "cloud_offsets" else f"in a call of {name} on cuda:0, "
    )  # that one waits
    with pytest.raises(ValueError, match=culprit + names(argument)):
        call_and_wait(bad)
    call_and_wait(good)


@pytest.mark.gpu
def test_a_gpu_reports_the_first_bad_call_once_at_the_next():
    features, bad = _core.upload(floats(9, 4), 0), _core.upload(np.full(100_000, 9), 0)
    good = _core.upload(ints(0), 0)
    rows = eager.group(features, bad)
    with pytest.raises(ValueError, match="in a call of group on cuda:0, indices holds 9;"):
        rows.numpy()  # a copy waits
    assert not rows.numpy().any()

    def until_noticed():
        for _ in range(100_000):
            eager.voxel_pool(features, voxels, count=1)

    voxels = _core.upload(np.zeros(9, int), 0)
    rows = eager.group(features, bad)
    with pytest.raises(ValueError, match="in a call of group"):
        until_noticed()
    assert eager.group(features, good).numpy().shape == (1, 4)


@pytest.mark.gpu
def test_a_gpu_reports_at_exit_what_nobody_collected():
    code = """
import numpy as np
from vicino import _core, _ops
arrays = _core.upload(np.ones((2, 2)), 0), _core.upload(np.array([7]), 0)
rows = _ops.eager.group(*arrays)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "vicino: in a call of group on cuda:0, indices holds 7;" in result.stderr


def test_synchronize_takes_any_name_of_a_device():
    assert vicino.synchronize() is vicino.synchronize("cpu") is vicino.synchronize("cuda") is None
    for wrong in ("gpu", -1, "cuda:x"):
        with pytest.raises(ValueError, match="device is"):
            vicino.synchronize(wrong)
