"""Voxels and sparse convolution."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from vicino import _core
from vicino._configs import TileConfig
from vicino._tuning import refuse_capture, tune
from vicino._watch import is_tensor, layers_for, operators

Three = int | Sequence[int]


def three(value: Any, name: str, read: Callable[[Any], Any] = operator.index) -> list[Any]:
    """One number for all axes, or one for each."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    values = list(plain) if isinstance(plain, (list, tuple)) else [plain] * 3
    if len(values) != 3:
        raise ValueError(f"{name} is {value!r:.200}; it must be one number or three")
    kinds = (int, float) if read is float else (int,)
    if not all(isinstance(one, kinds) or hasattr(one, "__index__") for one in values):
        kind = "numbers" if read is float else "integers"
        raise TypeError(f"{name} is {value!r:.200}; it must be one or three {kind}")
    return [read(one) for one in values]


def shape_of(array: Any) -> tuple[int, ...]:
    """Empty for anything else, which the library then names."""
    return tuple(array.shape if is_tensor(array) else getattr(array, "shape", ()))


def voxelize(
    points: Any,
    size: float | Sequence[float],
    *,
    origin: float | Sequence[float] = 0,
    shape: Three | None = None,
    capacity: int | None = None,
    return_needed: bool = False,
    point_lengths: Any = None,
    point_offsets: Any = None,
) -> Any:
    """Find the cells `floor((p - origin) / size)` that hold points.

    Args:
        points: (B, P, 3) or (P, 3), as a NumPy array or a torch tensor.
        size: Of a cell: one number or three.
        origin: Likewise.
        shape: The cells on each axis. Without it the grid is unbounded, negative cells included.
        capacity: Return exactly this many sites, padded with -1, and never wait for a GPU. Sites
            past it are dropped.
        return_needed: Also return the number of sites, whether or not they fit, with no axes.
        point_lengths: For a padded batch, the B clouds' sizes.
        point_offsets: For a packed (N, 3) batch, the B + 1 bounds of the clouds.

    Returns:
        int32 sites (V, 4) as rows (cloud, i, j, k), in the order of their first points, and each
        point's row among them, (B, P) or (P,). It is -1 for a point that is invalid or dropped.
    """
    sites, needed, voxels = operators(points).voxelize(
        points,
        size=three(size, "size", float),
        origin=three(origin, "origin", float),
        shape=None if shape is None else three(shape, "shape"),
        capacity=capacity,
        tables=(point_lengths, None, point_offsets, None),
    )
    return (sites, voxels, needed) if return_needed else (sites, voxels)


def voxel_pool(features: Any, voxel_of_point: Any, count: int, *, reduce: str = "mean") -> Any:
    """Reduce the rows of `features` that have the same index, by the rules of `ball_pool`.

    Args:
        features: (N, C) or (B, P, C), in any floating type.
        voxel_of_point: (N,) or (B, P) int32 or int64 indices, in any order. -1 is skipped.
        count: The number of voxels. One without rows gives zeros.
        reduce: "max", "min", "sum" or "mean".

    Returns:
        (count, C) values in the features' type.
    """
    shape = shape_of(features)
    if len(shape) == 3 and shape_of(voxel_of_point) == shape[:2]:
        features = features.reshape(shape[0] * shape[1], shape[2])
        voxel_of_point = voxel_of_point.reshape(shape[0] * shape[1])
    return operators(features, voxel_of_point).voxel_pool(
        features, voxel_of_point, count=count, reduce=reduce
    )[0]


