"""The child's script. `python -m` would let files in the current folder shadow torch's imports."""

import sys
from pathlib import Path

if __name__ == "__main__":
    if Path(sys.path[0]) == Path(__file__).resolve().parent:
        del sys.path[0]
    from vicino._check.child import main

    main(Path(sys.argv[1]))
