"""merge_sites, interpolate_voxels and maps between two sets, against dense torch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional
from torch.testing import assert_close

import vicino
from conftest import Backend


def random_sites(rows, seed=0, low=0):
    rng = np.random.default_rng(seed)
    sites = np.c_[rng.integers(0, 2, rows), rng.integers(low, 6, (rows, 3))].astype(np.int32)
    return rng.permutation(np.unique(sites, axis=0))


@pytest.mark.parametrize("rows", [0, 300])
@pytest.mark.parametrize("stride", [1, (2, 3, 50)])
def test_merged_sites_come_in_the_order_of_their_first_rows(kind, stride, rows):
    sites = np.concatenate([random_sites(rows, seed, -6) for seed in (0, 1)])
    sites[::7] = -1
    numbers = {}
    places = [
        numbers.setdefault((cloud, *cell // np.array(stride)), len(numbers)) if cloud >= 0 else -1
        for cloud, *cell in sites
    ]
    call = Backend(kind, "direct").call
    merged, found = call(vicino.merge_sites, sites, stride)
    assert_array_equal(merged, np.reshape(list(numbers), (-1, 4)))
    assert_array_equal(found, places)
    _, found, needed = call(vicino.merge_sites, sites, stride, capacity=5, return_needed=True)
    assert (needed, found.tolist()) == (len(numbers), [one if one < 5 else -1 for one in places])


def test_interpolation_and_its_gradients_are_grid_samples(device):
    torch.manual_seed(0)
    sites = torch.from_numpy(random_sites(200)).to(device)
    features = torch.randn(len(sites), 3).to(device, torch.float64).requires_grad_()
    points = (torch.rand(2, 50, 3) * 5 - 2).to(device, torch.float64).requires_grad_()
    size, origin = (0.5, 0.3, 0.7), (-1, 0.1, -0.4)
    places = (points - points.new_tensor(origin)) / points.new_tensor(size) / 3 - 1
    grid = vicino.to_dense(features, sites, 6, 2)
    expected = functional.grid_sample(grid, places.flip(2)[:, None, None], align_corners=False)
    expected = expected[:, :, 0, 0].mT
    values = vicino.interpolate_voxels(features, sites, points, size, origin=origin)
    assert_close(values, expected)
    slopes = torch.randn_like(values)
    assert_close(*(torch.autograd.grad(v, (features, points), slopes) for v in (values, expected)))
    with torch.no_grad():
        offsets = torch.tensor([0, 50, 100], device=device)
        packed = vicino.interpolate_voxels(
            features, sites, points.flatten(0, 1), size, origin=origin, point_offsets=offsets
        )
    assert_close(packed, expected.flatten(0, 1))


def test_invalid_points_and_repeated_sites(kind):
    sites = np.array([[0, 0, 0, -1], [0, 0, 0, -1], [-1, 0, 0, 0], [0, 2**30 - 1, 0, 0]], np.int32)
    features = np.array([[8], [3], [5], [7]], np.float32)
    points = np.array([[0.5, 0.5, -0.5], [0, 1, 0], [np.nan, 0, 0], [1e30, 0.5, 0.5]], np.float32)
    call = Backend(kind, "direct").call
    assert_allclose(
        call(vicino.interpolate_voxels, features, sites, points, 1), [[8], [1], [0], [0]]
    )
    assert not call(vicino.interpolate_voxels, features[:0], sites[:0], points, 1).any()
    with pytest.raises(ValueError, match=r"features has shape \(3, 1\); it must be \(4, C\)"):
        call(vicino.interpolate_voxels, features[:3], sites, points, 1)


def test_an_invalid_point_has_no_gradient(device):
    points = torch.tensor([[0.7, 0.5, 0.5], [torch.inf, 0, 0]], device=device, requires_grad=True)
    sites = torch.zeros(1, 4, dtype=torch.int32, device=device)
    vicino.interpolate_voxels(points.new_ones(1, 1), sites, points, 1).sum().backward()
    assert points.grad[:, 0].tolist() == [-1, 0]


def test_a_map_to_given_sites_is_dense_convolution_there(device):
    torch.manual_seed(0)
    sites, outputs = (torch.from_numpy(random_sites(90, seed)).to(device) for seed in (0, 1))
    outputs = outputs[(outputs[:, 1:] < 3).all(1)]
    window = {"stride": 2, "padding": (1, 0, 2), "dilation": (1, 1, 2)}
    pairs = vicino.SparseMap(sites, (3, 2, 3), **window, shape=6, output_sites=outputs)
    assert (pairs.sites is outputs, pairs.shape, pairs.needed) == (True, (3, 3, 3), len(outputs))
    shapes = (len(sites), 2), (4, 3, 2, 3, 2)
    leaves = features, weight = [torch.randn(s, device=device, requires_grad=True) for s in shapes]
    grid = vicino.to_dense(features, sites, 6, 2).double()
    dense = functional.conv3d(grid, weight.movedim(4, 1).double(), **window).float()
    expected = dense.movedim(1, 4)[outputs.long().unbind(1)]
    values = vicino.sparse_conv(features, weight, pairs)
    assert_close(values, expected)
    assert_close(*(torch.autograd.grad(one.square().sum(), leaves) for one in (values, expected)))
    with pytest.raises(ValueError, match="output_sites came with submanifold"):
        vicino.SparseMap(sites, 3, submanifold=True, output_sites=outputs)
