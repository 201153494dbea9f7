"""Reading the two Python files, changing a size in one, and running them."""

import ast
import sys
from pathlib import Path
from types import ModuleType

from vicino._check.job import Facts


def shown(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def parse(path: Path) -> ast.Module:
    """Raises SyntaxError for all that Python would refuse before it runs the file."""
    compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
    return ast.parse(path.read_bytes(), str(path))


def syntax_message(path: Path, error: SyntaxError | ValueError) -> str:
    line = getattr(error, "lineno", None)
    return f"{path.name}{f', line {line}' if line else ''}: {getattr(error, 'msg', error)}"


def names_set_by(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def sizes_of(tree: ast.Module) -> list[str]:
    return list(dict.fromkeys(name for statement in tree.body for name in names_set_by(statement)))


def load(path: Path, name: str, sizes: Facts, inherited: Facts) -> ModuleType:
    """Run a file as a module. A size is replaced as soon as it is set, so others follow from it."""
    tree = parse(path)
    body: list[ast.stmt] = []
    for statement in tree.body:
        body.append(statement)
        for size in sizes.keys() & names_set_by(statement):
            change = ast.Assign([ast.Name(size, ast.Store())], ast.Constant(sizes[size]))
            body.append(ast.fix_missing_locations(ast.copy_location(change, statement)))
    tree.body = body

    module = sys.modules[name] = ModuleType(name)
    vars(module).update({key: value for key, value in inherited.items() if key[:2] != "__"})
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    return module
