"""`simple_knn._C`, which gives Gaussian splats their first sizes."""

from torch import Tensor

from vicino.compat import _calls
from vicino.compat._coordinates import check_clouds

__all__ = ["distCUDA2"]


def distCUDA2(points: Tensor) -> Tensor:
    """The mean squared distance to the 3 nearest other points, of which duplicates count."""
    check_clouds(2, points=points)
    squares: Tensor = _calls.knn(points.detach(), points.detach(), 4)[1]
    return squares[:, 1:].sum(1) / 3
