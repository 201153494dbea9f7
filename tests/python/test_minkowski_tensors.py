"""The MinkowskiEngine adapter's tensors, fields and utilities."""

import gc
import operator
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.testing import assert_close

from minkowski import ME, assert_same_function, cloud, floored, sites_of

Mode = ME.SparseTensorQuantizationMode


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def field(device, rows=80, **options):
    points = torch.cat([torch.randint(2, (rows, 1)), torch.rand(rows, 3) * 4 - 2], 1)
    features = torch.randn(rows, 3, device=device, requires_grad=True)
    return ME.TensorField(features, points.to(device), **options)


def holders(sparse, points):
    """(sites, points): 1 where a site's cell holds a point."""
    cells = [floored(point, sparse.tensor_stride) for point in points.floor().int().tolist()]
    return sparse.F.new_tensor([[cell == site for cell in cells] for site in sites_of(sparse)])


def tents(sparse, points):
    """(points, sites): the trilinear weights, which peak at a site's own coordinates."""
    steps = (points[:, None] - sparse.C).abs()
    shares = (1 - steps[..., 1:] / steps.new_tensor(sparse.tensor_stride)).clamp(min=0)
    return shares.prod(2) * (steps[..., 0] == 0)


@pytest.mark.parametrize("mode", ["RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM"])
def test_repeated_coordinates_become_one_row(device, mode):
    points = field(device, quantization_mode=Mode[mode])
    x = ME.SparseTensor(points.F, points.C, quantization_mode=Mode[mode])
    table = holders(x, points.C)
    firsts = table.argmax(1)
    assert firsts.tolist() == sorted(firsts.tolist()) == x.unique_index.tolist()
    assert x.inverse_mapping.tolist() == table.argmax(0).tolist()
    expected = {
        "RANDOM_SUBSAMPLE": points.F[firsts],
        "UNWEIGHTED_AVERAGE": table @ points.F / table.sum(1, keepdim=True),
        "UNWEIGHTED_SUM": table @ points.F,
    }[mode]
    assert len(x) < len(points)
    for one in (x, points.sparse()):
        assert_same_function(one.F, expected, [points.F])
    assert_close(x.slice(x).F, table.T @ x.F)
    labels = torch.arange(80, device=device)[:, None]
    assert ME.SparseTensor(labels, points.C).F[:, 0].tolist() == firsts.tolist()


def test_a_field_reads_every_stride(device):
    """The classification example slices each level, and pools the field itself."""
    points = field(device)
    levels = [points.sparse()]
    for stride in (2, (1, 3, 2)):
        levels.append(ME.MinkowskiMaxPooling(3, stride, dimension=3)(levels[-1]))
    for x in [*levels, points.sparse(3)]:
        assert_same_function(x.slice(points).F, holders(x, points.C).T @ x.F, [points.F])
        assert_same_function(x.interpolate(points).F, tents(x, points.C) @ x.F, [points.F])
    joined = ME.cat(levels[1].slice(points), points)
    assert_close(joined.F, levels[1].cat_slice(points).F)
    assert joined.sparse().shape == (len(levels[0]), 6)
    coarse = points.sparse(coordinate_map_key=levels[1].coordinate_map_key)
    table = holders(coarse, points.C)
    assert_close(coarse.F, table @ points.F / table.sum(1, keepdim=True))
    largest = torch.stack([one.amax(0) for one in points.decomposed_features])
    assert_close(ME.MinkowskiGlobalMaxPooling()(points).F, largest)


def test_splatting_is_the_transpose_of_interpolation(device):
    points = field(device)
    x = points.splat()
    weights = tents(x, points.C)
    assert_close(weights.sum(1), torch.ones(80, device=device))
    assert_same_function(x.F, weights.T @ points.F, [points.F])
    values, (sites, rows), shares = ME.MinkowskiInterpolation(True, True)(x, points.C)
    assert_close(values, weights @ x.F)
    assert_close(shares, weights[rows.long(), sites.long()])


