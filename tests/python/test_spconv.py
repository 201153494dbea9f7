"""The spconv adapter, beside spconv's own CPU wheel where that is installed and right."""

import importlib
import pickle
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from vicino.compat.spconv import pytorch as ours


@pytest.fixture
def real(monkeypatch):
    """Its CPU code asks for a CUDA stream, and on several threads loses some of its sums."""
    module = pytest.importorskip("spconv.pytorch")
    monkeypatch.setattr(module.ops, "get_current_stream", lambda: 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield module
    torch.set_num_threads(threads)


def scene(sp, axes=3, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shape = [9, 14, 11][:axes]
    sites = (torch.rand(2, *shape, generator=generator) < 0.2).nonzero().int().contiguous()
    features = torch.rand(len(sites), 4, generator=generator).to(device).requires_grad_()
    return sp.SparseConvTensor(features, sites.to(device), shape, 2)


def layer(kind, *sizes, **options):
    return lambda sp, axes: getattr(sp, f"{kind}{axes}d")(*sizes, **options)


CHAINS = {
    "submanifold": [
        layer("SubMConv", 4, 8, 3, indice_key="a"),
        layer("SubMConv", 8, 5, 3, stride=2, padding=7, indice_key="a", bias=False),
        layer("SubMConv", 5, 3, 5, dilation=2),
    ],
    "1x1": [
        layer("SubMConv", 4, 6, 1),
        layer("SparseConv", 6, 3, 1),
        layer("SparseConv", 3, 5, 1, 2),
    ],
    "down and up": [
        layer("SparseConv", 4, 8, 3, 2, 1, indice_key="a", record_voxel_count=True),
        lambda *_: nn.BatchNorm1d(8),
        layer("SparseConv", 8, 8, 2, 2, indice_key="b"),
        layer("SparseInverseConv", 8, 6, 2, "b"),
        layer("SparseInverseConv", 6, 3, 3, "a"),
    ],
    "dilated": [layer("SparseConv", 4, 8, 3, padding=1, dilation=2)],
    "transposed": [
        layer("SparseConvTranspose", 4, 8, 3, 2, 1),
        layer("SparseConvTranspose", 8, 2, 2, 2),
    ],
    "pooled": [
        layer("SparseMaxPool", 3, 2, 1, indice_key="a"),
        layer("SparseInverseConv", 4, 3, 3, "a"),
    ],
}


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("name", CHAINS)
def test_a_checkpoint_gives_spconvs_results(real, device, name, axes):
    def run(sp, device, state=None):
        torch.manual_seed(0)
        model = sp.SparseSequential(*(make(sp, axes) for make in CHAINS[name]))
        if state is not None:
            assert_close(model.state_dict(), state)
            model.load_state_dict(state)
        start = pickle.loads(pickle.dumps(model.state_dict()))
        x = scene(sp, axes, device)
        out = model.to(device)(x)
        out.dense().square().sum().backward()
        slopes = [t.grad for t in (x.features, *model.parameters())]
        return start, (out.dense(), sorted(out.indices.tolist()), slopes, model.state_dict())

    state, expected = run(real, "cpu")
    assert_close(run(ours, device, state)[1], expected, rtol=1e-4, atol=1e-3, check_device=False)


@pytest.mark.parametrize("most", [10_000, 300])
def test_point_to_voxel_gives_spconvs_results(real, device, most):
    points = torch.rand(5000, 4, generator=torch.Generator().manual_seed(0)) * 5 - 1
    options = [0.3, 0.25, 0.5], [0, -1, 0, 3.2, 3, 2.3], 4, most, 3
    theirs = importlib.import_module(f"{real.__name__}.utils").PointToVoxel(*options)
    generator = ours.utils.PointToVoxel(*options, device)
    assert generator.grid_size == theirs.grid_size
    found = generator.generate_voxel_with_id(points.to(device))
    assert_close(found, theirs.generate_voxel_with_id(points), check_device=False)
    counts = ours.utils.gather_features_by_pc_voxel_id(found[2], found[3], -7)
    assert torch.equal(counts == -7, found[3] == -1)
    filled = generator(points.to(device), empty_mean=True)[0]
    assert_close(filled.mean(1), found[0].sum(1) / found[2][:, None])
    assert [len(t) for t in generator(points[:0].to(device))] == [0, 0, 0]


def tiny(features, sites, device="cpu", shape=(4, 30, 4)):
    parts = torch.tensor(features).view(-1, 1), torch.tensor(sites).int().view(-1, 4)
    return ours.SparseConvTensor(*(part.to(device) for part in parts), shape, 1)


def test_pooling_ignores_missing_sites(device):
    x = tiny([-3.0, -2.0], [[0, 0, 0, 0], [0, 1, 1, 1]], device)
    assert ours.SparseMaxPool3d(2)(x).features.tolist() == [[-2]]
    assert ours.SparseAvgPool3d(2)(x).features.tolist() == [[-2.5]]
    assert ours.SparseGlobalMaxPool()(x).tolist() == [[-2]]
    assert ours.SparseGlobalAvgPool()(x).tolist() == [[-2.5]]


def test_a_kernel_of_one_may_have_padding():
    out = ours.SparseConv3d(1, 2, 1, padding=(1, 0, 1))(tiny([1.0], [0, 0, 25, 2]))
    assert (out.indices.tolist(), out.spatial_shape) == ([[0, 1, 25, 3]], [6, 30, 6])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (ours.SubMConv3d(1, 1, (1, 3, 1), indice_key="a"), r"kernel \[1, 1, 3\]"),
        (ours.SubMConv3d(1, 1, (1, 1, 3), dilation=2, indice_key="a"), "dilation"),
        (ours.SparseConv3d(1, 1, (1, 1, 3), indice_key="a"), "other sites"),
        (ours.SparseInverseConv3d(1, 1, (1, 1, 3), "a"), "other sites"),
        (ours.SparseInverseConv3d(1, 1, 3, "b"), "no earlier layer"),
        (ours.SubMConv2d(1, 1, 3), "has 2 axes"),
    ],
)
def test_a_key_serves_one_window(second, message):
    x = ours.SubMConv3d(1, 1, (1, 1, 3), indice_key="a")(tiny([1.0], [0, 0, 0, 0]))
    with pytest.raises(ValueError, match=message):
        second(x)


