"""The voxel operators in torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vicino import _core
from vicino._torch.conv import ACTIVATIONS, activate, lowered
from vicino._torch.operator import Operator, needs_gradient, unknown_size
from vicino._torch.points import EXTREMES, TABLES, Gradients, as_tensors, gather, with_tables
from vicino._watch import is_autocast, is_traced

__all__ = ["as_tensors", "site_pairs", "sparse_conv", "voxel_pool", "voxelize", "window_sites"]

WINDOW = "int[] kernel, int[] stride, int[] padding, int[] dilation, int[]? shape, SymInt? capacity"
# A submanifold map has one table for both sides, and its inputs read that with mirrored taps.
PAIRS = "Tensor written, Tensor read, bool mirrored, bool submanifold"
PADDING_ROW = -2  # in a table


def count_of(capacity: Any) -> Any:
    return unknown_size() if capacity is None else capacity


voxelize = Operator(
    "voxelize(Tensor points, float[] size, float[] origin, int[]? shape, SymInt? capacity,"
    f" {TABLES}) -> (Tensor, Tensor, Tensor)",
    with_tables(_core.voxelize),
    lambda points, *rest: _core.fake_voxelize(points, count_of(rest[3])),
    discrete=True,
)
window_sites = Operator(
    f"window_sites(Tensor sites, {WINDOW}, bool backwards) -> (Tensor, Tensor)",
    _core.window_sites,
    lambda sites, *rest: _core.fake_window_sites(sites, count_of(rest[-2])),
    discrete=True,
)
site_pairs = Operator(
    f"site_pairs(Tensor sites, Tensor? outputs, {WINDOW}) -> (Tensor, Tensor)",
    _core.site_pairs,
    lambda sites, outputs, kernel, *_: _core.fake_site_pairs(sites, outputs, kernel),
    discrete=True,
)

pool = Operator(
    "voxel_pool(Tensor features, Tensor voxels, SymInt count, str reduce, bool with_winners)"
    " -> (Tensor, Tensor, Tensor)",
    _core.voxel_pool,
    lambda features, _voxels, count, _reduce, winners: _core.fake_voxel_pool(
        features, count, winners
    ),
)


def voxel_pool(features: Tensor, voxels: Tensor, count: int, reduce: str) -> Any:
    return pool(features, voxels, count, reduce, reduce in EXTREMES and needs_gradient(features))[0]


def keep_pool(
    output: Any, features: Tensor, voxels: Tensor, count: int, reduce: str, with_winners: bool
) -> Any:
    _, counts, winners = output
    if reduce in EXTREMES and not with_winners:
        # The call was traced without gradients, and is now being trained.
        *_, winners = pool.op(features.detach(), voxels, count, reduce, True)
    return voxels, counts, winners, reduce


@pool.gradient(keep_pool)
def pool_gradient(_needed: Any, gradient: Tensor, _counts: Any, _winners: Any, *kept: Any) -> Any:
    voxels, counts, winners, reduce = kept
    if reduce in EXTREMES:
        # An empty voxel's winner is -1, and lands in a row of its own.
        rows = gradient.new_zeros(voxels.shape[0] + 1, gradient.shape[1])
        return [rows.scatter(0, winners.long() + 1, gradient)[1:]]
    if reduce == "mean":
        wide = torch.promote_types(gradient.dtype, torch.float32)
        gradient = (gradient / counts.clamp(min=1)[:, None].to(wide)).to(gradient.dtype)
    return [gather(gradient, voxels, None, False, None, None, None, None)]


convolution = Operator(
    f"sparse_conv(Tensor features, Tensor weight, Tensor? bias, Tensor? residual, {PAIRS},"
    " str? activation, float slope) -> Tensor",
    lambda *arguments: _core.sparse_conv(*arguments[:-3], *arguments[-2:]),
    lambda _features, weight, _bias, _residual, written, *_: _core.fake_sparse_conv(
        weight, written
    ),
)
weight_gradient = Operator(
    f"sparse_weight_gradient(Tensor features, Tensor gradient, {PAIRS}) -> Tensor",
    lambda *arguments: _core.sparse_weight_gradient(*arguments[:-1]),
    lambda *arguments: _core.fake_sparse_weight_gradient(*arguments[:3]),
)


def feature_gradient(gradient: Tensor, weight: Tensor, *pairs: Any) -> Any:
    written, read, mirrored, submanifold = pairs
    back = read, written, submanifold and not mirrored, submanifold
    return convolution(gradient, weight.transpose(0, 2), None, None, *back, None, 0)


@convolution.gradient(
    lambda _out, features, weight, _bias, _residual, *rest: (features, weight, *rest)
)
def conv_gradient(
    needed: Sequence[bool], gradient: Tensor, features: Tensor, weight: Tensor, *rest: Any
) -> Gradients:
    *pairs, activation, _ = rest
    if activation is not None:
        raise NotImplementedError("vicino::sparse_conv has no gradient through a fused activation")
    if needed[2] or needed[3]:
        gradient = gradient.where(pairs[0][0, :, None] != PADDING_ROW, 0)
    return (
        feature_gradient(gradient, weight, *pairs) if needed[0] else None,
        weight_gradient(features, gradient, *pairs) if needed[1] else None,
        gradient.sum(0) if needed[2] else None,
        gradient if needed[3] else None,
    )


@weight_gradient.gradient(lambda _out, *arguments: arguments)
def second_gradient(
    needed: Sequence[bool], weight: Tensor, features: Tensor, gradient: Tensor, *pairs: Any
) -> Gradients:
    return (
        feature_gradient(gradient, weight, *pairs) if needed[0] else None,
        convolution(features, weight, None, None, *pairs, None, 0) if needed[1] else None,
    )


def sparse_conv(features: Tensor, weight: Tensor, bias: Any, residual: Any, *rest: Any) -> Any:
    *pairs, activation, slope = rest
    tensors = [features, weight, bias, residual]
    if is_autocast(features):
        tensors = [lowered(t, torch.get_autocast_dtype(features.device.type)) for t in tensors]
    if not any(map(needs_gradient, tensors)) or activation not in ACTIVATIONS:
        call = convolution if is_traced(*tensors) else convolution.run
        return call(*tensors, *pairs, activation, slope)
    # An activation's gradient needs its input, so then it runs on its own.
    return activate(convolution(*tensors, *pairs, None, 0), activation, slope)
