"""The `chamfer` extension of Point-MAE and GRNet."""

from torch import Tensor

from vicino.compat import _calls
from vicino.compat._coordinates import check_clouds

__all__ = ["backward", "forward"]


def forward(xyz1: Tensor, xyz2: Tensor) -> list[Tensor]:
    """Each side's squared distances to the other, and then each side's int32 indices."""
    check_clouds(3, xyz1=xyz1, xyz2=xyz2)
    a, b = xyz1.detach(), xyz2.detach()
    searches = _calls.knn(b, a, 1), _calls.knn(a, b, 1)
    distances = [squares[..., 0].clone() for _, squares in searches]
    return [*distances, *(indices[..., 0].clamp(min=0) for indices, _ in searches)]


def backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad1: Tensor, grad2: Tensor
) -> list[Tensor]:
    rows1, rows2 = idx1.long()[..., None].expand_as(xyz1), idx2.long()[..., None].expand_as(xyz2)
    own1 = 2 * grad1[..., None] * (xyz1 - xyz2.gather(1, rows1))
    own2 = 2 * grad2[..., None] * (xyz2 - xyz1.gather(1, rows2))
    return [own1.scatter_add(1, rows2, -own2), own2.scatter_add(1, rows1, -own1)]
