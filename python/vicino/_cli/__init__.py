"""The `vicino` command."""

import argparse
import sys
from collections.abc import Sequence

from vicino import __version__
from vicino._cli import check, demo, info, pool, precompile, source, tune

COMMANDS = {
    "pool": pool,
    "check": check,
    "demo": demo,
    "info": info,
    "tune": tune,
    "source": source,
    "precompile": precompile,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 for success, 1 for a failure and 2 for wrong input."""
    parser = argparse.ArgumentParser(
        prog="vicino", description="Exact, fast neighbourhood kernels for 3D perception."
    )
    parser.add_argument("--version", action="version", version=f"vicino {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    options = parser.parse_args(arguments)
    try:
        return options.run(options) or 0
    except (ValueError, TypeError, OSError, RuntimeError, MemoryError, ImportError) as error:
        print(f"vicino {options.command}: {error}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError | MemoryError | ImportError) else 2
    except KeyboardInterrupt:
        return 130
