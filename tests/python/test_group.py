"""`group` on labels, and on features without a channel axis."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import vicino
from conftest import Backend


@pytest.fixture
def group(kind):
    return lambda *arguments, **options: Backend(kind, "direct").call(
        vicino.group, *arguments, **options
    )


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "float32"])
def test_one_value_for_each_point(group, dtype):
    rng = np.random.default_rng(0)
    labels = rng.integers(-(2**62), 2**62, (2, 50)).astype(dtype)
    indices = rng.integers(-1, 50, (2, 7, 3))
    expected = np.stack([row[of] * (of >= 0) for row, of in zip(labels, indices, strict=True)])
    assert_array_equal(group(labels[0], indices[0]), expected[0], strict=True)
    assert_array_equal(group(labels[0], indices[0, 0]), expected[0, 0], strict=True)
    assert_array_equal(group(labels, indices), expected, strict=True)
    assert_array_equal(group(labels[..., None], indices[:, 0]), expected[:, 0, :, None])
    assert_array_equal(group(labels, indices[:, 0], point_lengths=[50, 50]), expected[:, 0])
    packed = {"point_offsets": [0, 50, 100], "query_offsets": [0, 7, 14]}
    found = group(labels.ravel(), indices.reshape(14, 3), **packed)
    assert_array_equal(found, expected.reshape(14, 3))


@pytest.mark.parametrize("dtype", ["e", "f", "d", "i", "l", "q", "b", "B", "H", "?"])
def test_numpy_arrays_in_any_byte_order_and_alignment(dtype):
    values = np.arange(4).astype(dtype)
    records = np.zeros(4, [("gap", "u1"), ("value", dtype)])
    records["value"] = values
    orders = (values.astype(values.dtype.newbyteorder(order)) for order in "=<>")
    for labels in (*orders, records["value"]):
        assert_array_equal(vicino.group(labels, np.array([3, 0])), values[[3, 0]], strict=True)


def test_two_axes_are_points_and_channels(group):
    assert group(np.eye(2), np.array([[1], [0]])).tolist() == [[[0, 1]], [[1, 0]]]


def test_the_gradient_has_no_channel_axis_either(device):
    heights = torch.ones(3, device=device, requires_grad=True)
    vicino.group(heights, torch.tensor([[2, 2], [0, -1]], device=device)).sum().backward()
    assert heights.grad.tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", ["int16", "uint32", "uint64"])
def test_labels_of_every_width_keep_their_bits(dtype):
    labels, indices = (
        np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 7], dtype),
        np.r_[2, 0, -1, 1],
    )
    for kind in np.asarray, torch.from_numpy:
        found = np.asarray(vicino.group(kind(labels), kind(indices)))
        assert found.dtype == dtype
        assert found.tolist() == [7, labels[0], 0, labels[1]]


def test_labels_compile_in_one_graph():
    compiled = torch.compile(vicino.group, fullgraph=True, backend="aot_eager")
    labels, indices = torch.tensor([[5, 6, 7]]), torch.tensor([[[2, -1]]])
    assert compiled(labels, indices).tolist() == [[[7, 0]]]


@pytest.mark.parametrize("bad", [-2, 9, 2**32, -(2**63)])
def test_a_bad_index_is_found_anywhere(bad):
    indices = np.where(np.arange(99) == 70, bad, 8)
    for features in (np.ones(9), np.ones((9, 40)), np.ones((3, 9)).T):
        with pytest.raises(ValueError, match=f"indices holds {bad}, but cloud 0 has 9 points"):
            vicino.group(features, indices)
