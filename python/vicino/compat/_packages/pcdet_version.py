"""`pcdet.version`, which only OpenPCDet's set-up script writes."""

__all__ = ["__version__"]
__version__ = "0.6.0"
