"""The gradients of the voxel operators."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino import _private
from vicino._torch.conv import with_epilogue
from vicino._torch.operator import OPERATORS, Named, Operator, needs_gradient, without
from vicino._torch.points import EXTREMES, group, group_backward

PADDING_ROW = -2  # in a kernel map's table

pool, list_pool = OPERATORS["voxel_pool"], OPERATORS["member_pool"]
convolution, weight_gradient = OPERATORS["sparse_conv"], OPERATORS["sparse_weight_gradient"]


def never_empty(sites: Tensor, options: Named) -> Tensor:
    """In an exported program, a frame without sites gets one row of padding.

    torch cannot export a batch norm on rows whose number might be 0. Under Dynamo, some versions
    of torch say that they export when they only compile.
    """
    counted = options.get("capacity") is None
    if not counted or torch.compiler.is_dynamo_compiling() or not _private.is_exporting():
        return sites
    if _private.traces_for_vicino():  # its engine takes no rows too
        return sites
    missing: Any = torch.sym_max(sites.shape[0], 1) - sites.shape[0]
    return pad(sites, (0, 0, 0, missing), value=-1)


def voxelize(points: Tensor, **options: Any) -> Any:
    sites, needed, voxel_of_point = OPERATORS["voxelize"](points, **options)
    return never_empty(sites, options), needed, voxel_of_point


def window_sites(inputs: Tensor, **options: Any) -> Any:
    sites, needed = OPERATORS["window_sites"](inputs, **options)
    return never_empty(sites, options), needed


def voxel_pool(features: Tensor, voxel_of_point: Tensor, **options: Any) -> Any:
    options.setdefault("with_winners", options["reduce"] in EXTREMES and needs_gradient(features))
    options["with_counts"] = True  # for the gradient
    return pool(features, voxel_of_point, **options)


def member_pool(features: Tensor, indices: Tensor, **options: Any) -> Any:
    options.setdefault("with_winners", options["reduce"] in EXTREMES and needs_gradient(features))
    return list_pool(features, indices, **options)


def keep_pool(operator: Operator, arguments: Named, results: Named) -> Named:
    if arguments["reduce"] in EXTREMES and not arguments["with_winners"]:
        results = operator.again(arguments, with_winners=True)
    rows = arguments["features"].shape[0]
    return without(arguments | results, "features", "values") | {"rows": rows}


def to_winners(gradient: Tensor, winners: Tensor, rows: int, shared: bool = True) -> Tensor:
    """An empty list's winner is -1, and lands in a spare first row."""
    zeros = gradient.new_zeros(rows + 1, gradient.shape[-1])
    return (zeros.scatter_add if shared else zeros.scatter)(0, winners.long() + 1, gradient)[1:]


def share_among_members(gradient: Tensor, members: Tensor, rows: int) -> Any:
    """Add each list's gradient to each of its rows."""
    ones = torch.ones_like(members, dtype=torch.promote_types(gradient.dtype, torch.float32))
    return group_backward(gradient, members, weights=ones, shape=[rows, gradient.shape[-1]])


def of_sums(kept: Named, gradient: Tensor) -> Tensor:
    if kept["reduce"] != "mean":
        return gradient
    counts: Tensor = kept["counts"].clamp(min=1)[:, None]
    return (gradient / counts.to(torch.promote_types(gradient.dtype, torch.float32))).to(
        gradient.dtype
    )


@pool.gradient(partial(keep_pool, pool))
def pool_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    gradient, voxels = gradients["values"], kept["voxel_of_point"]
    if kept["reduce"] in EXTREMES:
        return {"features": to_winners(gradient, kept["winners"], voxels.shape[0], shared=False)}
    if kept["max_points"] is not None:
        members, _ = OPERATORS["voxel_members"](
            voxels, count=kept["count"], max_points=kept["max_points"]
        )
        last = pad(members[:, -1], (0, 1))[voxels]  # -1 unless the voxel is full
        rows = torch.arange(voxels.shape[0], device=voxels.device)
        voxels = voxels.where((last < 0) | (rows <= last), -1)
    return {"features": group(of_sums(kept, gradient), voxels)}


