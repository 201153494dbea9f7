"""Draws of convolutions and attention: in float32 on the CPU, and also in float16 on a GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import vicino
from draws.dice import Dice, Draw, Peer, installed
from scenes import Array

MOST_PRODUCTS = 5e8  # of one call


def layer_type(dice: Dice) -> str:
    return "float32" if dice.on_cpu else dice.one_of("float16", "float16", "float32")


def convolution(dice: Dice, transposed: bool) -> Draw:
    channels, filters = dice.one_of(3, 16, 32, 64, 128, 256), dice.one_of(8, 32, 48, 64, 128, 256)
    size, stride = (
        dice.one_of(2, 3, 4) if transposed else dice.one_of(1, 3, 3, 5),
        dice.one_of(1, 2),
    )
    groups = 1
    if channels > 3 and size > 1 and dice.rng.random() < 0.2:
        groups = filters = channels
    taps, dtype, images = size * size * channels // groups, layer_type(dice), dice.one_of(1, 1, 4)
    side = dice.size(8, min(320, np.sqrt(MOST_PRODUCTS / (images * max(taps, 100) * filters))))
    is_nchw = dice.rng.random() < 0.3

    def tensor(*shape: int) -> Array:
        if is_nchw:
            return dice.values(*shape, dtype=dtype)
        return dice.values(shape[0], *shape[2:], shape[1], dtype=dtype).transpose(0, 3, 1, 2)

    outer, inner = (channels, filters) if transposed else (filters, channels)
    weight = tensor(outer, inner // groups, size, size) / taps**0.5
    arrays = [tensor(images, channels, side, side), weight, dice.values(filters, dtype=dtype)]
    window: dict[str, Any] = {"stride": stride, "padding": (size - 1) // 2, "groups": groups}
    name = "conv_transpose2d" if transposed else "conv2d"
    peer = Peer("torch", partial(getattr(torch, name), *map(dice.tensor, arrays), **window))
    text = (
        f"{arrays[0].shape} {dtype} {'NCHW' if is_nchw else 'NHWC'} to {filters}, "
        f"{size}x{size}, stride {stride}, {groups} groups"
    )
    call = partial(getattr(vicino, name), **window)
    return Draw(text, images * side * side, arrays, call, [peer], list(window.values()))


def sparse_conv(dice: Dice) -> Draw:
    """A submanifold layer, with its kernel map."""
    channels, filters = dice.one_of(4, 16, 32, 64), dice.one_of(16, 32, 64)
    (sites, text), dtype = dice.sites(60_000), layer_type(dice)
    features = dice.values(len(sites), channels, dtype=dtype)
    weight = dice.values(filters, 3, 3, 3, channels, dtype=dtype) / (27 * channels) ** 0.5

    def call(features: Any, weight: Any, sites: Any) -> Any:
        return vicino.sparse_conv(features, weight, vicino.SparseMap(sites, 3, submanifold=True))

    def peers() -> Iterator[Peer]:
        spconv = installed("spconv.pytorch")
        if spconv and (dice.on_cpu or not installed("spconv.cppconstants").CPU_ONLY_BUILD):
            layer = spconv.SubMConv3d(channels, filters, 3, bias=False).eval()
            layer.weight = torch.nn.Parameter(dice.tensor(weight), requires_grad=False)
            grid = *map(dice.tensor, (features, sites)), (sites.max(0)[1:] + 1).tolist(), 1
            yield Peer("spconv", lambda: layer(spconv.SparseConvTensor(*grid)).features)

    text = f"{channels} to {filters} {dtype} on {text}"
    return Draw(text, len(sites), [features, weight, sites], call, peers())


def attention(dice: Dice) -> Draw:
    """Runs of one length, which torch can take as a batch."""
    length, heads, width = dice.between(16, 1024), dice.one_of(1, 2, 4, 8), dice.one_of(16, 32, 64)
    runs = dice.size(1, min(MOST_PRODUCTS / length / heads / width, 20_000) / length)
    qkv = dice.values(runs * length, 3, heads, width, dtype=layer_type(dice))
    parts = dice.tensor(qkv).view(runs, length, 3, heads, width).permute(2, 0, 3, 1, 4)
    call = partial(torch.nn.functional.scaled_dot_product_attention, *parts)
    peer = Peer("torch", call, lambda values: values.transpose(1, 2))
    text = f"{runs} runs of {length}, {heads} heads of {width}, {qkv.dtype}"
    return Draw(text, len(qkv), [qkv, np.arange(runs + 1) * length], vicino.attention, [peer])


OPERATORS: dict[str, Callable[[Dice], Draw]] = {
    "conv2d": partial(convolution, transposed=False),
    "conv_transpose2d": partial(convolution, transposed=True),
    "sparse_conv": sparse_conv,
    "attention": attention,
}
