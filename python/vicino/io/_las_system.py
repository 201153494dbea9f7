"""The coordinate systems of LAS files."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from vicino.io._las_file import LasFile
from vicino.io._scan import library

USER = "LASF_Projection"
WKT, KEYS, DOUBLES = 2112, 34735, 34736
MODEL, GEOGRAPHIC, PROJECTED, UNITS, VERTICAL = 1024, 2048, 3072, 3076, 4096
IN_DEGREES = re.compile(r'\s*(?:COM\w+\s*\[\s*"[^"]*"\s*,\s*)?GEOG', re.IGNORECASE)


@dataclass(frozen=True)
class System:
    """As text, as GeoTIFF keys without their citations, as both, or unknown."""

    text: str
    keys: tuple[tuple[int, float], ...]

    @classmethod
    def of(cls, las: LasFile) -> "System":
        text, keys, doubles = ((las.data_of((USER, n)) or [b""])[0] for n in (WKT, KEYS, DOUBLES))
        numbers = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
        entries = np.frombuffer(keys, "<u2", len(keys) // 8 * 4).reshape(-1, 4)[1:].tolist()
        values = {
            key: numbers[value] if place else value
            for key, place, _, value in entries
            if key and (place == 0 or (place == DOUBLES and value < len(numbers)))
        }
        return cls(text.decode(errors="replace").strip("\0' \n"), tuple(sorted(values.items())))

    def is_in_degrees(self) -> bool:
        keys = dict(self.keys)
        model = keys.get(MODEL, 2 if GEOGRAPHIC in keys and PROJECTED not in keys else 1)
        return bool(IN_DEGREES.match(self.text)) if self.text else model == 2

    def parts(self) -> list[Any]:
        """The horizontal and any vertical system, as far as they can be looked up."""
        pyproj, keys = library("pyproj"), dict(self.keys)
        try:
            if self.text:
                system = pyproj.CRS(self.text)
                parts = system.sub_crs_list or [system]
                return [part.source_crs if part.is_bound else part for part in parts]
            codes = [keys.get(PROJECTED) or keys.get(GEOGRAPHIC, 0), keys.get(VERTICAL, 0)]
            return [
                pyproj.CRS.from_epsg(int(code))
                for code in takewhile(lambda code: 0 < code < 32767, codes)
            ]
        except pyproj.exceptions.CRSError:
            return []

    def agrees_with(self, other: "System") -> bool:
        if self == other or System("", ()) in {self, other}:
            return True
        units = {dict(system.keys).get(UNITS) for system in (self, other)} - {None}
        pairs = list(zip(self.parts(), other.parts(), strict=False))
        if pairs and len(units) < 2:
            return all(
                a.equals(b, ignore_axis_order=True) or (a.to_epsg() or 0) == b.to_epsg()
                for a, b in pairs
            )
        return bool(self.keys) and self.keys == other.keys


class Systems:
    """Checks that files are in lengths, and all in one system. A file that names none fits any."""

    def __init__(self) -> None:
        self.first_of: dict[System, Path] = {}

    def add(self, las: LasFile) -> None:
        system, header = System.of(las), las.header
        # Without a system, steps of a millionth in x and y but not in z give degrees away.
        across, _, up = abs(header["scales"])
        is_fine = across <= 1e-6 and up >= 1000 * across and system == System("", ())
        if (system.is_in_degrees() or is_fine) and (abs(header["bounds"][:2]) <= 360).all():
            raise ValueError(
                f"{las.path} is in degrees of longitude and latitude, which are not lengths. "
                "Project it first"
            )
        if system not in self.first_of:
            for known, path in self.first_of.items():
                if not system.agrees_with(known):
                    raise ValueError(
                        f"{las.path} and {path} are in different coordinate systems. "
                        "Project them into one first"
                    )
            self.first_of[system] = las.path
