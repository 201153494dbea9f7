"""Show the cards, NVRTC, the CPU's vector level, the kernel cache and what `run` replaces."""

import argparse
from pathlib import Path

from vicino import __version__, _core
from vicino.compat._finder import PACKAGES


def add_arguments(_parser: argparse.ArgumentParser) -> None:
    """There are none."""


def describe_cards() -> list[str]:
    try:
        cards = _core.cards()
    except RuntimeError as error:
        return [f"none: {error}"]
    return [
        f"cuda:{ordinal}, {card.name}, sm_{card.arch}, {card.multiprocessors} multiprocessors, "
        f"{card.memory / 2**30:.0f} GiB"
        + (f", running sm_{card.code_path} code" if card.code_path != card.arch else "")
        for ordinal, card in enumerate(cards)
    ]


def describe_nvrtc() -> str:
    try:
        return _core.nvrtc_description()
    except RuntimeError as error:
        return f"none: {error}"


def describe_cache() -> str:
    folder = _core.cache_folder()
    if not folder:
        return "none: set VICINO_CACHE_DIR to keep compiled kernels"
    return f"{folder}, {len(list(Path(folder).glob('kernels/*')))} kernels"


def run(_options: argparse.Namespace) -> None:
    print(f"Vicino  {__version__}")
    print(f"CPU     {_core.cpu_vector_level()}, {_core.cpu_threads()} threads")
    for card in describe_cards():
        print(f"GPU     {card}")
    print(f"NVRTC   {describe_nvrtc()}")
    if bundle := _core.bundle_description():
        print(f"Bundle  {bundle}")
    print(f"Cache   {describe_cache()}")
    print(f"Run     replaces {', '.join(PACKAGES)}")
