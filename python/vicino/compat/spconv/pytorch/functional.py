"""`spconv.pytorch.functional`: sums of tensors on different sites."""

import torch

from vicino._voxels import voxel_pool
from vicino._watch import may_wait
from vicino.compat.spconv.pytorch._map import LayerMap, Window
from vicino.compat.spconv.pytorch.core import SparseConvTensor

__all__ = ["sparse_add", "sparse_add_hash_based"]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Add up all rows of each cell. The result has the sites of every term that are in the shape.

    If those are just the largest term's, it keeps that term's order and maps, so that inverse
    layers still work.
    """
    kinds = [(x.batch_size, list(x.spatial_shape), x.features.shape[1]) for x in tens]
    if not kinds or any(kind != kinds[0] for kind in kinds):
        raise ValueError(
            f"the terms have the batch sizes, shapes and channels {kinds}; "
            "there must be at least one, and all must be equal"
        )
    waits = may_wait(tens[0].features)
    terms = sorted(tens, key=lambda x: -x.indices.shape[0]) if waits else tens
    first = terms[0]
    sites, features = torch.cat([x.indices for x in terms]), torch.cat([x.features for x in terms])
    # A window of one cell leads each row to its place among the distinct sites.
    ones = [1] * len(first.spatial_shape)
    cell = Window(ones, ones, [0] * len(ones), ones, is_subm=False, transposed=False)
    found, shape = cell.output_of(sites, list(first.spatial_shape))
    places = (
        LayerMap(cell, sites, found, distinct=False)._pairs(inverse=False)["read"][0].clamp(min=-1)
    )
    sums = voxel_pool(features, places, found.shape[0], reduce="sum")
    out = SparseConvTensor(sums, found, shape, first.batch_size, benchmark=first.benchmark)
    out.distinct_indices = found
    if waits and torch.equal(found, first.indices):
        out.indice_dict = first.indice_dict
    return out


sparse_add_hash_based = sparse_add
