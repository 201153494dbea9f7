"""The metadata behind the replacement of `flash_attn`.

Libraries that find a module go on to look up its distribution, and some fail if it has none. This
one has a name of its own, so that they know it from the real package, and keep to their own
attention.
"""

import sys
from importlib.metadata import Distribution
from typing import Any

NAME = "vicino-flash-attn-adapter"


class Listing(Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: 0\n"
        return {"METADATA": metadata, "top_level.txt": "flash_attn\n"}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return path


def listed(name: str | None) -> list[Distribution]:
    """The distributions of that name, or all."""
    return [Listing()] if name in {None, NAME} else []


def tell_transformers() -> None:
    """Some of its versions list the distributions once, when they are imported."""
    utilities = sys.modules.get("transformers.utils.import_utils")
    getattr(utilities, "PACKAGE_DISTRIBUTION_MAPPING", {}).setdefault("flash_attn", [NAME])
