from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

class Card:
    name: str
    arch: int
    code_path: int
    multiprocessors: int
    memory: int

class DeviceArray:
    def numpy(self) -> NDArray[Any]: ...

class PointIndex:
    def __init__(
        self, points: Any, radius: float, *, point_lengths: Any = None, point_offsets: Any = None
    ) -> None: ...
    @property
    def radius(self) -> float: ...

class PoolCall:
    method: str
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
        point_lengths: Any = None,
        query_lengths: Any = None,
        point_offsets: Any = None,
        query_offsets: Any = None,
    ) -> None: ...
    def pool(self, with_counts: bool, /) -> Any: ...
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

def describe(shape: Sequence[int], dtype: str, ordinal: int, /) -> DeviceArray: ...
def cards() -> list[Card]: ...
def nvrtc_description() -> str: ...
def cpu_vector_level() -> str: ...
def cpu_threads() -> int: ...
def cache_folder() -> str: ...
def set_package_folders(folders: list[Path], /) -> None: ...
def upload(array: NDArray[Any], ordinal: int, /) -> DeviceArray: ...
