"""The recipes of docs/recipes.md, on scenes whose answers are known."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import vicino

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
RECIPES = {"np": np, "vicino": vicino}
exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), RECIPES)


def turn(yaw):
    return np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])


def test_downsampling():
    points = np.array([[0.1, 0, 0, 10], [np.nan, 0, 0, 99], [1.5, 0, 0, 5], [0.3, 0, 0, 20]])
    assert_allclose(RECIPES["downsample"](points, 1), [[0.2, 0, 0, 15], [1.5, 0, 0, 5]])
    kept, labels = RECIPES["subsample"](points[:, :3], np.uint8([1, 2, 3, 4]), 1)
    assert_array_equal(kept, points[[0, 2], :3])
    assert_array_equal(labels, np.uint8([1, 3]), strict=True)


def test_outlier_removal():
    wall = np.random.default_rng(0).random((2000, 3), np.float32) * [1, 1, 0]
    points = np.r_[[[0.5, 0.5, 2], [np.nan, 0, 0]], wall, [[3, 0, 0], [3, 0, 0.01]]]
    assert_array_equal(RECIPES["remove_statistical_outliers"](points), wall)
    assert_array_equal(RECIPES["remove_statistical_outliers"](wall[:16]), wall[:16])
    assert_array_equal(RECIPES["remove_radius_outliers"](points, 0.1, 2), wall)
    assert len(RECIPES["remove_radius_outliers"](points, 0.1, 1)) == len(wall) + 2


def test_clustering_with_boxes():
    boxes = np.array([[10, 2, 1, 4, 1.8, 1.5, 0.6], [-5, 0, 0.5, 2, 0.5, 1, -1.2]])
    cube = np.mgrid[:11, :11, :11].reshape(3, -1).T / 10 - 0.5
    cube = np.r_[cube, cube[cube[:, 0] > 0.2]]  # so that the centroid is not the centre
    parts = [cube * box[3:6] @ turn(box[6]).T + box[:3] for box in boxes]
    points = np.concatenate([*parts, [[50, 50, 50]]]).astype(np.float32)
    found, clusters = RECIPES["obstacles"](points)
    assert_allclose(found, boxes, atol=1e-4)
    assert clusters.tolist() == [0] * len(cube) + [1] * len(cube) + [-1]
    assert RECIPES["obstacles"](points[:3])[0].shape == (0, 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_icp(dtype):
    def room(seed):
        points = np.random.default_rng(seed).random((3000, 3)) * 5
        points[np.arange(3000), np.arange(3000) % 3] = 0
        return points

    pose = np.eye(4)
    pose[:3] = np.c_[turn(0.1), [0.3, -0.2, 0.1]]
    source, target = ((room(0) - pose[:3, 3]) @ pose[:3, :3]).astype(dtype), room(1).astype(dtype)
    source[0] = target[0] = np.nan
    assert_allclose(RECIPES["icp"](source, target), pose, atol=0.005)
    with pytest.raises(ValueError, match="do not overlap"):
        RECIPES["icp"](source + 100, target)
