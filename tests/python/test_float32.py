"""True float32 on a GPU's tensor cores is as good as FMA, in dense and sparse convolution."""

import pytest
import torch

import vicino

pytestmark = pytest.mark.gpu
FMA = vicino.ConvConfig(64, 32, 16, 2, 128, "fma")


def dense(channels, side, draw):
    x, weight = draw(8, channels, 40, 40), draw(96, channels, side, side)
    x, weight = (one.contiguous(memory_format=torch.channels_last) for one in (x, weight))
    return x, weight


def sparse(channels, share, draw):
    """The same sums as a sparse layer, and as a dense one on the FMA units."""
    used = torch.rand(1, 90, 90, device="cuda") < share
    image, weight = draw(1, 90, 90, channels) * used[..., None], draw(64, 3, 3, channels)
    sites = torch.nn.functional.pad(used.nonzero().int(), (0, 1))
    window = vicino.SparseMap(sites, (3, 3, 1), submanifold=True)
    found = vicino.sparse_conv(image[used], weight[:, :, :, None], window)
    operands = image.movedim(3, 1), weight.movedim(3, 1)
    by_fma = vicino.conv2d(*operands, padding=1, config=FMA)
    exact = torch.conv2d(*(one.double() for one in operands), padding=1)
    return found, by_fma.movedim(1, 3)[used], exact.movedim(1, 3)[used]


def drawing(centre):
    torch.manual_seed(0)
    return lambda *shape: centre + torch.rand(shape, device="cuda") * 2 - 1


@pytest.mark.parametrize("centre", [0, 1, 30])
@pytest.mark.parametrize(("channels", "side"), [(16, 3), (64, 1), (200, 3)])
def test_dense_layers_err_at_most_twice_as_much(channels, side, centre):
    x, weight = dense(channels, side, drawing(centre))
    exact = torch.conv2d(x.double(), weight.double())
    bound = 2 * (vicino.conv2d(x, weight, config=FMA) - exact).norm()
    configs = {config.loop: config for config in reversed(vicino.conv_configs(x, weight))}
    for loop in configs.keys() & {"tf32x3", "halo", "im2col", "fma"}:
        assert (vicino.conv2d(x, weight, config=configs[loop]) - exact).norm() <= bound, loop


@pytest.mark.parametrize("centre", [0, 1, 30])
@pytest.mark.parametrize(("channels", "share"), [(16, 0.3), (32, 0.05), (96, 0.9)])
def test_sparse_layers_err_at_most_twice_as_much(channels, share, centre):
    found, by_fma, exact = sparse(channels, share, drawing(centre))
    assert (found - exact).norm() <= 2 * (by_fma - exact).norm()


def test_infinities_and_nans_are_those_of_fma():
    def draw(*shape):
        values = torch.randint(-2, 3, shape, device="cuda").float()
        special = torch.tensor([torch.inf, -torch.inf, torch.nan, torch.inf], device="cuda")
        values.view(-1)[torch.randint(values.numel(), (4,), device="cuda")] = special
        return values

    torch.manual_seed(0)
    x, weight = dense(64, 3, draw)
    expected = vicino.conv2d(x, weight, config=FMA)
    assert expected.isinf().any()
    for config in {one.loop: one for one in reversed(vicino.conv_configs(x, weight))}.values():
        found = vicino.conv2d(x, weight, config=config)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
