"""Copying, storing and moving a PointIndex."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch

import vicino

POINTS = np.random.default_rng(0).random((2, 40, 3), np.float32)
EXPECTED = vicino.knn(POINTS, POINTS, 3, point_lengths=[40, 9])[0].tolist()


def on(kind):
    return POINTS.copy() if kind == "numpy" else torch.tensor(POINTS, device=kind)


@pytest.mark.parametrize("radius", [None, 0.5])
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))]
)
def test_a_copy_outlives_the_index_and_its_points(kind, radius, duplicate):
    points, lengths = on(kind), [40, 9]
    index = duplicate(vicino.PointIndex(points, radius, point_lengths=lengths))
    points[:], lengths[:] = 0, [1, 1]
    gc.collect()
    assert index.radius == radius
    assert vicino.knn(index, on(kind), 3)[0].tolist() == EXPECTED


def test_moves_between_devices(kind, device):
    index = vicino.PointIndex(on(kind), 0.5, point_lengths=[40, 9]).to(device)
    assert vicino.knn(index, on(device), 3)[0].tolist() == EXPECTED
    assert index.to(device) is index


def test_torch_saves_bfloat16(device, tmp_path):
    points = on(device).bfloat16()
    torch.save(vicino.PointIndex(points), tmp_path / "index.pt")
    index = torch.load(tmp_path / "index.pt", map_location="cpu", weights_only=False)
    assert torch.equal(vicino.farthest_points(index, 9), vicino.farthest_points(points.cpu(), 9))


def test_one_from_inference_mode_serves_training(device):
    with torch.inference_mode():
        index = vicino.PointIndex(on(device), point_lengths=[40, 9])
    features = on(device).requires_grad_()
    vicino.ball_pool(index, on(device), features, 9, reduce="sum").sum().backward()
    assert features.grad[1, 8:10, 0].tolist() == [40, 0]


def test_format_1_opens():
    index = vicino.PointIndex.__new__(vicino.PointIndex)
    index.__setstate__(("vicino index 1", 1662097202, np.eye(3), 2.0, None, [0, 1, 3]))
    assert vicino.farthest_points(index, 2).tolist() == [[0, -1], [0, 1]]


def test_a_damaged_or_foreign_state_is_refused():
    good = vicino.PointIndex(POINTS, 0.5, point_lengths=[40, 9]).__getstate__()
    others = ["vicino index 2", None, 7, POINTS[:, :5], POINTS.view(np.int32), POINTS + 1, [41, 9]]
    states = [None, (), {"points": POINTS}, good[:-1]]
    states += [(*good[:i], other, *good[i + 1 :]) for i in range(5) for other in others]
    for state in states:
        with pytest.raises(ValueError, match="pickle of a PointIndex is damaged"):
            vicino.PointIndex.__new__(vicino.PointIndex).__setstate__(state)


def test_a_changed_coordinate_in_a_pickle_is_noticed():
    stored = bytearray(pickle.dumps(vicino.PointIndex(POINTS)))
    stored[stored.index(POINTS.tobytes()) + 100] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        pickle.loads(stored)
