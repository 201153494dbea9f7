"""Show the GPUs, NVRTC, the CPU's vector level, the kernel cache and what `run` replaces."""

import argparse
from pathlib import Path

from vicino import __version__, _core
from vicino.compat._finder import PACKAGES


def add_arguments(_parser: argparse.ArgumentParser) -> None:
    """There are none."""


def describe_gpus() -> list[str]:
    try:
        gpus = _core.gpus()
    except RuntimeError as error:
        return [f"none: {error}"]
    return [
        f"cuda:{ordinal}, {gpu.name}, sm_{gpu.arch}, {gpu.multiprocessors} multiprocessors, "
        f"{gpu.memory / 2**30:.0f} GiB"
        + (f", running sm_{gpu.code_path} code" if gpu.code_path != gpu.arch else "")
        for ordinal, gpu in enumerate(gpus)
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
    for gpu in describe_gpus():
        print(f"GPU     {gpu}")
    print(f"NVRTC   {describe_nvrtc()}")
    if bundle := _core.bundle_description():
        print(f"Bundle  {bundle}")
    print(f"Cache   {describe_cache()}")
    print(f"Run     replaces {', '.join(PACKAGES)}")
