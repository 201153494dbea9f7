"""The spconv adapter on sites that repeat, lie outside the shape or are padding."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from vicino.compat.spconv import pytorch as sp
from vicino.compat.spconv.pytorch.functional import sparse_add
from vicino.compat.spconv.pytorch.tables import AddTableMisaligned

SHAPE = [5, 4, 6]


def tensor(features, sites, shape=(4, 4, 4), device="cpu"):
    parts = torch.tensor(features).view(-1, 1), torch.tensor(sites).int()
    return sp.SparseConvTensor(*(part.to(device) for part in parts), shape, 1)


def crowd(seed, device, rows=150):
    """Most cells that have a row have several. Some are outside, and two rows are padding."""
    torch.manual_seed(seed)
    sites = torch.stack([torch.randint(n, (rows,)) for n in (2, 3, 5, 4)], 1).int()
    sites[:, 1] -= seed % 2
    sites[[3, 70]] = -1
    features = torch.randint(-2, 3, (rows, 3)).float().to(device).requires_grad_()
    return sp.SparseConvTensor(features, sites.to(device), SHAPE, 2)


def with_integers(layer, device):
    for parameter in layer.parameters():
        parameter.data = torch.randint(-2, 3, parameter.shape).float()
    return layer.to(device)


def by_the_rule(layer, features, read, written, window=None):
    """Each written row takes, at each tap, the first read row of the cell there."""
    window = window or layer
    first = {}
    for row, site in enumerate(read.tolist()):
        first.setdefault(tuple(site), row)
    taps = list(itertools.product(*map(range, layer.kernel_size)))
    table = torch.full((len(written), len(taps)), -1)
    for (row, (cloud, *cells)), (number, tap) in itertools.product(
        enumerate(written.tolist()), enumerate(taps)
    ):
        if layer.subm:
            other = [
                c + (t - k // 2) * d
                for c, t, k, d in zip(cells, tap, layer.kernel_size, layer.dilation, strict=True)
            ]
        else:
            axes = list(
                zip(cells, tap, window.stride, window.padding, window.dilation, strict=True)
            )
            other = [c * s - p + t * d for c, t, s, p, d in axes]
            if window.transposed != layer.inverse:
                other = [(c + p - t * d) / s for c, t, s, p, d in axes]
        if cloud >= 0:
            is_centre = layer.subm and other == cells
            table[row, number] = row if is_centre else first.get((cloud, *other), -1)
    rows = torch.cat([features, features.new_zeros(1, features.shape[1])])[table]
    if not hasattr(layer, "weight"):
        return rows.sum(1) / (table >= 0).sum(1, True).to(rows)
    values = (rows[:, None] * layer.weight.flatten(1, 3)).sum((2, 3)) + layer.bias
    return values.where(written[:, :1] >= 0, 0)


def derivatives(out, leaves):
    """The values, the gradients of a weighted sum, and those of the first gradient's."""
    weights = torch.arange(out.numel(), device=out.device).view_as(out) % 3 - 1.0
    first = torch.autograd.grad(
        (out * weights * out.detach().sign()).sum(), leaves, create_graph=True
    )
    if not first[0].requires_grad:
        return out, first
    return out, first, torch.autograd.grad(first[0].square().sum(), leaves, allow_unused=True)


