"""Whole models on the MinkowskiEngine adapter, under `optimize` and `export`."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from minkowski import ME
from optimized import assert_whole, needs_dynamo, trained, where  # noqa: F401
from vicino.compat.MinkowskiEngine.modules.resnet_block import BasicBlock


class UNet(nn.Module):
    """A MinkUNet of two levels, with the instance norm and the pooling of FCAF3D's stem."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            ME.MinkowskiConvolution(3, 8, 5, dimension=3), ME.MinkowskiInstanceNorm(8)
        )
        self.down = nn.Sequential(
            ME.MinkowskiConvolution(8, 8, 2, 2, dimension=3),
            BasicBlock(8, 8, dimension=3),
            ME.MinkowskiMaxPooling(2, 2, dimension=3),
        )
        self.up = ME.MinkowskiConvolutionTranspose(8, 4, 4, 4, dimension=3)
        self.head = ME.MinkowskiConvolution(12, 5, 1, bias=True, dimension=3)

    def forward(self, x):
        skip = self.stem(x)
        coarse = self.down(skip)
        return self.head(ME.cat(self.up(coarse), skip)), coarse


class OnPoints(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = UNet()

    def forward(self, features, points):
        field = ME.TensorField(features, points)
        out, coarse = self.net(field.sparse())
        return out.slice(field).F, coarse.slice(field).F, coarse.interpolate(field).F, out.C


def frame(rows, device="cpu"):
    points = torch.cat([torch.randint(2, (rows, 1)), torch.rand(rows, 3) * 9 - 4], 1)
    return torch.randn(rows, 3, device=device), points.to(device)


def with_dynamo(test):
    for mark in needs_dynamo:
        test = mark(test)
    return torch.no_grad()(test)


@with_dynamo
def test_optimize_takes_a_sparse_tensor(where):  # noqa: F811
    model = trained(UNet(), where)
    fast = vicino.optimize(model, ME.SparseTensor(*frame(300, where)))
    assert_whole(fast)
    after = ME.MinkowskiConvolution(8, 2, 3, 2, dimension=3).to(where)
    for rows in (200, 400, 0):
        inputs = frame(rows, where)
        found, expected = (
            [(one.F, one.C) for one in (out, coarse, after(coarse), model(x)[0])]
            for call in (fast, model)
            for x in [ME.SparseTensor(*inputs)]
            for out, coarse in [call(x)]
        )
        assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert_whole(fast, 2)


@with_dynamo
def test_export_goes_from_points_to_their_scores(where, tmp_path):  # noqa: F811
    model = trained(OnPoints())
    vicino.export(model, tmp_path / "unet.vicino", *frame(300))
    network = vicino.load(tmp_path / "unet.vicino", where)
    for rows in (500, 1, 0):
        inputs = frame(rows)
        assert_close(network(*inputs), model(*inputs), rtol=1e-3, atol=1e-3)


class Classifier(nn.Module):
    """Prunes by its own scores, weighs each cloud's channels, and pools whole clouds."""

    def __init__(self):
        super().__init__()
        self.stem = ME.MinkowskiConvolution(3, 8, 3, dimension=3)
        self.down = ME.MinkowskiConvolution(8, 8, 3, 2, dimension=3)
        self.prune, self.weigh = ME.MinkowskiPruning(), ME.MinkowskiBroadcastMultiplication()
        self.mean, self.most = ME.MinkowskiGlobalAvgPooling(), ME.MinkowskiGlobalMaxPooling()
        self.head = ME.MinkowskiLinear(16, 5)

    def forward(self, features, points):
        x = ME.TensorField(features, points).sparse()
        x = self.down(self.prune(self.stem(x), x.F[:, 0] > 0))
        x = self.weigh(x, self.mean(x))
        out = self.head(ME.cat(self.mean(x), self.most(x)))
        return out.F, out.C


@with_dynamo
@pytest.mark.parametrize("way", ["optimize", "export"])
def test_pruning_and_global_pooling_run_in_the_engine(where, way, tmp_path):  # noqa: F811
    device = where if way == "optimize" else "cpu"
    model = trained(Classifier(), device)
    if way == "optimize":
        network = vicino.optimize(model, *frame(300, device))
        assert_whole(network)
    else:
        vicino.export(model, tmp_path / "classifier.vicino", *frame(300))
        network = vicino.load(tmp_path / "classifier.vicino", where)
    for rows, clouds in [(500, [7, 0, 3]), (200, [0]), (1, [2]), (0, [])]:
        features, points = frame(rows, device)
        points[:, 0] = torch.tensor(clouds).repeat(rows)[:rows]
        scores, coordinates = network(features, points)
        assert coordinates[:, 0].tolist() == sorted(clouds)
        assert_close(scores, model(features, points)[0], rtol=1e-3, atol=1e-3)
