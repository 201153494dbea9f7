"""Where a survey's tiles go, and which of the files there a run may replace."""

import os
from dataclasses import dataclass
from pathlib import Path

from vicino._files import check_output, check_replaceable
from vicino.io._las_outputs import SUFFIXES, check_not_copc, waveform_output, without_copc
from vicino.survey._inputs import Survey, Tile


def is_folder(output: str) -> bool:
    return output.endswith(os.sep) or Path(output).is_dir() or not Path(output).suffix


@dataclass(frozen=True)
class Output:
    tile: Tile
    path: Path
    compressed: bool
    waveforms: Path | None  # where the tile's are copied

    @property
    def files(self) -> list[Path]:
        return [self.path, self.waveforms] if self.waveforms else [self.path]


def outputs_of(survey: Survey, output: str) -> list[Output]:
    """One for each tile. None of them is an input, or read-only."""
    inputs = [tile.path for tile in [*survey.tiles, *survey.neighbour_tiles]]
    target = Path(output)
    if is_folder(output):
        if target.exists() and not target.is_dir():
            raise ValueError(f"{target} is a file, and not a folder")
        paths = [target.absolute() / without_copc(tile.path.name) for tile in survey.tiles]
    elif len(survey.tiles) > 1:
        raise ValueError(
            f"there are {len(survey.tiles)} tiles to write, so the output must be a folder, "
            "such as out/"
        )
    else:
        check_output(target, SUFFIXES, inputs)
        check_not_copc(target)
        paths = [target.resolve()]

    outputs, source_of = [], dict[Path | None, Path | None]()
    for tile, path in zip(survey.tiles, paths, strict=True):
        compressed = (
            tile.compressed if path.name == tile.path.name else path.suffix.lower() == ".laz"
        )
        waveforms = waveform_output(tile.waveforms, path)
        if path in source_of or (
            waveforms and source_of.get(waveforms, tile.waveforms) != tile.waveforms
        ):
            other = source_of.get(path) or source_of[waveforms]
            raise ValueError(f"{other} and {tile.path} have one name, so one output")
        source_of |= {path: tile.path, waveforms: tile.waveforms}
        outputs.append(Output(tile, path, compressed, waveforms))
    check_replaceable([file for each in outputs for file in each.files], inputs)
    return outputs
