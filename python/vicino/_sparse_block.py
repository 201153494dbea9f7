"""Sparse convolution, batch norm, residual and activation, for every sparse layer and adapter.

An eager call is one call into C++ in each direction. A call that is traced, or whose norm is
watched or of another kind, is written out in torch's operators.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vicino import _private
from vicino._ops import eager
from vicino._rows import is_altered, is_plain, is_untouched, masked_norm, on_rows
from vicino._sparse_map import SparseMap
from vicino._torch import voxels
from vicino._torch.conv import activated, lowered
from vicino._torch.operator import Named, needs_gradient
from vicino._torch.sparse_block import ConvBlock, NormBlock, by_taps
from vicino._watch import is_autocast, is_traced, is_watched

TYPES = torch.float16, torch.bfloat16, torch.float32
ACTIVATION_LAYERS: dict[type[nn.Module], str] = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Hardswish: "hardswish",
}


class Epilogue(NamedTuple):
    """What follows a layer's product. The residual comes between the norm and the activation."""

    norm: Any = None
    activation: str | None = None
    negative_slope: float = 0.01
    norm_is_plain: bool = True  # it does what `nn.BatchNorm1d` does, and nothing watches it

    @classmethod
    def of(cls, norm: Any, activation: str | None = None, slope: float = 0.01) -> "Epilogue":
        plain = norm is None or (is_plain(norm, nn.BatchNorm1d) and not is_altered(norm))
        return cls(norm, activation, slope, plain)

    def arguments(self) -> Named | None:
        """For the operators in C++, or None if they cannot stand in for the norm."""
        norm = self.norm
        named: Named = {"activation": self.activation, "negative_slope": self.negative_slope}
        if norm is None:
            return named
        if not self.norm_is_plain:
            return None
        gain, mean = norm.weight, norm.running_mean
        if any(vector is not None and vector.dtype not in TYPES for vector in (gain, mean)):
            return None
        named |= {"gain": gain, "shift": norm.bias, "epsilon": norm.eps}
        named["takes_batch"] = norm.training or mean is None
        if not norm.training or norm.track_running_stats:
            named |= {"running_mean": mean, "running_variance": norm.running_var}
        if norm.training and norm.track_running_stats:
            named |= {"batches": norm.num_batches_tracked, "momentum": norm.momentum}
        return named


def activation_of(layer: Any) -> tuple[str, float] | None:
    """Its name and slope, if this module is an activation that an epilogue can stand in for."""
    for kind, name in ACTIVATION_LAYERS.items():
        if is_untouched(layer, kind):
            if kind is nn.GELU and layer.approximate != "none":
                return None
            return name, layer.negative_slope if kind is nn.LeakyReLU else 0.01
    return None


def takes_batch(norm: Any) -> bool:
    return bool(norm.training) or getattr(norm, "running_mean", True) is None


def written_out(x: Tensor, is_site: Any, residual: Any, epilogue: Epilogue) -> Tensor:
    """`is_site` is (V, 1), or None if no row is padding."""
    norm, activation, slope, norm_is_plain = epilogue
    if is_site is None:
        x = norm(x)
    elif norm_is_plain and takes_batch(norm):
        x = masked_norm(norm, x, is_site)
    else:
        x = on_rows([norm], x, is_site)
    x = activated(x if residual is None else x + residual, activation, slope)
    # Vicino's engine puts such a norm into the convolution's epilogue, which clears padding itself.
    if is_site is None or (not takes_batch(norm) and _private.traces_for_vicino()):
        return x
    return x.where(is_site, 0)


def norm_block(x: Tensor, sites: Tensor | None, residual: Any, epilogue: Epilogue) -> Tensor:
    """activation(norm(x) + residual) for (V, C) rows. Those whose cloud is -1 are padding."""
    named = None if is_traced(x, residual) or x.dtype not in TYPES else epilogue.arguments()
    if named is None or (residual is not None and residual.dtype != x.dtype):
        return written_out(x, None if sites is None else sites[:, :1] != -1, residual, epilogue)
    gain, shift = named.pop("gain"), named.pop("shift")
    if is_watched(x, residual, gain, shift):
        out: Tensor = NormBlock.apply(x, residual, gain, shift, named | {"sites": sites})
    else:
        out, _ = eager.sparse_norm(
            x, sites=sites, residual=residual, gain=gain, shift=shift, **named
        )
    return out


def conv_block(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    map: SparseMap,
    *,
    inverse: bool = False,
    residual: Tensor | None = None,
    epilogue: Epilogue = Epilogue(),  # noqa: B008 (it is immutable)
) -> Any:
    """activation(norm(convolution + bias) + residual), for a weight (F, *kernel, C)."""
    pairs = map._pairs(inverse, features)
    named = None if is_traced(features, weight, bias, residual) else epilogue.arguments()
    may_repeat = pairs.get("earlier_read") is not None or pairs.get("earlier_written") is not None
    if named is None or (may_repeat and needs_gradient(features)):
        return in_parts(features, weight, bias, residual, pairs, epilogue)

    if not weight.is_contiguous():
        weight = by_taps(weight)
    if autocast := is_autocast(features):
        dtype = torch.get_autocast_dtype(features.device.type)
        features, residual = lowered(features, dtype), lowered(residual, dtype)
        if weight.dtype != torch.float32 or (bias is not None and bias.dtype != torch.float32):
            weight, bias = lowered(weight, dtype), lowered(bias, dtype)
    gain, shift = named.pop("gain", None), named.pop("shift", None)
    named |= pairs
    named["autocast"] = autocast
    if not is_watched(features, weight, bias, residual, gain, shift):
        out, _, _ = eager.sparse_block(
            features, weight, bias=bias, residual=residual, gain=gain, shift=shift, **named
        )
    elif epilogue.norm is None:  # an activation's gradient needs its input
        named["activation"] = None
        out = ConvBlock.apply(features, weight, bias, residual, None, None, named)
        out = activated(out, epilogue.activation, epilogue.negative_slope)
    else:
        out = ConvBlock.apply(features, weight, bias, residual, gain, shift, named)
    return out


def in_parts(
    features: Tensor, weight: Tensor, bias: Any, residual: Any, pairs: Named, epilogue: Epilogue
) -> Any:
    norm, activation, slope, _ = epilogue
    if norm is None:
        rest = {"residual": residual, "activation": activation, "negative_slope": slope}
        return voxels.sparse_conv(features, by_taps(weight), bias=bias, **rest, **pairs)
    sums = voxels.sparse_conv(features, by_taps(weight), bias=bias, **pairs)
    clouds = voxels.is_site(pairs["written"]).int() - 1
    return norm_block(sums, clouds, lowered(residual, sums.dtype), epilogue)
