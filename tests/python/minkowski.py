"""MinkowskiEngine's rules in plain Python, on its own coordinates, and what its tests share."""

import itertools

import torch
from torch.testing import assert_close

from vicino.compat import MinkowskiEngine as ME


def offsets(kernel, dilation, stride):
    """x goes fastest. Odd sides are centred, and even ones start at 0."""
    axes = [
        [(tap - side // 2 * (side % 2)) * gap * step for tap in range(side)]
        for side, gap, step in zip(kernel, dilation, stride, strict=True)
    ]
    return [offset[::-1] for offset in itertools.product(*axes[::-1])]


def moved(site, offset):
    return site[0], *(cell + step for cell, step in zip(site[1:], offset, strict=True))


def floored(site, stride):
    return site[0], *(cell // step * step for cell, step in zip(site[1:], stride, strict=True))


def sites_of(tensor):
    return list(map(tuple, tensor.C.tolist()))


def joins(fine, coarse, steps):
    """(taps, coarse, fine): 1 where a tap joins two sites."""
    rows = {site: row for row, site in enumerate(fine)}
    table = torch.zeros(len(steps), len(coarse), len(fine))
    for (tap, step), (row, site) in itertools.product(enumerate(steps), enumerate(coarse)):
        if moved(site, step) in rows:
            table[tap, row, rows[moved(site, step)]] = 1
    return table


def cloud(device, rows=60, stride=(1, 1, 1), channels=3, **options):
    """Around the origin, with batch indices 0 and 2 in any order."""
    cells = torch.randint(-4, 4, (rows, 3)) * torch.tensor(stride)
    coordinates = torch.cat([torch.randint(2, (rows, 1)) * 2, cells], 1).int().unique(dim=0)
    coordinates = coordinates[torch.randperm(len(coordinates))]
    features = torch.randn(len(coordinates), channels, device=device, requires_grad=True)
    return ME.SparseTensor(features, coordinates.to(device), stride, **options)


def assert_same_function(values, expected, leaves):
    assert_close(values, expected, rtol=1e-4, atol=1e-4)
    slopes = torch.randn_like(expected)
    found, right = (
        torch.autograd.grad(one, leaves, slopes, retain_graph=True) for one in (values, expected)
    )
    assert_close(found, right, rtol=1e-4, atol=1e-4)