def test_interpolation_finds_only_multiples_of_the_stride(device):
    given, points = cloud(device, 300), field(device).C * torch.tensor([2, 1, 1, 1], device=device)
    x = ME.SparseTensor(given.F, given.C, 2)
    weights = tents(x, points) * (x.C[:, 1:] % 2 == 0).all(1)
    assert_same_function(x.features_at_coordinates(points), weights @ x.F, [given.F])


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_takes_the_union(device, operation):
    """FCAF3D adds generated sites to known ones. A row that only `a` has stays as it is."""
    a = cloud(device, 200)
    b = cloud(device, 200, (2, 1, 1), coordinate_manager=a.coordinate_manager)
    b = ME.MinkowskiAvgPooling((1, 2, 1), (1, 2, 1), dimension=3)(b)
    out = operation(a, b)
    first, second = (dict(zip(sites_of(one), one.F, strict=True)) for one in (a, b))
    assert sites_of(out) == list(first | second)
    assert len(out) < len(a) + len(b)
    assert out.tensor_stride == [1, 1, 1]
    expected = [
        operation(first.get(site, 0), second[site]) if site in second else first[site]
        for site in sites_of(out)
    ]
    assert_same_function(out.F, torch.stack(expected), [a.F, b.F])
    assert_same_function(ME.MinkowskiUnion()(a, b).F, (a + b).F, [a.F, b.F])
    assert_close(operation(a, a.F + 9).F, operation(a.F, a.F + 9))
    with pytest.raises(ValueError, match="needs the same coordinates"):
        a += b
    with pytest.raises(ValueError, match="different coordinate managers"):
        operation(a, cloud(device))


def test_a_strided_union_does_not_land_on_an_earlier_union():
    def at(x, **options):
        return ME.SparseTensor(torch.ones(1, 1), torch.IntTensor([[0, x, 0, 0]]), **options)

    a, down = at(0), ME.MinkowskiSumPooling(2, 2, dimension=3)
    b, c = (at(x, coordinate_manager=a.coordinate_manager) for x in (10, 20))
    down(a) + down(b)
    assert down(a + c).C[:, 1].tolist() == [0, 20]


def test_clouds_are_listed_up_to_the_largest_batch_index_that_was_given(device):
    """FCAF3D and Mask3D index these lists by cloud, also after pruning."""
    x = cloud(device)
    keep = (x.C[:, 0] == 0) & (x.F[:, 0] > 0)
    pruned = ME.MinkowskiPruning()(x, keep)
    assert_same_function(pruned.F, x.F[keep], [x.F])
    for one in (x, pruned):
        rows = [(one.C[:, 0] == number).nonzero()[:, 0] for number in range(3)]
        assert_close(one.decomposition_permutations, rows)
        assert_close(one.decomposed_coordinates, [one.C[part, 1:] for part in rows])
        assert_close(one.decomposed_features, [one.F[part] for part in rows])
    assert ME.MinkowskiGlobalMaxPooling()(pruned).F[1].tolist() == [0, 0, 0]
    assert cloud(device, 0).decomposed_features == []
    with pytest.raises(ValueError, match="mask has shape"):
        ME.MinkowskiPruning()(x, keep[1:])


