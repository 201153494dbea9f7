"""Random calls of every public operator, each with its peers. sweep.py times them."""

from collections.abc import Callable

from draws import boxes, layers, rows, searches
from draws.dice import Dice, Draw, Peer

OPERATORS: dict[str, Callable[[Dice], Draw]] = {
    **searches.OPERATORS,
    **rows.OPERATORS,
    **boxes.OPERATORS,
    **layers.OPERATORS,
}

__all__ = ["OPERATORS", "Dice", "Draw", "Peer"]
