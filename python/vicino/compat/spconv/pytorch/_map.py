"""The kernel map of a layer. Unlike `SparseMap`, it takes sites that repeat or lie outside."""

from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import pad

from vicino._sparse_map import SparseMap
from vicino._torch.operator import needs_gradient
from vicino._watch import may_wait, operators


def in_three_axes(sites: Tensor) -> Tensor:
    return sites if sites.shape[1] == 4 else pad(sites, (0, 4 - sites.shape[1]))


class Window(NamedTuple):
    """With spconv's names, and as many axes as the layer has."""

    ksize: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    is_subm: bool
    transposed: bool

    def arguments(self) -> dict[str, Any]:
        ones = [1] * (3 - len(self.ksize))
        sides = {"kernel": self.ksize, "stride": self.stride, "dilation": self.dilation}
        return {
            "padding": self.padding + [0] * len(ones),
            **{name: values + ones for name, values in sides.items()},
        }

    def output_of(self, sites: Tensor, shape: list[int]) -> tuple[Tensor, list[int]]:
        """The output's sites and shape. As in spconv, a transposed shape ignores the dilation."""
        if self.is_subm:
            return sites, shape
        found, _ = operators(sites).window_sites(
            in_three_axes(sites),
            **self.arguments(),
            shape=shape + [1] * (3 - len(shape)),
            backwards=self.transposed,
        )
        axes = zip(shape, self.ksize, self.stride, self.padding, self.dilation, strict=True)
        return found[:, : 1 + len(shape)].contiguous(), [
            (n - 1) * s - 2 * p + k if self.transposed else (n + 2 * p - d * (k - 1) - 1) // s + 1
            for n, k, s, p, d in axes
        ]


class LayerMap(SparseMap):
    """From a layer's input `sites` to the `found` ones. A transposed layer's leads back."""

    def __init__(self, window: Window, sites: Tensor, found: Tensor, distinct: bool) -> None:
        sites = in_three_axes(sites)
        outputs = None if window.is_subm else in_three_axes(found)
        if window.transposed:
            self._link(outputs, sites, **window.arguments(), outputs_repeat=not distinct)
        else:
            self._link(sites, outputs, **window.arguments(), inputs_repeat=not distinct)
        self.sites = sites if window.transposed or outputs is None else outputs
        self.transposed, self.is_known, self.is_distinct = window.transposed, distinct, distinct

    @property
    def earlier(self) -> Tensor | None:
        """For each input site, the first row of its cell if that is another row, or else -1.

        It is None if they are known to be distinct.
        """
        self._restore()
        return None if self.is_distinct else self._earlier

    def _pairs(self, inverse: bool, features: Any = None) -> dict[str, Any]:
        # Repeats make the features' gradient slower, so one wait to rule them out is worth it.
        if not self.is_known and needs_gradient(features) and may_wait(features):
            self._restore()
            self.is_known, self.is_distinct = (
                True,
                len(self._earlier) == 0 or int(self._earlier.max()) < 0,
            )
        pairs = super()._pairs(inverse)
        writes_the_sites = inverse != self.transposed
        if self._submanifold or writes_the_sites:
            pairs["earlier_written"] = self.earlier
        if self._submanifold or not writes_the_sites:
            pairs["earlier_read"] = self.earlier
        return pairs
