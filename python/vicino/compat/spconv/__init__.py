"""spconv 2.3's API, on Vicino's voxel operators. docs/voxels.md lists the differences."""

__all__ = ["__version__"]
__version__ = "2.3.8"
