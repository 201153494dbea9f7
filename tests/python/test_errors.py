"""Bad input raises ValueError or TypeError, naming the argument."""

import numpy as np
import pytest
import torch

import vicino
from vicino.compat.pytorch3d import knn_points


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


GOOD = {
    "points": zeros(2, 5, 3),
    "queries": zeros(2, 4, 3),
    "features": zeros(2, 5, 7),
    "radius": 1,
}
PACKED = {
    "points": zeros(5, 3),
    "queries": zeros(4, 3),
    "features": zeros(5, 7),
    "point_offsets": [0, 2, 5],
    "query_offsets": [0, 1, 4],
}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"queries": zeros(2, 4, 2)}, ValueError, r"queries has shape \(2, 4, 2\), but .* as many"),
        ({"points": zeros(2, 5, 1025)}, ValueError, "from 1 to 1024 coordinates"),
        ({"points": zeros(3)}, ValueError, r"points has shape \(3,\)"),
        ({"points": zeros()}, ValueError, r"points has shape \(\)"),
        ({"points": zeros(1, 1, 1, 5, 3)}, ValueError, r"points has shape \(1, 1, 1, 5, 3\)"),
        ({"points": zeros(1, 1, 1, 1, 1, 5, 3)}, ValueError, "points has 7 axes"),
        ({"queries": zeros(3, 4, 3)}, ValueError, "queries has a batch of 3, but points .* 2"),
        ({"queries": zeros(4, 3)}, ValueError, "both or neither must have a batch axis"),
        ({"features": zeros(2, 7, 5)}, ValueError, r"features has shape \(2, 7, 5\)"),
        ({"features": zeros(2, 7)}, ValueError, "features has shape"),
        ({"features": zeros(2, 5, 0)}, ValueError, "features has 0 channels"),
        ({"points": zeros(2, 5, 3, dtype=np.int64)}, TypeError, "points is int64"),
        ({"features": zeros(2, 5, 7, dtype=np.uint8)}, TypeError, "features is .*uint8"),
        ({"features": zeros(2, 5, 7, dtype=np.complex64)}, TypeError, "features is .*complex64"),
        ({"queries": [[0, 0, 0]]}, TypeError, "queries is of type list"),
        ({"features": None}, TypeError, "features is of type NoneType"),
        ({"radius": -0.5}, ValueError, "radius is -0.5"),
        ({"radius": float("nan")}, ValueError, "radius is nan"),
        ({"radius": "1"}, TypeError, "radius is of type str"),
        ({"reduce": "avg"}, ValueError, "reduce is 'avg'; it must be 'max'"),
        ({"reduce": max}, TypeError, "reduce is of type"),
        ({"max_neighbors": 0}, ValueError, "max_neighbors is 0"),
        ({"max_neighbors": 2.0}, TypeError, "max_neighbors is of type float"),
        ({"point_lengths": [5, 6]}, ValueError, r"point_lengths\[1\] is 6; it must be from 0 to 5"),
        ({"query_lengths": [-1, 0]}, ValueError, r"query_lengths\[0\] is -1"),
        ({"point_lengths": [5]}, ValueError, "point_lengths has 1 entries"),
        ({"point_lengths": 5}, ValueError, "point_lengths has shape"),
        ({"point_lengths": [1.5, 2]}, TypeError, "point_lengths is float64"),
        ({"point_offsets": [0, 5, 10]}, ValueError, r"with point_offsets it must be \(N, 3\)"),
        (PACKED | {"point_lengths": [1, 1]}, ValueError, "both given"),
        (PACKED | {"query_offsets": None}, ValueError, "query_offsets is missing"),
        (PACKED | {"query_offsets": [0, 4]}, ValueError, "query_offsets has a batch of 1"),
        (PACKED | {"point_offsets": [0, 2, 4]}, ValueError, "must run from 0 to 5"),
        (PACKED | {"point_offsets": [0, 7, 5]}, ValueError, "must not decrease"),
        (PACKED | {"point_offsets": []}, ValueError, "point_offsets has 0 entries"),
    ],
)
def test_bad_arguments(kind, change, error, message):
    arguments = {
        name: torch.from_numpy(value).to(kind)
        if kind != "numpy" and isinstance(value, np.ndarray)
        else value
        for name, value in (GOOD | change).items()
    }
    with pytest.raises(error, match=message):
        vicino.ball_pool(**arguments)


def test_mixed_kinds():
    with pytest.raises(TypeError, match="features is a torch tensor, but points is a NumPy array"):
        vicino.ball_pool(**GOOD | {"features": torch.zeros(2, 5, 7)})


def test_tensors_without_plain_memory():
    points = torch.zeros(5, 3)
    with pytest.raises(ValueError, match="queries is on meta"):
        vicino.ball_pool(points, points.to("meta"), points, 1)
    for features in (points.to_sparse(), torch.complex(points, points).conj().imag):
        with pytest.raises(TypeError, match="features is a sparse, nested or lazily negated"):
            vicino.ball_pool(points, points, features, 1)


@pytest.mark.gpu
def test_mixed_devices():
    points = torch.zeros(1, 5, 3)
    with pytest.raises(ValueError, match="queries is on cpu, but points is on cuda:0"):
        vicino.ball_pool(points.cuda(), points, points.cuda(), 1)
    with pytest.raises(ValueError, match="point_lengths is on cuda:0, but its batch is on cpu"):
        vicino.ball_pool(points, points, points, 1, point_lengths=torch.tensor([5]).cuda())


def test_misuse_of_an_index():
    indexed = GOOD | {"points": vicino.PointIndex(GOOD["points"], 1)}
    with pytest.raises(
        ValueError, match=r"radius is 1\.5, but the PointIndex was built for at most 1"
    ):
        vicino.ball_pool(**indexed | {"radius": 1.5})
    with pytest.raises(ValueError, match="pass them when you build it"):
        vicino.ball_pool(**indexed, point_lengths=[1, 1])
    with pytest.raises(ValueError, match="features has shape"):
        vicino.ball_pool(**indexed | {"features": zeros(2, 4, 7)})
    with pytest.raises(ValueError, match="radius is -1"):
        vicino.PointIndex(GOOD["points"], -1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: vicino.chamfer(x, x),
        lambda x: vicino.knn(x[0], x[0], 1),
        lambda x: vicino.farthest_points(x, 2),
        lambda x: vicino.ball_pool(x, x, x, 1),
        vicino.PointIndex,
    ],
)
def test_clouds_with_their_coordinates_first_are_refused(call):
    call(torch.rand(2, 3, 16))
    with pytest.raises(ValueError, match="coordinates are the last axis, so transpose it"):
        call(torch.rand(2, 3, 17))


def test_three_points_pass_in_a_packed_batch_and_in_an_adapter():
    x = torch.rand(3, 64)
    packed = vicino.knn(x, x, 1, point_offsets=[0, 3], query_offsets=[0, 3])[0]
    assert (
        packed.flatten().tolist()
        == knn_points(x[None], x[None]).idx.flatten().tolist()
        == [0, 1, 2]
    )


def test_an_index_of_too_many_points_is_refused_before_they_are_copied():
    for points in (np.broadcast_to(np.zeros(3), (10**13, 3)), torch.zeros(3).expand(10**13, 3)):
        with pytest.raises(ValueError, match="the limit is 1000000000"):
            vicino.PointIndex(points)
