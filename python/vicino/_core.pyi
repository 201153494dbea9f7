from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

# point_lengths, query_lengths, point_offsets, query_offsets
_Tables: TypeAlias = tuple[Any, ...]

class Card:
    name: str
    arch: int
    code_path: int
    multiprocessors: int
    memory: int

class DeviceArray:
    def numpy(self) -> NDArray[Any]: ...

class PointIndex:
    _tables: tuple[Any, Any]
    def __init__(
        self, points: Any, radius: float, *, point_lengths: Any = None, point_offsets: Any = None
    ) -> None: ...
    @property
    def radius(self) -> float: ...

class PoolCall:
    launches: int
    workspace_size: int
    def __init__(
        self,
        points: Any,
        queries: Any,
        features: Any,
        radius: float,
        reduce: str = "max",
        max_neighbors: int | None = None,
        closed: bool = True,
        tables: _Tables = ...,
    ) -> None: ...
    def pool(self, with_counts: bool, /) -> Any: ...
    def pool_with_winners(self) -> Any: ...
    def backward(self, counts: Any, winners: Any, gradient: Any, /) -> None: ...
    def reference(self) -> Any: ...
    def seconds(self, calls: int, /) -> float: ...

class ConvConfig:
    def __init__(
        self,
        block_m: int,
        block_n: int,
        block_k: int,
        stages: int,
        threads: int,
        loop: str = "auto",
    ) -> None: ...
    @property
    def block_m(self) -> int: ...
    @property
    def block_n(self) -> int: ...
    @property
    def block_k(self) -> int: ...
    @property
    def stages(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def loop(self) -> str: ...

class ConvTrial:
    config: ConvConfig
    verdict: str
    microseconds: float
    problem: str

class ConvCall:
    def __init__(
        self,
        x: Any,
        weight: Any,
        bias: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        activation: str | None,
        residual: Any,
    ) -> None: ...
    def run(self, config: ConvConfig | None, /) -> Any: ...
    def configs(self, arch: int | None, /) -> list[ConvConfig]: ...
    def chosen(self) -> ConvConfig | None: ...
    def tune(
        self, progress: Callable[[str, int, int], None], /
    ) -> tuple[list[ConvTrial], bool]: ...
    def source(self, config: ConvConfig | None, arch: int, /) -> str: ...
    def operations(self) -> float: ...

class Comparison:
    mismatches: int
    first: int | None
    max_error: float
    mean_error: float
    max_relative_error: float

class Times:
    least: float
    mean: float
    median: float
    spread: float
    samples: int

def compare(result: Any, expected: Any, relative: float = 0, absolute: float = 0) -> Comparison: ...
def typical_size(array: Any, /) -> float: ...
def summarize(samples: list[float], /) -> Times: ...
def sample_times(
    measure: Callable[[], float], least: int, most: int, budget: float, /
) -> Times: ...
def time_call(ordinal: int | None, call: Callable[[], object], /) -> float: ...
def time_replay(ordinal: int, stream: int, replay: Callable[[], object], /) -> float: ...
def ball_query(
    points: Any, queries: Any, radius: float, max_neighbors: int, closed: bool, tables: _Tables, /
) -> tuple[Any, Any]: ...
def radius_search(
    points: Any, queries: Any, radius: float, closed: bool, tables: _Tables, /
) -> tuple[Any, Any]: ...
def knn(points: Any, queries: Any, k: int, tables: _Tables, /) -> tuple[Any, Any]: ...
def farthest_points(
    points: Any,
    count: int,
    start: int,
    starts: Any,
    ceiling: float,
    ends_at_duplicates: bool,
    tables: _Tables,
    /,
) -> Any: ...
def gather(
    features: Any, indices: Any, weights: Any, by_distance: bool, tables: _Tables, /
) -> Any: ...
def gather_backward(
    result: Any, gradient: Any, indices: Any, weights: Any, by_distance: bool, tables: _Tables, /
) -> None: ...
def interpolate(points: Any, queries: Any, features: Any, tables: _Tables, /) -> Any: ...
def lift(depth: Any, fx: float, fy: float, cx: float, cy: float, scale: float, /) -> Any: ...
def make_bundle(
    sources: list[str], arch: int, progress: Callable[[int, int], None], /
) -> bytes: ...
def bundle_description() -> str: ...
def describe(shape: Sequence[int], dtype: str, ordinal: int, /) -> DeviceArray: ...
def cards() -> list[Card]: ...
def nvrtc_description() -> str: ...
def cpu_vector_level() -> str: ...
def cpu_threads() -> int: ...
def cache_folder() -> str: ...
def set_package_folders(folders: list[Path], /) -> None: ...
def upload(array: NDArray[Any], ordinal: int, /) -> DeviceArray: ...
