"""The coordinate systems of LAS files."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from vicino.io._checks import library
from vicino.io._las_file import LasFile
from vicino.io._units import Unit, Units, unit_in

USER = "LASF_Projection"
WKT, KEYS, DOUBLES = 2112, 34735, 34736
MODEL, GEOGRAPHIC, PROJECTED, VERTICAL = 1024, 2048, 3072, 4096  # GeoTIFF keys
UNIT, UNIT_SIZE, VERTICAL_UNIT = 3076, 3077, 4099
USER_DEFINED = 32767  # in place of an EPSG code
VERTICAL_TEXT = re.compile(
    r'VERT_?CS\[.*?UNIT\["([^"]*)", *(0?\.0*[1-9]\d*|[1-9]\d*\.?\d*)', re.DOTALL
)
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
        if not self.text:
            return model == 2
        return bool(self.parts[0].is_geographic if self.parts else IN_DEGREES.match(self.text))

    @cached_property
    def parts(self) -> list[Any]:
        """The horizontal and any vertical system, as far as they can be looked up."""
        pyproj, keys = library("pyproj"), dict(self.keys)
        try:
            if self.text:
                system = pyproj.CRS(self.text)
                system = system.source_crs if system.is_bound else system
                parts = system.sub_crs_list or [system]
                return [part.source_crs if part.is_bound else part for part in parts]
            codes = [keys.get(PROJECTED) or keys.get(GEOGRAPHIC, 0), keys.get(VERTICAL, 0)]
            return [
                pyproj.CRS.from_epsg(int(code))
                for code in takewhile(lambda code: 0 < code < USER_DEFINED, codes)
            ]
        except pyproj.exceptions.CRSError:
            return []

    @cached_property
    def units(self) -> Units:
        """Text wins over keys. A unit's key wins over the unit of the system that a key names."""
        keys = dict(self.keys)
        by_direction = {
            axis.direction in {"up", "down"}: Unit(axis.unit_name, axis.unit_conversion_factor)
            for part in self.parts
            for axis in part.axis_info
        }
        of_parts = Units(by_direction.get(False), by_direction.get(True))
        of_keys = Units(epsg_unit(keys.get(UNIT)), epsg_unit(keys.get(VERTICAL_UNIT)))
        if keys.get(UNIT) == USER_DEFINED and keys.get(UNIT_SIZE, 0) > 0:
            size = keys[UNIT_SIZE]
            of_keys = of_keys._replace(horizontal=Unit(f"{size:g} m", size))
        last_resort = nested_unit(self.text) or epsg_system_unit(keys.get(VERTICAL))
        first, second = (of_parts, of_keys) if self.text else (of_keys, of_parts)
        return Units(
            first.horizontal or second.horizontal, first.vertical or second.vertical or last_resort
        )

    def agrees_with(self, other: "System") -> bool:
        if self == other:
            return True
        a, b = self.units.horizontal, other.units.horizontal
        if a and b and not math.isclose(a.metres, b.metres):
            return False
        if pairs := list(zip(self.parts, other.parts, strict=False)):
            return all(is_same_system(*pair) for pair in pairs)
        return bool(self.keys) and self.keys == other.keys


UNKNOWN = System("", ())


def nested_unit(text: str) -> Unit | None:
    """Some writers put a VERTCS inside the PROJCS, where PROJ skips it, or give a foot as 1.0."""
    if not (found := VERTICAL_TEXT.search(text)):
        return None
    return unit_in(f"[{found[1]}]") or Unit(found[1], float(found[2]))


def epsg_unit(code: float | None) -> Unit | None:
    known = library("pyproj").database.get_units_map("EPSG", "linear").values() if code else ()
    return next(
        (Unit(unit.name, unit.conv_factor) for unit in known if int(unit.code) == code), None
    )


def epsg_system_unit(code: float | None) -> Unit | None:
    """A vertical system has a unit even where the horizontal one cannot be looked up."""
    pyproj = library("pyproj")
    with suppress(pyproj.exceptions.CRSError):
        if code and (system := pyproj.CRS.from_epsg(int(code))).is_vertical:
            return Unit(system.axis_info[0].unit_name, system.axis_info[0].unit_conversion_factor)
    return None


def is_same_system(a: Any, b: Any) -> bool:
    """Apart from units, and from the order of axes, since LAS always has eastings in x."""
    if a.equals(b, ignore_axis_order=True):
        return True
    if a.is_vertical and b.is_vertical and a.datum == b.datum:
        return True
    if a.is_projected and b.is_projected and a.coordinate_operation == b.coordinate_operation:
        a_axes, b_axes = ({axis.direction for axis in system.axis_info} for system in (a, b))
        if a_axes == b_axes and a.geodetic_crs.equals(b.geodetic_crs, ignore_axis_order=True):
            return True
    return bool((a.to_epsg() or 0) == b.to_epsg())


class Systems:
    """Checks that files are in lengths, and all in one system. A file that names none fits any."""

    def __init__(self) -> None:
        self.first_of: dict[System, Path] = {}

    @property
    def units(self) -> Units:
        """Of all the files, which `add` has found to agree."""
        named = [system.units for system in self.first_of]
        return max(named, key=lambda units: 2 - units.count(None), default=Units())

    def add(self, las: LasFile) -> None:
        system, header = System.of(las), las.header
        # An equal one has already looked up its parts, which takes milliseconds.
        system = next((known for known in self.first_of if known == system), system)
        # Without a system, steps of a millionth in x and y but not in z give degrees away.
        across, _, up = abs(header["scales"])
        is_fine = across <= 1e-6 and up >= 1000 * across and system == UNKNOWN
        if (system.is_in_degrees() or is_fine) and (abs(header["bounds"][:2]) <= 360).all():
            raise ValueError(
                f"{las.path} is in degrees of longitude and latitude, which are not lengths. "
                "Project it first"
            )
        if system != UNKNOWN and system not in self.first_of:
            for known, path in self.first_of.items():
                if not system.agrees_with(known):
                    raise ValueError(
                        f"{las.path} and {path} are in different coordinate systems. "
                        "Project them into one first"
                    )
                if not math.isclose(system.units.z_scale, known.units.z_scale):
                    here, there = (s.units.vertical or s.units.horizontal for s in (system, known))
                    raise ValueError(
                        f"{las.path} and {path} have z in different units: "
                        f"{here.name if here else 'none'} and {there.name if there else 'none'}. "
                        "Convert one, or correct its coordinate system"
                    )
            self.first_of[system] = las.path
