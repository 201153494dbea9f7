"""graspnet-baseline's `knn_pytorch.knn_pytorch`."""

from torch import Tensor

from vicino.compat import _calls

__all__ = ["knn"]


def knn(ref: Tensor, query: Tensor, out: Tensor) -> None:
    """Clouds are (B, D, N), and `out` is (B, k, Q). Indices count from 1."""
    indices, _ = _calls.knn(ref.detach().mT, query.detach().mT, out.shape[1])
    out.copy_(indices.mT + 1)
