"""The gradients of the voxel operators."""

from typing import Any

import torch
from torch import Tensor

from vicino._torch.conv import with_epilogue
from vicino._torch.operator import OPERATORS, Named, needs_gradient, without
from vicino._torch.points import EXTREMES, group

PADDING_ROW = -2  # in a kernel map's table

pool = OPERATORS["voxel_pool"]
convolution, weight_gradient = OPERATORS["sparse_conv"], OPERATORS["sparse_weight_gradient"]


def voxel_pool(features: Tensor, voxel_of_point: Tensor, **options: Any) -> Any:
    options.setdefault("with_winners", options["reduce"] in EXTREMES and needs_gradient(features))
    return pool(features, voxel_of_point, **options)


def keep_pool(arguments: Named, results: Named) -> Named:
    if arguments["reduce"] in EXTREMES and not arguments["with_winners"]:
        results = pool.again(arguments, with_winners=True)
    return without(arguments | results, "features", "values")


@pool.gradient(keep_pool)
def pool_gradient(kept: Named, gradients: Named, _needed: set[str]) -> Named:
    gradient, voxels = gradients["values"], kept["voxel_of_point"]
    if kept["reduce"] in EXTREMES:
        # An empty voxel's winner is -1, and lands in a spare first row.
        rows = gradient.new_zeros(voxels.shape[0] + 1, gradient.shape[-1])
        return {"features": rows.scatter(0, kept["winners"].long() + 1, gradient)[1:]}
    if kept["reduce"] == "mean":
        wide = torch.promote_types(gradient.dtype, torch.float32)
        gradient = (gradient / kept["counts"].clamp(min=1)[:, None].to(wide)).to(gradient.dtype)
    return {"features": group(gradient, voxels)}


def sparse_conv(features: Tensor, weight: Tensor, **options: Any) -> Any:
    return with_epilogue(
        convolution, "features", {"features": features, "weight": weight, **options}
    )


def feature_gradient(pairs: Named, gradient: Tensor, weight: Tensor) -> Any:
    """A convolution on the map's other table, with the weight's first and last axes exchanged."""
    return convolution(
        gradient,
        weight.transpose(0, 2),
        written=pairs["read"],
        read=pairs["written"],
        submanifold=pairs["submanifold"],
        mirrored=pairs["submanifold"] and not pairs["mirrored"],
    )


@convolution.gradient(lambda arguments, _results: without(arguments, "bias", "residual"))
def conv_gradient(kept: Named, gradients: Named, needed: set[str]) -> Named:
    if kept["activation"] is not None:
        raise NotImplementedError("vicino::sparse_conv has no gradient through a fused activation")
    gradient, found = gradients["values"], {}
    if needed & {"bias", "residual"}:
        found["residual"] = gradient = gradient.where(kept["written"][0, :, None] != PADDING_ROW, 0)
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
