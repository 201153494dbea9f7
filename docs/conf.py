"""Sphinx's settings. `make docs` renders the Markdown pages and both API references."""

import re
import subprocess
from pathlib import Path

from sphinx.application import Sphinx

import vicino

ROOT = Path(__file__).parents[1]

project, release = "Vicino", vicino.__version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "dist"]
extensions = ["breathe", "myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_inherit_docstrings = False
breathe_default_project = "vicino"


def run_doxygen(app: Sphinx) -> None:
    """Breathe renders the XML that Doxygen makes of the public headers."""
    folder = Path(app.doctreedir, "doxygen")
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "INPUT": f'"{ROOT / "include/vicino"}"',
        "OUTPUT_DIRECTORY": f'"{folder}"',
        "WARN_AS_ERROR": "FAIL_ON_WARNINGS",
        **dict.fromkeys(["EXTRACT_ALL", "GENERATE_XML", "QUIET"], "YES"),
        **dict.fromkeys(["GENERATE_HTML", "GENERATE_LATEX", "XML_PROGRAMLISTING"], "NO"),
    }
    text = "".join(f"{name} = {value}\n" for name, value in settings.items())
    subprocess.run(["doxygen", "-"], input=text, text=True, check=True)
    app.config.breathe_projects = {"vicino": str(folder / "xml")}


def unlink_folders(_: Sphinx, page: str, source: list[str]) -> None:
    """A folder has no rendered page. A link to a missing one stays, and so is an error."""

    def replace(link: re.Match[str]) -> str:
        return f"`{link[1]}`" if ((ROOT / page).parent / link[2]).is_dir() else link[0]

    source[0] = re.sub(r"\[([^\]\n]+)\]\(([\w./-]+)\)", replace, source[0])


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", run_doxygen)
    app.connect("source-read", unlink_folders)
