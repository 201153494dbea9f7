"""The operators as torch sees them: for autograd, torch.compile and torch.export.

Importing this registers all of `torch.ops.vicino`, with their gradients.
"""

from vicino._ops import Operators, eager
from vicino._torch import attention, conv, mlp, points, sites, voxels
from vicino._torch.operator import OPERATORS

# Some operators have a function in front of them, which chooses their arguments.
watched = Operators()
vars(watched).update(vars(eager) | OPERATORS)
for front in (
    attention.attention,
    points.ball_pool,
    points.chamfer,
    points.interpolate,
    conv.conv2d,
    conv.conv_transpose2d,
    mlp.grouped_mlp,
    sites.merge_sites,
    sites.voxel_lookup,
    voxels.voxelize,
    voxels.window_sites,
    voxels.voxel_pool,
    voxels.member_pool,
    voxels.sparse_conv,
):
    setattr(watched, front.__name__, front)