LAYERS = {
    "submanifold": lambda: sp.SubMConv3d(3, 2, 3),
    "dilated": lambda: sp.SubMConv3d(3, 2, (3, 1, 5), dilation=2),
    "strided": lambda: sp.SparseConv3d(3, 2, 3, 2, 1, indice_key="key"),
    "transposed": lambda: sp.SparseConvTranspose3d(3, 2, 3, 2, 1, indice_key="key"),
    "pool": lambda: sp.SparseAvgPool3d(2, indice_key="key"),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", LAYERS)
def test_repeated_and_outside_sites_follow_the_rule(device, kind, seed):
    x = crowd(seed, device)
    layer = with_integers(LAYERS[kind](), device)
    out = layer(x)
    leaves = [x.features, *layer.parameters()]
    expected = by_the_rule(layer, x.features, x.indices, out.indices)
    assert_close(derivatives(out.features, leaves), derivatives(expected, leaves))
    with torch.no_grad():
        assert_close(layer(x).features, expected)
    if layer.subm:
        return
    cells = out.indices[:, 1:].cpu()
    assert ((cells >= 0) & (cells < torch.tensor(out.spatial_shape))).all()
    assert len(out.indices.unique(dim=0)) == len(out.indices)

    coarse = out.replace_feature(torch.randint_like(out.features, -2, 3).requires_grad_())
    back = with_integers(
        sp.SparseInverseConv3d(coarse.features.shape[1], 3, layer.kernel_size, "key"), device
    )
    leaves = [coarse.features, *back.parameters()]
    expected = by_the_rule(back, coarse.features, out.indices, x.indices, layer)
    assert_close(derivatives(back(coarse).features, leaves), derivatives(expected, leaves))


def test_the_rule_by_hand(device):
    conv = sp.SubMConv3d(1, 1, 3, bias=False).to(device)
    torch.nn.init.ones_(conv.weight)
    for sites, expected in [
        ([[0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 2]], [101, 110, 101]),
        ([[0, 1, 1, 3], [0, 1, 1, 4], [0, 3, 3, 0]], [11, 11, 100]),
    ]:
        out = conv(tensor([1.0, 10, 100], sites, device=device))
        assert out.features.flatten().tolist() == expected


def test_a_compiled_network_has_the_same_gradients(device, data_dependent_sizes):
    x = crowd(0, device)
    layers = LAYERS["submanifold"](), sp.SparseConv3d(2, 2, 2, 2, indice_key="key")
    model = with_integers(
        sp.SparseSequential(*layers, sp.SparseInverseConv3d(2, 2, 2, "key")), device
    )

    def run(features, sites):
        return model(sp.SparseConvTensor(features, sites, SHAPE, 2)).features

    torch.compiler.reset()
    leaves = [x.features, *model.parameters()]
    outs = (call(x.features, x.indices) for call in (torch.compile(run, backend="aot_eager"), run))
    assert_close(*((out, torch.autograd.grad(out.square().sum(), leaves)) for out in outs))


@pytest.mark.parametrize("channels_first", [True, False])
def test_dense_takes_a_cells_first_row_and_skips_padding(device, channels_first):
    x = tensor([1.0, 2, 4, 8], [[0, 3, 3, 3], [0, 0, 1, 2], [0, 0, 1, 2], [-1] * 4], device=device)
    grid = x.replace_feature(x.features.requires_grad_()).dense(channels_first)
    assert grid.shape == ((1, 1, 4, 4, 4) if channels_first else (1, 4, 4, 4, 1))
    assert grid.is_contiguous()
    assert (grid.sum(), grid.flatten()[6], grid.flatten()[63]) == (3, 2, 1)
    (3 * grid).sum().backward()
    assert x.features.grad.flatten().tolist() == [3, 3, 0, 0]
    assert x.replace_feature(x.features > 1).dense().sum() == 1


@pytest.mark.parametrize("site", [[0, 4, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]])
def test_dense_refuses_a_site_outside(site):
    with pytest.raises(ValueError, match=r"sites\[1\] is .* outside the shape \(4, 4, 4\)"):
        tensor([1.0, 2], [[0, 0, 0, 0], site]).dense()


def test_sparse_add(device):
    torch.manual_seed(0)
    grids = [(torch.rand(2, 5, 6, 3) * (torch.rand(2, 5, 6, 1) < 0.3)).to(device) for _ in range(3)]
    terms = [sp.SparseConvTensor.from_dense(grid.requires_grad_()) for grid in grids]
    total = AddTableMisaligned()(terms).dense(channels_first=False)
    assert_close(total, sum(grids))
    for grid, slope in zip(grids, torch.autograd.grad(total.sum(), grids), strict=True):
        assert torch.equal(slope, (grid != 0).float())
    with pytest.raises(ValueError, match="all must be equal"):
        sparse_add(terms[0], tensor([1.0], [[0] * 4], device=device))


def test_a_sum_on_the_largest_terms_sites_can_be_inverted(device):
    x = crowd(0, device)
    coarse = sp.SparseConv3d(3, 3, 2, 2, indice_key="key").to(device)(x)
    total = sparse_add(coarse.select_by_index(torch.tensor([4, 1])), coarse)
    assert torch.equal(total.features[4], 2 * coarse.features[4])
    assert torch.equal(sp.SparseInverseConv3d(3, 3, 2, "key").to(device)(total).indices, x.indices)


def test_kernel_sides_over_7(device):
    x = tensor([1.0, 2], [[0, 0, 0, 0], [0, 4, 0, 0]], [10, 16, 16], device)
    assert sp.SparseConv3d(1, 4, (10, 1, 1)).to(device)(x).spatial_shape == [1, 16, 16]
    assert sp.SparseMaxPool3d(8)(x).features.tolist() == [[2]]
    conv = sp.SubMConv3d(1, 1, 9, bias=False).to(device)
    torch.nn.init.ones_(conv.weight)
    assert conv(x).features.tolist() == [[3], [3]]


def test_a_dilated_transposed_layer_has_spconvs_shape(device):
    x = sp.SparseConvTensor.from_dense(torch.rand(1, 5, 5, 2, device=device) + 1)
    layer = sp.SparseConvTranspose2d(2, 3, 3, 2, dilation=2, bias=False).to(device)
    with torch.backends.cudnn.flags(allow_tf32=False):
        whole = torch.conv_transpose2d(
            x.dense(), layer.weight.permute(3, 0, 1, 2), stride=2, dilation=2
        )
    assert_close(layer(x).dense(), whole[..., :11, :11])
