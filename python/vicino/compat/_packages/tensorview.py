"""`cumm.tensorview`, as far as callers of spconv's voxel generator use it."""

import torch

__all__: list[str] = []
UNLESS_REAL = {"from_numpy": torch.tensor}
