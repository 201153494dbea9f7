"""The kernel map of a sparse convolution."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from vicino._watch import operators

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
    # Under Dynamo an int may be symbolic, and `operator.index` would fix its value.
    return [one if type(one) is int and read is not float else read(one) for one in values]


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
        output_sites: Lead to these, with no row twice, in place of all that the windows reach. As
            in conv3d, output cell o reads the cells `o * stride - padding + tap * dilation`. This
            never waits for a GPU.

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
        output_sites: Any = None,
    ) -> None:
        sides = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
        window: dict[str, Any] = {name: three(value, name) for name, value in sides.items()}
        cells = None if shape is None else three(shape, "shape")
        self.sites, self._needed = sites, None
        self.shape = None if cells is None else tuple(cells)
        if output_sites is not None:
            if submanifold or capacity is not None:
                raise ValueError(
                    f"output_sites came with {'submanifold' if submanifold else 'a capacity'}; "
                    "they say which the outputs are, so leave that out"
                )
            self.sites = output_sites
        elif not submanifold:
            self.sites, self._needed = operators(sites).window_sites(
                sites, **window, shape=cells, capacity=capacity
            )
        self._link(sites, None if submanifold else self.sites, **window, shape=cells)
        if not submanifold and cells is not None:
            axes = zip(cells, *window.values(), strict=True)
            self.shape = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)
        if submanifold and capacity is not None and capacity != sites.shape[0]:
            raise ValueError(
                f"capacity is {capacity}, but a submanifold map keeps its {sites.shape[0]} sites; "
                "leave it out"
            )

    def _link(self, inputs: Any, outputs: Any, **window: Any) -> None:
        self._kernel, self._submanifold = tuple(window["kernel"]), outputs is None
        self._recipe = inputs, outputs, window
        of_outputs, of_inputs, self._earlier = operators(inputs, outputs).site_pairs(
            inputs, output_sites=outputs, **window
        )
        self._tables = of_outputs, of_outputs if self._submanifold else of_inputs

    def _restore(self) -> None:
        """The engine's tables hold padding, so a map leaves an optimized model with empty ones."""
        if getattr(self._tables[0], "ndim", None) == 1:  # a DeviceArray has none
            inputs, outputs, window = self._recipe
            self._link(inputs, outputs, **window)

    def _pairs(self, inverse: bool, _features: Any = None) -> dict[str, Any]:
        """The arguments that give this map to a convolution."""
        self._restore()
        written, read = self._tables[::-1] if inverse else self._tables
        mirrored = self._submanifold and bool(inverse)
        return {
            "written": written,
            "read": read,
            "submanifold": self._submanifold,
            "mirrored": mirrored,
        }

    def _windows(self, inverse: bool) -> Any:
        """(rows, taps): the rows that each output reads, or negative numbers. It is a view."""
        return self._pairs(inverse)["written"][: math.prod(self._kernel)].T

    @property
    def needed(self) -> Any:
        """The number of output sites, whether or not they fit, as an array with no axes."""
        if self._needed is None:
            return (self.sites[:, 0] >= 0).sum(dtype=self.sites.dtype)
        return self._needed

    def __repr__(self) -> str:
        inputs, outputs = self._recipe[0].shape[0], self.sites.shape[0]
        return f"<SparseMap of kernel {self._kernel}, from {inputs} sites to {outputs}>"
