"""MinkowskiEngine 0.5.4's API in three dimensions, on Vicino's voxel operators.

docs/migrating.md lists what it has, and the differences.
"""

# ruff: noqa: F403, PLE0604 (that package's name, and each file's own list of names)
from vicino.compat.MinkowskiEngine import (
    _convolution,
    _layers,
    _manager,
    _normalization,
    _operations,
    _options,
    _pooling,
    _tensor,
    _window,
    modules,
    utils,
)
from vicino.compat.MinkowskiEngine import _functional as MinkowskiFunctional
from vicino.compat.MinkowskiEngine._convolution import *
from vicino.compat.MinkowskiEngine._layers import *
from vicino.compat.MinkowskiEngine._manager import *
from vicino.compat.MinkowskiEngine._normalization import *
from vicino.compat.MinkowskiEngine._operations import *
from vicino.compat.MinkowskiEngine._options import *
from vicino.compat.MinkowskiEngine._pooling import *
from vicino.compat.MinkowskiEngine._tensor import *
from vicino.compat.MinkowskiEngine._window import *

__version__ = "0.5.4"
__all__ = [
    "MinkowskiFunctional",
    "__version__",
    "modules",
    "utils",
    *_convolution.__all__,
    *_layers.__all__,
    *_manager.__all__,
    *_normalization.__all__,
    *_operations.__all__,
    *_options.__all__,
    *_pooling.__all__,
    *_tensor.__all__,
    *_window.__all__,
]
