"""`torch_scatter`. All of it can be TorchScript, since torch_sparse compiles its calls."""

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

from vicino._watch import operators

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


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Expands `src` to `other`. A vector lies along `dim`; anything else starts at axis 0."""
    before = [1] * (dim % other.dim() if src.dim() == 1 else 0)
    after = [1] * (other.dim() - src.dim() - len(before))
    return src.view(before + list(src.shape) + after).expand(other.shape)


def widened(values: Tensor) -> Tensor:
    """A 16-bit accumulator overflows, or stops growing after a few hundred terms."""
    return values.float() if values.dtype in [torch.float16, torch.bfloat16] else values


def delivered(result: Tensor, src: Tensor, out: Tensor | None) -> Tensor:
    """In `out`, or else in the type of `src`."""
    if out is None:
        return result.to(src.dtype)
    return out if result is out else out.copy_(result)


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
    return broadcast(counts, sums, dim)


def wide_sums(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Tensor:
    terms = widened(src)
    start = zeros_for(terms, index, dim, dim_size) if out is None else widened(out)
    return start.scatter_add_(dim, broadcast(index, src, dim), terms)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    return delivered(wide_sums(src, index, dim, out, dim_size), src, out)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    factors = widened(src)
    start = zeros_for(factors, index, dim, dim_size) + 1 if out is None else widened(out).clone()
    products = start.scatter_reduce(dim, broadcast(index, src, dim), factors, "prod")
    return delivered(products, src, out)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    sums = wide_sums(src, index, dim, out, dim_size)
    counts = counts_for(src, index, dim, sums).clamp(min=1)
    if sums.is_floating_point():
        return delivered(sums.div_(counts), src, out)
    return sums.div_(counts, rounding_mode="floor")


def extreme_rows(src: Tensor, index: Tensor, count: int, how: str) -> tuple[Tensor, Tensor]:
    values, _, winners = operators(src, index).voxel_pool(
        src.reshape(len(src), -1), index, count=count, reduce=how, with_winners=True
    )
    shape = count, *src.shape[1:]
    return values.view(shape), winners.long().where(winners >= 0, len(src)).view(shape)


def first_extremes(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    """Values and their first places, which alone get gradients. An empty group has 0, past all."""
    start = zeros_for(src, index, dim, dim_size) if out is None else out.detach().clone()
    if not is_scripting():
        by_rows = index.shape == src.shape[:1] and dim % src.dim() == 0 and out is None
        if by_rows and src.is_floating_point() and src.numel() > 0 and src[0].numel() <= 2**20:
            return extreme_rows(src, index, len(start), how[1:])
    size, groups, plain = src.shape[dim], broadcast(index, src, dim), src.detach()
    places = torch.full(start.shape, size, dtype=torch.int64, device=src.device)
    if size == 0:  # the sum of nothing keeps the result in autograd's graph
        return start + src.sum([dim], keepdim=True, dtype=src.dtype), places
    best = start.scatter_reduce(dim, groups, plain, how, include_self=out is not None)
    wins = plain == best.gather(dim, groups)
    if out is not None:  # which wins a tie
        wins = wins & (plain != start.gather(dim, groups))
    rows = broadcast(torch.arange(size, device=src.device), src, dim)
    places.scatter_reduce_(dim, groups, rows.masked_fill(~wins, size), "amin")
    return src.gather(dim, places.clamp(max=size - 1)).where(places < size, start), places


def losing_infinity(how: str) -> float:
    return float("-inf") if how == "amax" else float("inf")


def finite_limit(src: Tensor, how: str) -> Tensor:
    """Where torch_scatter starts a maximum or a minimum. TorchScript has no `finfo`."""
    return src.new_full([], losing_infinity(how)).nan_to_num()


def extremes(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    """As in torch_scatter, a NaN never wins, and a group that cannot beat the limit is empty."""
    floating = src.is_floating_point()
    numbers = src.masked_fill(src.isnan(), losing_infinity(how)) if floating else src
    values, places = first_extremes(numbers, index, dim, out, dim_size, how)
    if floating and out is None:
        limit = finite_limit(src, how)
        lost = values <= limit if how == "amax" else values >= limit
        return values.masked_fill(lost, 0), places.masked_fill(lost, src.shape[dim])
    return delivered(values, src, out), places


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


def scores_of(src: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError("src holds integers; it must be floating, so pass src.float()")
    return widened(src)


def peaks_of(scores: Tensor, index: Tensor, dim: int, dim_size: int | None) -> Tensor:
    """Each group's finite maximum, or 0, to subtract before `exp`. Its gradient would cancel."""
    start, groups = zeros_for(scores, index, dim, dim_size), broadcast(index, scores, dim)
    peaks = start.scatter_reduce_(dim, groups, scores.detach(), "amax", include_self=False)
    return peaks.nan_to_num(0.0, 0.0, 0.0)