class SparseMap:
    """Which sites a sparse convolution joins. It serves all layers of one window.

    Args:
        sites: int32 rows (cloud, i, j, k), with no row twice. A cloud of -1 is padding.
        kernel: One side or three, each up to 32, with up to 4,096 taps in all.
        stride: As in conv3d.
        padding: Likewise.
        dilation: Likewise.
        submanifold: The output sites are the input's, and the kernel is centred. Otherwise they
            are all those whose windows hold an input.
        shape: The input's cells on each axis. Without it the grid is unbounded.
        capacity: Have exactly this many output sites, padded with -1, and never wait for a GPU.
            Sites past it are dropped.

    Attributes:
        sites: The output's.
        shape: The output's, or None.
    """

    def __init__(
        self,
        sites: Any,
        kernel: Three,
        *,
        stride: Three = 1,
        padding: Three = 0,
        dilation: Three = 1,
        submanifold: bool = False,
        shape: Three | None = None,
        capacity: int | None = None,
    ) -> None:
        sides = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        window: dict[str, Any] = {name: three(value, name) for name, value in sides.items()}
        cells = None if shape is None else three(shape, "shape")
        self.sites, self._needed = sites, None
        self.shape = None if cells is None else tuple(cells)
        if not submanifold:
            self.sites, self._needed = operators(sites).window_sites(
                sites, **window, shape=cells, capacity=capacity
            )
            if cells is not None:
                axes = zip(cells, *window.values(), strict=True)
                self.shape = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
        self._link(sites, None if submanifold else self.sites, **window, shape=cells)
        if submanifold and capacity is not None and capacity != sites.shape[0]:
            raise ValueError(
                f"capacity is {capacity}, but a submanifold map keeps its {sites.shape[0]} sites; "
                "leave it out"
            )

    def _link(self, inputs: Any, outputs: Any, **window: Any) -> Any:
        """Make the tables. Return the operator's `earlier`, if its sites may repeat."""
        self._kernel, self._submanifold = tuple(window["kernel"]), outputs is None
        of_outputs, of_inputs, earlier = operators(inputs).site_pairs(
            inputs, output_sites=outputs, **window
        )
        self._tables = of_outputs, of_outputs if self._submanifold else of_inputs
        return earlier

    def _pairs(self, inverse: bool, _features: Any = None) -> dict[str, Any]:
        """The arguments that give this map to a convolution."""
        written, read = self._tables[::-1] if inverse else self._tables
        mirrored = self._submanifold and bool(inverse)
        return {
            "written": written,
            "read": read,
            "submanifold": self._submanifold,
            "mirrored": mirrored,
        }

    @property
    def needed(self) -> Any:
        """The number of output sites, whether or not they fit, as an array with no axes."""
        if self._needed is None:
            return (self.sites[:, 0] >= 0).sum(dtype=self.sites.dtype)
        return self._needed

    def __repr__(self) -> str:
        outputs, inputs = (table.shape[1] for table in self._tables)
        return f"<SparseMap of kernel {self._kernel}, from {inputs} sites to {outputs}>"


def by_taps(weight: Any, features: Any, map: SparseMap) -> Any:
    """As (F, taps, C)."""
    if not isinstance(map, SparseMap):
        raise TypeError(f"map is of type {type(map).__name__}; it must be a SparseMap")
    if not (shape := shape_of(weight)):
        return weight
    channels = (shape_of(features) or shape)[-1:]
    if shape[1:] != (*map._kernel, *channels):
        needed = ", ".join(str(size) for size in (*map._kernel, *channels))
        raise ValueError(f"weight has shape {shape}; it must be (F, {needed})")
    return weight.reshape(shape[0], math.prod(map._kernel), shape[-1])


def sparse_conv(
    features: Any,
    weight: Any,
    map: SparseMap,
    bias: Any = None,
    *,
    activation: str | None = None,
    residual: Any = None,
    negative_slope: float = 0.01,
    inverse: bool = False,
) -> Any:
    """Return activation(conv3d's value + bias + residual) at each output site, and 0 for padding.

    Takes NumPy arrays or torch tensors, with any strides. Sums are in float32.

    Args:
        features: (V, C), a row for each input site, in float16, bfloat16 or float32.
        weight: (F, K0, K1, K2, C), of the same type.
        map: Of that kernel.
        bias: (F,).
        activation: One of `conv2d`'s.
        residual: Of the result's shape and type.
        negative_slope: Of "leaky_relu".
        inverse: Go from the map's output sites back to its input sites, over the same pairs.
    """
    weight = by_taps(weight, features, map)
    return layers_for(features, weight, bias, residual).sparse_conv(
        features,
        weight,
        bias=bias,
        residual=residual,
        activation=activation,
        negative_slope=negative_slope,
        **map._pairs(inverse, features),
    )


def tune_sparse_conv(
    features: Any, weight: Any, map: SparseMap, *, inverse: bool = False, verbose: bool = True
) -> TileConfig:
    """Verify and time this layer's tiles on `map`, and return the fastest.

    Later calls of `sparse_conv` with the same type, channels, filters and taps use it, in this
    process and in others. Only the sizes and type of `features` and `weight` are read. `verbose`
    and warnings are those of `tune_conv2d`.
    """
    weight = by_taps(weight, features, map)
    refuse_capture("tune_sparse_conv", features)
    call = _core.SparseConvCall(features, weight, **map._pairs(inverse))
    best: TileConfig = tune(call.tune, sys.stderr if verbose else None)
    return best