@list_pool.gradient(partial(keep_pool, list_pool))
def list_pool_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    gradient, members = gradients["values"], kept["indices"].clamp(min=-1)
    if kept["reduce"] in EXTREMES:
        return {"features": to_winners(gradient, kept["winners"], kept["rows"])}
    if not kept["has_gaps"]:
        slots = torch.arange(members.shape[1], device=members.device)
        members = members.where(slots < kept["counts"][:, None], -1)
    return {"features": share_among_members(of_sums(kept, gradient), members, kept["rows"])}


def sparse_conv(features: Tensor, weight: Tensor, **options: Any) -> Any:
    return with_epilogue(
        convolution, "features", {"features": features, "weight": weight, **options}
    )


def is_site(table: Tensor) -> Tensor:
    return table[0, :, None] != PADDING_ROW


def feature_gradient(pairs: Named, gradient: Tensor, weight: Tensor) -> Any:
    """A convolution on the map's other table, with the weight's first and last axes exchanged.

    Where sites repeat, all rows of a cell have read the same neighbours, so their gradients are
    added up first. Only a cell's first row has been read, so the others get none. The exception is
    the centre tap of a submanifold map, at which each row has read itself.
    """
    earlier_written, earlier_read = pairs["earlier_written"], pairs["earlier_read"]
    of_centre = None
    if earlier_read is not None and pairs["submanifold"]:
        centre = weight.shape[1] // 2
        of_centre = gradient.where(is_site(pairs["written"]), 0) @ weight[:, centre]
        weight = weight.select_scatter(torch.zeros_like(weight[:, centre]), 1, centre)
    if earlier_written is not None:
        of_repeats, _, _ = pool(gradient, earlier_written, count=gradient.shape[0], reduce="sum")
        gradient = gradient + of_repeats
    found = convolution(
        gradient,
        weight.transpose(0, 2),
        residual=of_centre,
        written=pairs["read"],
        read=pairs["written"],
        submanifold=pairs["submanifold"],
        mirrored=pairs["submanifold"] and not pairs["mirrored"],
        earlier_written=earlier_read,
        earlier_read=earlier_written,
    )
    if earlier_read is None:
        return found
    return found.where(earlier_read[:, None] < 0, 0 if of_centre is None else of_centre)


@convolution.gradient(lambda arguments, _results: without(arguments, "bias", "residual"))
def conv_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    if kept["activation"] is not None:
        raise NotImplementedError("vicino::sparse_conv has no gradient through a fused activation")
    gradient, found = gradients["values"], {}
    if needed & {"bias", "residual"}:
        found["residual"] = gradient = gradient.where(is_site(kept["written"]), 0)
    if "bias" in needed:
        found["bias"] = gradient.sum(0)
    if "features" in needed:
        found["features"] = feature_gradient(kept, gradient, kept["weight"])
    if "weight" in needed:
        found["weight"] = weight_gradient.on(kept, gradient=gradient)
    return found


@weight_gradient.gradient()
def second_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    weight, found = gradients["of_weight"], {}
    if "features" in needed:
        found["features"] = feature_gradient(kept, kept["gradient"], weight)
    if "gradient" in needed:
        found["gradient"] = convolution.on(kept, weight=weight)
    return found


@OPERATORS["to_dense"].gradient(
    lambda arguments, results: without(arguments | results, "features", "grid")
)
def dense_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    written = kept["written"][:, None] != 0
    grid = gradients["grid"].mT if kept["channels_first"] else gradients["grid"]
    sites = kept["sites"].where(written, 0).long().unbind(1)
    return {"features": grid.unflatten(1, kept["shape"])[sites].where(written, 0)}
