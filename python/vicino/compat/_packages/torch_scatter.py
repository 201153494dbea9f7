"""`torch_scatter`. All of it can be TorchScript, since torch_sparse compiles its calls."""

import torch
from torch import Tensor
from torch._jit_internal import is_scripting

from vicino._torch.voxels import pool

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
UNLESS_REAL = {"__version__": "2.1.2"}


def spread(index: Tensor, like: Tensor, dim: int) -> Tensor:
    """A vector lies along `dim`. Anything else starts at the first axis."""
    before = [1] * (dim % like.dim() if index.dim() == 1 else 0)
    after = [1] * (like.dim() - index.dim() - len(before))
    return index.view(before + list(index.shape) + after).expand(like.shape)


def zeros_for(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> Tensor:
    shape = list(src.shape)
    if dim_size is None:
        dim_size = int(index.max()) + 1 if index.numel() > 0 else 0
    shape[dim] = dim_size
    return src.new_zeros(shape)


def counts_for(src: Tensor, index: Tensor, dim: int, sums: Tensor) -> Tensor:
    axis = min(dim % src.dim(), index.dim() - 1)
    ones = torch.ones_like(index)
    counts = zeros_for(ones, index, axis, sums.shape[dim]).scatter_add_(axis, index, ones)
    return spread(counts, sums, dim)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    start = zeros_for(src, index, dim, dim_size) if out is None else out
    return start.scatter_add_(dim, spread(index, src, dim), src)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    start = zeros_for(src, index, dim, dim_size) + 1 if out is None else out
    return start.scatter_reduce_(dim, spread(index, src, dim), src, "prod")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    sums = scatter_sum(src, index, dim, out, dim_size)
    counts = counts_for(src, index, dim, sums).clamp(min=1)
    return (
        sums.div_(counts) if sums.is_floating_point() else sums.div_(counts, rounding_mode="floor")
    )


def extreme_rows(src: Tensor, index: Tensor, count: int, how: str) -> tuple[Tensor, Tensor]:
    values, _, winners = pool(src.reshape(len(src), -1), index, count, how, True)
    shape = count, *src.shape[1:]
    return values.view(shape), winners.long().where(winners >= 0, len(src)).view(shape)


def extremes(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    """Values and their first places, which alone get gradients. An empty group has 0, past all."""
    start = zeros_for(src, index, dim, dim_size) if out is None else out.detach().clone()
    if not is_scripting():
        by_rows = index.shape == src.shape[:1] and dim % src.dim() == 0 and out is None
        if by_rows and src.is_floating_point() and src.numel() > 0 and src[0].numel() <= 2**20:
            return extreme_rows(src, index, len(start), how[1:])
    size, groups, plain = src.shape[dim], spread(index, src, dim), src.detach()
    places = torch.full(start.shape, size, dtype=torch.int64, device=src.device)
    values = start
    if size > 0:
        best = start.scatter_reduce(dim, groups, plain, how, include_self=out is not None)
        wins = (plain == best.gather(dim, groups)) | plain.isnan()
        if out is not None:  # which wins a tie
            wins = wins & (plain != start.gather(dim, groups))
        rows = spread(torch.arange(size, device=src.device), src, dim)
        places.scatter_reduce_(dim, groups, rows.masked_fill(~wins, size), "amin")
        values = src.gather(dim, places.clamp(max=size - 1)).where(places < size, start)
    return values if out is None else out.copy_(values), places


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    return extremes(src, index, dim, out, dim_size, "amin")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    return extremes(src, index, dim, out, dim_size, "amax")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce in ["sum", "add"]:
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce in ["min", "max"]:
        return extremes(src, index, dim, out, dim_size, "a" + reduce)[0]
    raise ValueError(f"reduce is {reduce}; it must be sum, add, mul, mean, min or max")


def peaks_of(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> Tensor:
    """Without gradients, since they cancel."""
    start, groups = zeros_for(src, index, dim, dim_size), spread(index, src, dim)
    return start.scatter_reduce_(dim, groups, src.detach(), "amax", include_self=False)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    peaks, groups = peaks_of(src, index, dim, dim_size), spread(index, src, dim)
    powers = (src - peaks.gather(dim, groups)).exp()
    return powers / scatter_sum(powers, index, dim, None, peaks.shape[dim]).gather(dim, groups)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """An empty group gives 0."""
    if out is not None:
        raise NotImplementedError("Vicino's scatter_logsumexp takes no out")
    peaks = peaks_of(src, index, dim, dim_size).nan_to_num()
    powers = (src - peaks.gather(dim, spread(index, src, dim))).exp()
    sums = scatter_sum(powers, index, dim, None, peaks.shape[dim])
    return ((sums + eps).log() + peaks).masked_fill(sums == 0, 0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    totals = scatter_logsumexp(src, index, dim, None, dim_size, eps)
    return src - totals.gather(dim, spread(index, src, dim))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    means = scatter_mean(src, index, dim, None, dim_size if out is None else out.shape[dim])
    squares = (src - means.gather(dim, spread(index, src, dim))).square()
    sums = scatter_sum(squares, index, dim, out, means.shape[dim])
    counts = (counts_for(src, index, dim, sums) - int(unbiased)).clamp(min=1)
    return (sums / (counts.to(sums.dtype) + 1e-6)).sqrt()


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    dim = index.dim() - 1
    if reduce == "mean" and not src.is_floating_point():  # unlike scatter_mean, it rounds to zero
        sums = scatter_sum(src, index, dim, out, dim_size)
        return sums.div_(counts_for(src, index, dim, sums).clamp(min=1), rounding_mode="trunc")
    return scatter(src, index, dim, out, dim_size, reduce)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = index.dim() - 1
    shape = list(src.shape)
    shape[dim] = index.shape[dim]
    after = [1] * (src.dim() - index.dim())
    rows = src.gather(dim, index.view(list(index.shape) + after).expand(shape))
    return rows if out is None else out.copy_(rows)


def groups_of(indptr: Tensor, size: int) -> Tensor:
    """Each row's segment. Rows outside all of them get one more."""
    shape = list(indptr.shape)
    shape[-1] = size
    rows = torch.arange(size, device=indptr.device).expand(shape)
    after = torch.searchsorted(indptr.contiguous(), rows.contiguous(), right=True)
    return (after - 1) % indptr.shape[-1]


def segments(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    """The results, and the places of minima or maxima."""
    dim, count = indptr.dim() - 1, indptr.shape[-1] - 1
    index = groups_of(indptr, src.shape[dim])
    places = index
    if reduce in ["min", "max"]:
        values, places = extremes(src, index, dim, None, count + 1, "a" + reduce)
        places = places.narrow(dim, 0, count).contiguous()
    else:
        values = segment_coo(src, index, None, count + 1, reduce)
    values = values.narrow(dim, 0, count).contiguous()
    return values if out is None else out.copy_(values), places


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    return segments(src, indptr, out, reduce)[0]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    dim = indptr.dim() - 1
    size = int(indptr.max()) if out is None else out.shape[dim]
    return gather_coo(src, groups_of(indptr, size).clamp(max=src.shape[dim] - 1), out)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "sum")


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "mean")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return segments(src, indptr, out, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return segments(src, indptr, out, "max")


scatter_add, segment_add_coo, segment_add_csr = scatter_sum, segment_sum_coo, segment_sum_csr
