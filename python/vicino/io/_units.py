"""The units of length of a cloud's axes."""

import math
import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Unit(NamedTuple):
    name: str
    metres: float


SPELLINGS = {
    Unit("metre", 1): r"m|met(?:er|re)s?",
    Unit("millimetre", 1e-3): r"mm|millimet(?:er|re)s?",
    Unit("centimetre", 1e-2): r"cm|centimet(?:er|re)s?",
    Unit("decimetre", 0.1): r"dm",
    Unit("kilometre", 1e3): r"km|kilomet(?:er|re)s?",
    Unit("micrometre", 1e-6): r"[uµμ]m",
    Unit("inch", 0.0254): r"in|inch|inches",
    Unit("foot", 0.3048): r"ft|foot|feet",
    Unit("US survey foot", 1200 / 3937): r"ftus|usft|us (?:survey )?f(?:oo|ee)?t",
}
# A unit stands in brackets, or after the last space or underscore.
IN_A_NAME = {
    unit: re.compile(rf"[(\[] *(?:{spelling}) *[)\]]|[ _](?:{spelling})$", re.IGNORECASE)
    for unit, spelling in SPELLINGS.items()
}


def unit_in(name: str) -> Unit | None:
    """The unit in a column's name, such as "Z [mm]" or "z_mm"."""
    return next((unit for unit, pattern in IN_A_NAME.items() if pattern.search(name)), None)


class Units(NamedTuple):
    """Each is None where the file does not name it."""

    horizontal: Unit | None = None
    vertical: Unit | None = None

    @property
    def z_scale(self) -> float:
        """The factor that puts a stored z into the unit of x and y."""
        if self.horizontal is None or self.vertical is None:
            return 1.0
        scale = self.vertical.metres / self.horizontal.metres
        return 1.0 if math.isclose(scale, 1) else scale

    def isotropic(self, points: NDArray[np.floating]) -> NDArray[np.floating]:
        """The points with one unit on all axes, as distances, cells and normals need them."""
        return points if self.z_scale == 1 else points * np.array([1, 1, self.z_scale])