def test_other_features_on_a_key_follow_the_same_pooling(device):
    """Mask3D pools raw coordinates and masks down to each level of its backbone."""
    x = cloud(device)
    down = ME.MinkowskiConvolution(3, 2, 2, 2, dimension=3).to(device)(x)
    keys = {"coordinate_map_key": x.coordinate_map_key, "coordinate_manager": x.coordinate_manager}
    places = ME.SparseTensor(x.C[:, 1:].float(), device=x.device, **keys)
    centres = ME.MinkowskiAvgPooling(2, 2, dimension=3)(places)
    assert centres.coordinate_map_key == down.coordinate_map_key
    assert_close((centres.F // 2 * 2).int(), down.C[:, 1:])
    centres.C[:, 1:] //= 2  # a tensor's coordinates are its own copy
    assert_close(down.coordinate_manager.get_coordinates(2), down.C)


def test_dense_grids(device):
    x = cloud(device, stride=(2, 2, 2))
    with pytest.raises(ValueError, match="give min_coordinate"):
        x.dense()
    grid, least, stride = x.dense(min_coordinate=torch.IntTensor([-8, -8, -10]))
    assert (grid.shape, least.tolist(), stride.tolist()) == (
        (3, 3, 8, 8, 9),
        [[-8, -8, -10]],
        [2] * 3,
    )
    batch, *cells = torch.cat([x.C[:, :1], (x.C[:, 1:] - least) // 2], 1).long().T
    assert_same_function(grid.movedim(1, -1)[(batch, *cells)], x.F, [x.F])
    again = ME.to_sparse(grid)
    assert len(again) == len(x)
    assert_close(ME.MinkowskiToDenseTensor(grid.shape)(again), grid)
    assert len(ME.MinkowskiToSparseTensor()(grid)) == 3 * 8 * 8 * 9


def test_a_shared_manager_and_its_lifetime():
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        a, b = cloud("cpu"), cloud("cpu")
    finally:
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode(0))
        ME.clear_global_coordinate_manager()
    manager = weakref.ref(ME.MinkowskiConvolution(3, 3, 3, 2, dimension=3)(a + b)._manager)
    assert manager() is b.coordinate_manager
    gc.disable()  # a GPU's maps must not wait for the collector
    del a, b
    is_freed = manager() is None
    gc.enable()
    assert is_freed


@pytest.mark.parametrize("value", [float("nan"), 1e20, 2**40])
def test_a_coordinate_that_no_cell_holds_is_refused(value):
    with pytest.raises(ValueError, match="cells must be within"):
        ME.SparseTensor(torch.ones(1, 1), torch.tensor([[0, 1, value, 1]]))


def test_collation_floors_and_numbers_the_clouds():
    clouds = [np.array([[-0.5, 1.5, 2]]), torch.tensor([[3.9, 0, -2.1], [1, 1, 1]])]
    data = [(one, one * 2, np.arange(len(one))) for one in clouds]
    coordinates, features, labels = ME.utils.batch_sparse_collate(data)
    assert coordinates.tolist() == [[0, -1, 1, 2], [1, 3, 0, -3], [1, 1, 1, 1]]
    assert (coordinates.dtype, features.shape, labels.tolist()) == (torch.int32, (3, 3), [0, 0, 1])
    assert ME.utils.batched_coordinates(clouds, torch.float32)[0].tolist() == [0, -0.5, 1.5, 2]
    assert ME.utils.sparse_collate(clouds, clouds, [4, 5])[2] == [4, 5]
    assert len(ME.utils.SparseCollation(2)(data)[0]) == 1


def test_quantization_keeps_first_points_and_marks_mixed_labels():
    points = np.array([[0.1, -0.1, 0], [1, 1, 1], [0.4, -0.4, 0.2], [1.2, 1, 1], [-3, 0, 0]])
    options = {"return_index": True, "return_inverse": True, "quantization_size": 0.5}
    results = ME.utils.sparse_quantize(points, points, np.array([5, 6, 5, 7, 8]), -1, **options)
    cells, firsts, places = [[0, -1, 0], [2, 2, 2], [-6, 0, 0]], [0, 1, 4], [0, 1, 0, 1, 2]
    expected = cells, points[firsts], [5, -1, 8], firsts, places
    for one, right in zip(results, expected, strict=True):
        assert isinstance(one, np.ndarray)
        assert_array_equal(one, right)
    assert_close(ME.utils.sparse_quantize(points, **options)[0], torch.IntTensor(cells))
    wide = torch.tensor(points[:, [1, 0, 1, 2]])
    options = {"return_maps_only": True, "quantization_size": [0.5] * 4}
    assert ME.utils.sparse_quantize(wide, **options).tolist() == firsts


@pytest.mark.parametrize(("shape", "fan"), [((27, 40, 10), 270), ((400, 30), 400)])
def test_kaiming_normal_reads_a_matrix_as_a_linear_layers(shape, fan):
    kernel = torch.nn.Parameter(torch.empty(shape))
    ME.utils.kaiming_normal_(kernel, mode="fan_out", nonlinearity="relu")
    assert kernel.std().item() == pytest.approx((2 / fan) ** 0.5, rel=0.03)
