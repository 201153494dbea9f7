"""The vector pooling of `pointnet2_stack_cuda`, which PV-RCNN++ uses.

Callers guess how long the lists will be, and call again if the total that they get is more.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from vicino.compat import _calls
from vicino.compat._boxes import box_members, pool_members
from vicino.compat._packed import MOST_LISTED, from_counts, spans_of

BALL = 1  # any other kind of neighbourhood is a cube
FIRST_ROW = 1  # the other kind of pooling is a sum


def search_around(
    xyz: Tensor, counts: Tensor, queries: Tensor, query_counts: Tensor, reach: float, kind: int
) -> Callable[..., tuple[Tensor, Tensor]]:
    point_offsets, query_offsets = from_counts(counts, query_counts)
    cubes = pad(pad(queries, (0, 3), value=2 * reach), (0, 1))
    return partial(
        box_members,
        xyz,
        cubes,
        point_offsets=point_offsets,
        query_offsets=query_offsets,
        round_axes=3 if kind == BALL else 0,
    )


@torch.no_grad()
def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    counts: Tensor,
    queries: Tensor,
    query_counts: Tensor,
    rows: Tensor,
    spans: Tensor,
    total: Tensor,
    _room: int,
    reach: float,
    nsample: int,
    kind: int,
) -> None:
    most = min(nsample, MOST_LISTED) if nsample > 0 else MOST_LISTED
    members, sizes = search_around(xyz, counts, queries, query_counts, reach, kind)(max_points=most)
    spans.copy_(spans_of(sizes[:, 0].clamp(max=most)))
    found = members[members >= 0]
    rows[: len(found)] = found[: len(rows)]
    total.fill_(len(found))


@torch.no_grad()
def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    _queries: Tensor,
    centres: Tensor,
    idx: Tensor,
    dist2: Tensor,
    rows: Tensor,
    spans: Tensor,
    *_sizes: int,
) -> None:
    """Each query's list is one cloud of a packed batch, which its cells' centres search."""
    starts, lengths = spans.unbind(1)
    offsets, centre_offsets = from_counts(lengths, torch.full_like(lengths, centres.shape[1]))
    shifts = torch.repeat_interleave(starts - offsets[:-1], lengths)
    listed = rows[shifts + torch.arange(len(shifts), device=xyz.device)]
    indices, squares = _calls.knn(
        xyz[listed], centres.flatten(0, 1), 3, point_offsets=offsets, query_offsets=centre_offsets
    )
    indices, squares = indices.view(idx.shape), squares.view(idx.shape)
    is_found = indices >= 0
    places = (indices + offsets[:-1, None, None]).where(is_found, -1)
    nearest = pad(listed, (0, 1), value=-1)[places]
    idx.copy_(nearest.where(is_found, nearest[..., :1]))
    dist2.copy_(squares.where(is_found, squares[..., :1]))


def only_lowest(members: Tensor, most: int) -> Tensor:
    """Of each query's rows, over all its cells. Padding is -1 before and after."""
    rows = members.flatten(1)
    if not 0 < most < rows.shape[1]:
        return members
    last = rows.where(rows >= 0, torch.iinfo(rows.dtype).max).kthvalue(most, 1).values
    return members.where(members <= last[:, None, None], -1)


@torch.no_grad()
def vector_pool_wrapper(
    xyz: Tensor,
    counts: Tensor,
    features: Tensor,
    queries: Tensor,
    query_counts: Tensor,
    out: Tensor,
    out_xyz: Tensor,
    cell_counts: Tensor,
    triples: Tensor,
    grid_x: int,
    grid_y: int,
    grid_z: int,
    reach: float,
    use_xyz: bool,
    _room: int,
    nsample: int,
    kind: int,
    pooling: int,
) -> int:
    """Fills `triples` with (row, query, cell) as far as they fit, and returns their number."""
    if len(queries) == 0:
        return 0
    around = search_around(xyz, counts, queries, query_counts, reach, kind)
    search = partial(around, grid=[grid_x, grid_y, grid_z], clamps_axes=False)
    folded = torch.unflatten(features, 1, (-1, out.shape[1] // cell_counts.shape[1]))
    if pooling == FIRST_ROW:
        most, folded = 1, folded[:, -1]
    else:
        most = int(nsample) if nsample > 0 else int(search(max_points=0)[1].max())
        folded = folded.sum(1)
    members = only_lowest(search(max_points=most)[0], int(nsample))

    sums, sizes, _ = pool_members(folded, members, reduce="sum")
    out.copy_(sums.view(out.shape))
    cell_counts.copy_(sizes.view(cell_counts.shape))
    if use_xyz:
        # In float64, since the query's share cancels most of each sum.
        positions = pool_members(xyz.double(), members, reduce="sum")[0].view(len(out), -1, 3)
        out_xyz.copy_((positions - cell_counts[..., None] * queries[:, None].double()).flatten(1))
    query, cell, slot = (members >= 0).nonzero().unbind(1)
    found = torch.stack([members[query, cell, slot], query, cell], 1)
    triples[: len(found)] = found[: len(triples)]
    return len(found)


@torch.no_grad()
def vector_pool_grad_wrapper(
    grad: Tensor, cell_counts: Tensor, triples: Tensor, grad_in: Tensor
) -> None:
    """Every channel gets its share, even one that a later channel overwrote."""
    row, query, cell = triples.unbind(1)
    shares = (
        torch.unflatten(grad, 1, (cell_counts.shape[1], -1)) / cell_counts.clamp(min=1)[..., None]
    )
    folded = grad.new_zeros(len(grad_in), shares.shape[2]).index_add_(0, row, shares[query, cell])
    grad_in += folded.repeat(1, grad_in.shape[1] // shares.shape[2])