def test_what_is_lacking_says_so():
    for make in (lambda: ours.SubMConv4d(1, 1, 3), lambda: ours.SparseConv3d(2, 2, 3, groups=2)):
        with pytest.raises(NotImplementedError, match="Vicino's spconv"):
            make()


def small_network():
    torch.manual_seed(0)
    layers = {
        "same": ours.SubMConv3d(4, 8, 3),
        "norm": nn.BatchNorm1d(8),
        "relu": ours.SparseReLU(),
    }
    return ours.SparseSequential(OrderedDict(layers), down=ours.SparseConv3d(8, 8, 2, 2))


def test_eval_mode_with_a_bias_under_autocast_and_in_bfloat16(device):
    model, x = small_network().to(device).eval(), scene(ours, device=device)
    expected = model(x).features
    with torch.autocast(device), torch.no_grad():
        lowered = model(x).features
    assert lowered.dtype == torch.get_autocast_dtype(device)
    narrow = pickle.loads(pickle.dumps(model)).bfloat16()(x.replace_feature(x.features.bfloat16()))
    assert_close([lowered.float(), narrow.features.float()], [expected] * 2, rtol=0, atol=0.01)


def test_no_sites_leave_the_statistics_alone():
    model = small_network()
    x = ours.SparseConvTensor(torch.zeros(0, 4), torch.zeros(0, 4).int(), [4, 4, 4], 1)
    assert not model(x).dense().any()
    assert model[1].num_batches_tracked == 0


def test_indices_may_change_in_place():
    conv, x = ours.SubMConv3d(1, 1, 3, bias=False), tiny([1.0, 1.0], [[0, 0, 0, 0], [0, 0, 0, 1]])
    nn.init.ones_(conv.weight)
    assert conv(x).features.tolist() == [[2], [2]]
    x.indices[:, 1:] *= 2
    assert conv(x).features.tolist() == [[1], [1]]


def test_a_tensor_pickled_without_the_newest_field_still_works():
    x = ours.SparseConvTensor(torch.ones(1, 2), torch.zeros(1, 4).int(), [2] * 3, 1)
    vars(x).pop("distinct_indices", None)
    assert ours.SubMConv3d(2, 5, 3)(x).features.shape == (1, 5)


def test_tables_and_dense_forms():
    x = scene(ours)
    both = ours.ConcatTable().add(ours.Identity()).add(ours.SparseReLU())(x)
    assert torch.equal(ours.AddTable()(both).features, (x + x).features)
    assert torch.equal(ours.ToDense()(ours.JoinTable()(both))[:, 4:], x.dense())
    again = ours.SparseConvTensor.from_dense(x.dense(channels_first=False))
    assert_close((again.features, again.indices), (x.features, x.indices))


def test_what_detectors_import(run_python):
    code = """
import numpy as np, vicino
vicino.compat.install(["spconv"])
import spconv, spconv.utils
assert float(spconv.__version__[2:]) >= 2.2 and not hasattr(spconv.utils, "VoxelGenerator")
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
from spconv.pytorch import SparseConv4d, SubMConv4d, ConvAlgo, functional
import spconv.pytorch as sp, cumm.tensorview as tv
layer = sp.SubMConv3d(1, 1, 3, algo=ConvAlgo.Native)
assert isinstance(layer, sp.conv.SparseConvolution) and sp.modules.is_spconv_module(layer)
generator = spconv.utils.Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 9, 2)
_, cells, _ = generator.point_to_voxel(tv.from_numpy(np.float32([[1, 2, 3]])))
print(type(layer).__module__, cells.numpy())
"""
    assert run_python(code) == "vicino.compat.spconv.pytorch.conv [[3 2 1]]"