def softmax_terms(
    src: Tensor, index: Tensor, dim: int, dim_size: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each element: its score less its group's peak, the `exp` of that, and the group's sum."""
    scores, groups = scores_of(src), broadcast(index, src, dim)
    peaks = peaks_of(scores, index, dim, dim_size)
    shifted = scores - peaks.gather(dim, groups)
    powers = shifted.exp()
    sums = scatter_sum(powers, index, dim, None, peaks.shape[dim])
    return shifted, powers, sums.gather(dim, groups)


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    _, powers, sums = softmax_terms(src, index, dim, dim_size)
    return (powers / sums).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    shifted, _, sums = softmax_terms(src, index, dim, dim_size)
    return (shifted - (sums + eps).log()).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """NaN is skipped, an empty group gives 0, and `out` is one more term of each group."""
    scores = scores_of(src)
    scores = scores.masked_fill(scores.isnan(), float("-inf"))
    if out is not None:
        dim_size = out.shape[dim]
        each_group = broadcast(torch.arange(out.shape[dim], device=out.device), out, dim)
        index = torch.cat([broadcast(index, src, dim), each_group], dim)
        scores = torch.cat([scores, widened(out)], dim)
    peaks = peaks_of(scores, index, dim, dim_size)
    powers = (scores - peaks.gather(dim, broadcast(index, scores, dim))).exp()
    sums = scatter_sum(powers, index, dim, None, peaks.shape[dim])
    totals = ((sums + eps).log() + peaks).masked_fill(sums == 0, float("-inf"))
    return delivered(totals.masked_fill(counts_for(scores, index, dim, sums) == 0, 0), src, out)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """As in torch_scatter, `out` gains the squared deviations, and is not the result."""
    src = src if src.is_floating_point() else src.float()
    values = widened(src)
    means = scatter_mean(values, index, dim, None, dim_size if out is None else out.shape[dim])
    squares = (values - means.gather(dim, broadcast(index, src, dim))).square()
    sums = wide_sums(squares, index, dim, out, means.shape[dim])
    if out is not None:
        delivered(sums, src, out)
    counts = (counts_for(src, index, dim, sums) - int(unbiased)).clamp(min=1)
    return (sums / (counts.to(sums.dtype) + 1e-6)).sqrt().to(src.dtype)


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
    values = widened(src) if src.requires_grad else src  # the gradient is a sum
    rows = values.gather(dim, index.view(list(index.shape) + after).expand(shape))
    return delivered(rows, src, out)


def with_a_bound(indptr: Tensor) -> Tensor:
    """No bounds, like one, mean no segments."""
    shape = list(indptr.shape)
    shape[-1] = 1
    return indptr if indptr.shape[-1] > 0 else indptr.new_zeros(shape)


def groups_of(indptr: Tensor, size: int) -> Tensor:
    """Each row's segment. Rows outside all of them get one more."""
    shape = list(indptr.shape)
    shape[-1] = size
    rows = torch.arange(size, device=indptr.device).expand(shape)
    after = torch.searchsorted(indptr.contiguous(), rows.contiguous(), right=True)
    return (after - 1) % indptr.shape[-1]


def segments(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    """The results, and the places of minima or maxima."""
    indptr = with_a_bound(indptr)
    dim, count = indptr.dim() - 1, indptr.shape[-1] - 1
    index = groups_of(indptr, src.shape[dim])
    if reduce not in ["min", "max"]:
        values = segment_coo(src, index, None, count + 1, reduce).narrow(dim, 0, count)
        return delivered(values.contiguous(), src, out), index
    values, places = extremes(src, index, dim, None, count + 1, "a" + reduce)
    values, places = values.narrow(dim, 0, count), places.narrow(dim, 0, count)
    if src.is_floating_point():  # unlike a scatter, a segment without a winner keeps the limit
        lost = (places == src.shape[dim]) & broadcast(indptr.diff() > 0, places, dim)
        values = values.where(~lost, finite_limit(src, "a" + reduce))
    return delivered(values.contiguous(), src, out), places.contiguous()


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    return segments(src, indptr, out, reduce)[0]


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Rows outside all segments keep what `out` has, or are 0."""
    indptr = with_a_bound(indptr)
    dim, count = indptr.dim() - 1, indptr.shape[-1] - 1
    if out is None:
        index = groups_of(indptr, int(indptr.max()) if indptr.numel() > 0 else 0)
    else:
        index = groups_of(indptr, out.shape[dim])
    rows = gather_coo(torch.cat([src, zeros_for(src, index, dim, 1)], dim), index)
    return rows if out is None else out.copy_(rows.where(broadcast(index < count, rows, dim), out))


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
