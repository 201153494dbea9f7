"""DSVT's `ingroup_inds_cuda`."""

import torch
from torch import Tensor

__all__ = ["forward"]


def forward(groups: Tensor, out: Tensor) -> None:
    """Number each group's members from 0, in the order of their rows."""
    ordered, order = groups.sort(stable=True)
    places = torch.arange(len(groups), device=groups.device)
    out[order] = (places - torch.searchsorted(ordered, ordered)).to(out.dtype)
