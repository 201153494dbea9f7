"""How a GPU computes a product, and how such a choice fared in tuning."""

import operator
from dataclasses import dataclass
from typing import NamedTuple

from vicino import _core


@dataclass(frozen=True, repr=False)
class Sizes:
    block_m: int
    block_n: int
    block_k: int
    stages: int
    threads: int

    def __post_init__(self) -> None:
        for name in ("block_m", "block_n", "block_k", "stages", "threads"):
            value = getattr(self, name)
            if not isinstance(value, int):
                object.__setattr__(self, name, operator.index(value))
            if abs(value) >= 2**31:
                raise TypeError(f"{name} is {value}; it must fit in 32 bits")

    def __repr__(self) -> str:
        return f"{type(self).__name__}{tuple(vars(self).values())}"


@dataclass(frozen=True, repr=False)
class TileConfig(Sizes):
    """A `Kernel`'s tile of block_m rows, block_n columns and block_k terms; stages and threads."""


@dataclass(frozen=True, repr=False)
class ConvConfig(Sizes):
    """How a GPU computes a convolution.

    A tile of block_m pixels, block_n filters and block_k terms, its stages and threads, and the
    main loop.
    """

    loop: str = "auto"

    def __post_init__(self) -> None:
        Sizes.__post_init__(self)
        if self.loop not in _core.conv_loops:
            error = ValueError if isinstance(self.loop, str) else TypeError
            raise error(f"loop is {self.loop!r}; it must be one of {_core.conv_loops}")


class Trial(NamedTuple):
    config: TileConfig | ConvConfig
    verdict: str  # "right", "wrong" or "failed"
    microseconds: float
    problem: str


vars(_core)["ConvConfig"] = ConvConfig  # where the pickles of 0.1.0 look for it
