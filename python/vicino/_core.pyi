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

def cards() -> list[Card]: ...
def nvrtc_description() -> str: ...
def cpu_vector_level() -> str: ...
def cpu_threads() -> int: ...
def cache_folder() -> str: ...
def set_package_folders(folders: list[Path], /) -> None: ...
def upload(array: NDArray[Any], ordinal: int, /) -> DeviceArray: ...
