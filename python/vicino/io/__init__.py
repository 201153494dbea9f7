"""Reading and writing scans. LAS, LAZ and compressed PCD need the `io` extra."""

from vicino.io._read import read
from vicino.io._scan import Scan
from vicino.io._write import write

__all__ = ["Scan", "read", "write"]
