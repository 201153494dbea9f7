"""On PYTHONPATH, this starts the replacement in a new Python. Then it runs the user's own."""

import importlib.util
import os
import sys
from pathlib import Path


def start() -> None:
    folder = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry) != folder]
    names, _, prefix = os.environ.get("VICINO_REPLACE", "").partition(":")
    # By its path, since the package would load NumPy before the script has set its environment.
    path = folder.with_name("_finder.py")
    spec = importlib.util.spec_from_file_location("vicino.compat._finder", path)
    if prefix == sys.prefix and spec and spec.loader:
        finder = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(finder)
        finder.start(names.split(","))
    this_module = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, this_module)


start()
