"""The name of a LAS output, and the file of waveforms that must go beside it."""

import shutil
from pathlib import Path

from vicino._files import replacing
from vicino.io._las_file import EXTERNAL_WAVEFORMS, LasFile

SUFFIXES = (".las", ".laz")


def is_las(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def without_copc(name: str) -> str:
    """PDAL and QGIS take a .copc.laz file for COPC, and refuse one that lacks its index."""
    path = Path(name)
    return path.stem[:-5] + path.suffix if path.stem.lower().endswith(".copc") else name


def check_not_copc(path: Path) -> None:
    if is_las(path) and (name := without_copc(path.name)) != path.name:
        raise ValueError(f"{path} is named as COPC, which Vicino does not write; name it {name}")


def waveforms_of(las: LasFile, notes: list[str]) -> Path | None:
    """The .wdp file, or LAStools' compressed .wdz, that the points' waveform offsets refer to."""
    if not (las.header["encoding"] & EXTERNAL_WAVEFORMS and las.format.has_waveform_packet):
        return None
    for suffix in (".wdp", ".WDP", ".wdz", ".WDZ"):
        if (path := las.path.with_suffix(suffix)).is_file():
            return path
    notes.append(f"{las.path} has no .wdp file beside it, so its output has no waveforms either.")
    return None


def waveform_output(waveforms: Path | None, output: Path) -> Path | None:
    """Where their copy goes. From a.las to a.laz in one folder, they are there already."""
    if waveforms is None:
        return None
    target = output.with_suffix(waveforms.suffix)
    return None if target.exists() and target.samefile(waveforms) else target


def copy_waveforms(source: Path, target: Path) -> None:
    with source.open("rb") as old, replacing(target) as new:
        shutil.copyfileobj(old, new)
