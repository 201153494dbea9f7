"""`flash_attn`'s six attention functions.

Self-attention without a mask or dropout runs on `vicino.attention`, and the rest on torch's.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from vicino._attention import attention

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
]
WIDEST = 128  # head that `attention` takes
NARROW = 32  # torch's kernels suit wider heads, if the sequences are of one length


class Options(NamedTuple):
    """What every function takes after its tensors and lengths, in this order."""

    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: Sequence[int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    deterministic: bool = False  # our gradients always are
    return_attn_probs: bool = False
    block_table: Tensor | None = None

    @property
    def is_masked(self) -> bool:
        return self.causal or max(self.window_size) >= 0

    def suit(self, q: Tensor, widest: int) -> bool:
        """Whether `attention` can serve them."""
        return not self.is_masked and self.dropout_p == 0 and q.shape[-1] <= widest


def options_of(leading: Sequence[Any], named: dict[str, Any]) -> Options:
    options = Options(*leading, **named)
    lacking = {
        "softcap": options.softcap > 0,
        "alibi_slopes": options.alibi_slopes is not None,
        "return_attn_probs": options.return_attn_probs,
        "block_table": options.block_table is not None,
    }
    for name, is_asked in lacking.items():
        if is_asked:
            raise NotImplementedError(
                f"{name} is not in Vicino's replacement of flash_attn; install the real package"
            )
    return options


def check_axes(name: str, tensor: Tensor, form: str) -> None:
    """A digit in `form` is a size that the axis must have."""
    axes = form.split(", ")
    if tensor.dim() != len(axes) or any(
        axis.isdigit() and size != int(axis) for axis, size in zip(axes, tensor.shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}; it must be ({form})")


def in_torch(q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    """On (B, L, H, D). Masks are aligned to the last query and the last key."""
    (queries, heads), (keys, key_heads) = q.shape[1:3], k.shape[1:3]
    if heads != key_heads:
        k, v = (tensor.repeat_interleave(heads // key_heads, 2) for tensor in (k, v))
    before, after = options.window_size
    is_causal = bool(options.causal and before < 0 and queries == keys)
    mask = has_keys = None
    if options.is_masked and not is_causal:
        mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
        if options.causal or after >= 0:
            mask = mask.tril(keys - queries + (0 if options.causal else after))
        if before >= 0:
            mask = mask.triu(keys - queries - before)
        has_keys = mask.any(1, keepdim=True)
        mask = mask | ~has_keys  # some of torch's kernels give NaN for a query without keys
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    with torch.autocast(q.device.type, enabled=False):
        out = scaled_dot_product_attention(
            q, k, v, mask, options.dropout_p, is_causal=is_causal, scale=options.softmax_scale
        )
    return (out if has_keys is None else out * has_keys).transpose(1, 2).contiguous()


def one_by_one(qkv: Sequence[Tensor], of_q: Tensor, of_k: Tensor, options: Options) -> Tensor:
    """It reads the offsets, and so waits for a GPU."""
    q, k, v = (tensor[None] for tensor in qkv)
    ends = of_q.tolist()
    parts = [
        in_torch(q[:, slice(*queries)], k[:, slice(*keys)], v[:, slice(*keys)], options)
        for queries, keys in zip(pairwise(ends), pairwise(of_k.tolist()), strict=True)
    ]
    return torch.cat([*parts, torch.zeros_like(q[:, ends[-1] :])], 1)[0]


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *leading: Any, **named: Any
) -> Tensor:
    del max_seqlen
    options = options_of(leading, named)
    check_axes("qkv", qkv, "N, 3, H, D")
    if not options.suit(qkv, WIDEST):
        return one_by_one(qkv.unbind(1), cu_seqlens, cu_seqlens, options)
    # Autocast does not change the real package's types.
    with torch.autocast(qkv.device.type, enabled=False):
        out: Tensor = attention(qkv, cu_seqlens, scale=options.softmax_scale)
    return out


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *leading: Any,
    **named: Any,
) -> Tensor:
    del max_seqlen_k
    options = options_of(leading, named)
    for name, tensor in ("q", q), ("k", k), ("v", v):
        check_axes(name, tensor, "N, H, D")
    if cu_seqlens_q is cu_seqlens_k and q.shape == k.shape == v.shape:
        qkv = torch.stack([q, k, v], 1)
        return flash_attn_varlen_qkvpacked_func(qkv, cu_seqlens_q, max_seqlen_q, *options)
    return one_by_one((q, k, v), cu_seqlens_q, cu_seqlens_k, options)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *leading: Any, **named: Any) -> Tensor:
    check_axes("kv", kv, "N, 2, H, D")
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *leading, **named)


def flash_attn_qkvpacked_func(qkv: Tensor, *leading: Any, **named: Any) -> Tensor:
    options = options_of(leading, named)
    check_axes("qkv", qkv, "B, L, 3, H, D")
    if not options.suit(qkv, NARROW):
        return flash_attn_func(*qkv.unbind(2), *options)
    batch, length = qkv.shape[:2]
    offsets = torch.arange(batch + 1, device=qkv.device) * length
    out = flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), offsets, length, *options)
    return out.view(batch, length, *out.shape[1:])


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *leading: Any, **named: Any) -> Tensor:
    options = options_of(leading, named)
    for name, tensor in ("q", q), ("k", k), ("v", v):
        check_axes(name, tensor, "B, L, H, D")
    if options.suit(q, NARROW) and q.shape == k.shape == v.shape:
        return flash_attn_qkvpacked_func(torch.stack([q, k, v], 2), *options)
    return in_torch(q, k, v, options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *leading: Any, **named: Any) -> Tensor:
    check_axes("kv", kv, "B, L, 2, H, D")
    return flash_attn_func(q, *kv.unbind(2), *leading, **named)
