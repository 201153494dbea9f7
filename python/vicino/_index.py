"""A snapshot of points that is sorted once."""

import sys
import zlib
from contextlib import nullcontext
from typing import Any

from vicino import _core
from vicino._watch import is_tensor, is_traced

FORMAT = "vicino index 1"


def is_ndarray(array: Any) -> bool:
    """`vicino run` must start without loading NumPy."""
    return "numpy" in sys.modules and isinstance(array, sys.modules["numpy"].ndarray)


def snapshot(array: Any) -> Any:
    """What is no array is left for the library, which names it in its error."""
    if is_tensor(array) and array.layout == sys.modules["torch"].strided:
        return array.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
    if is_ndarray(array):
        return sys.modules["numpy"].array(array, array.dtype.newbyteorder("="), order="C")
    return array


def checksum(points: Any, *rest: Any) -> int:
    described = repr((tuple(points.shape), str(points.dtype), *rest)).encode()
    if is_tensor(points):
        points = points.cpu().flatten().view(sys.modules["torch"].uint8).numpy()
    return zlib.crc32(sys.modules["numpy"].ascontiguousarray(points).data, zlib.crc32(described))


class PointIndex:
    """A snapshot of points, sorted once. Pass it in place of `points` to any search.

    It can be copied and pickled.

    Args:
        points: As for `ball_pool`.
        radius: If given, balls up to this size are searched faster, and larger ones are refused.
        point_lengths: As for `ball_pool`. They are part of the snapshot.
        point_offsets: Likewise.
    """

    def __init__(
        self,
        points: Any,
        radius: float | None = None,
        *,
        point_lengths: Any = None,
        point_offsets: Any = None,
    ) -> None:
        if not is_traced(points):
            # Before the points are copied, which for too many could take minutes.
            _core.Index.check(
                points, radius=radius, point_lengths=point_lengths, point_offsets=point_offsets
            )
        self._keep(points, radius, point_lengths, point_offsets)

    def _keep(self, points: Any, radius: float | None, lengths: Any, offsets: Any) -> None:
        self._radius = radius
        self._sorted: _core.Index | None = None
        if is_traced(points):
            self._points, self._lengths, self._offsets = map(snapshot, (points, lengths, offsets))
            return
        # Outside inference mode, so that training can keep it.
        with sys.modules["torch"].inference_mode(False) if is_tensor(points) else nullcontext():
            self._points, self._lengths, self._offsets = map(snapshot, (points, lengths, offsets))
            self._sort()

    @property
    def radius(self) -> float | None:
        """Of the largest ball that it serves, or None for any."""
        return None if self._radius is None else float(self._radius)

    def to(self, device: Any) -> "PointIndex":
        """An index of the same points, as a torch tensor on `device`."""
        import torch  # noqa: PLC0415 (it is optional)

        points = torch.as_tensor(self._points).to(torch.device(device))
        if points is self._points:
            return self
        lengths, offsets = self._lists()
        return PointIndex(points, self._radius, point_lengths=lengths, point_offsets=offsets)

    def _sort(self) -> None:
        """The library finds the result by the snapshot's address, in torch's graphs too."""
        tables = self._lengths, None, self._offsets, None
        self._sorted = _core.Index(
            self._points, radius=self._radius, tables=tables, may_have_three_points=True
        )
        table = self._sorted.table
        if is_tensor(self._points) and is_ndarray(table):
            table = sys.modules["torch"].from_numpy(table)
        self._lengths, self._offsets = (None if passed is None else table for passed in tables[::2])

    def _open(self, tables: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """The points and the tables for a call."""
        point_lengths, query_lengths, point_offsets, query_offsets = tables
        if point_lengths is not None or point_offsets is not None:
            raise ValueError(
                "point_lengths or point_offsets came with a PointIndex; "
                "pass them when you build it instead"
            )
        if not is_traced(self._points) and self._sorted is None:
            self._sort()
        return self._points, (self._lengths, query_lengths, self._offsets, query_offsets)

    def _lists(self) -> list[list[int] | None]:
        tables = self._lengths, self._offsets
        return [t.tolist() if hasattr(t, "tolist") else t for t in tables]

    def __copy__(self) -> "PointIndex":
        return self  # it never changes

    def __deepcopy__(self, _memo: Any) -> "PointIndex":
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        """Only the snapshot. It is sorted again, so no stored byte becomes an address."""
        state = self._points, self.radius, *self._lists()
        return FORMAT, checksum(*state), *state

    def __setstate__(self, state: Any) -> None:
        try:
            version, stored, points, radius, lengths, offsets = state
            whole = version == FORMAT and stored == checksum(points, radius, lengths, offsets)
            if whole:
                self._keep(points, radius, lengths, offsets)
        except (AttributeError, TypeError, ValueError):
            whole = False
        if not whole:
            raise ValueError(
                f"this pickle of a PointIndex is damaged, or not in the format {FORMAT!r}; "
                "build the index again from its points"
            )
