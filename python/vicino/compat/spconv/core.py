"""`spconv.core`."""

from enum import Enum

__all__ = ["ConvAlgo"]


class ConvAlgo(Enum):
    """Accepted, and without effect."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2
