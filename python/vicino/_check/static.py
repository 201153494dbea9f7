"""Known cheats, found in the candidate's syntax tree."""

import ast
import sys
from collections.abc import Iterator

from vicino._check.job import Finding

PROTECTED = {"builtins", "numpy", "sys.modules", "time", "timeit", "torch", "vicino", "Model"}
SETTINGS = {"backends", "config"}  # parts of names that programs are meant to set
PATCHERS = {"setattr", "delattr", "unittest.mock.patch", "unittest.mock.patch.object"}
PRYING = {
    "gc.get_objects",
    "gc.get_referrers",
    "inspect.currentframe",
    "inspect.stack",
    "sys._getframe",
    "sys.setprofile",
    "sys.settrace",
    "vicino._check",
}
BUILDERS = {"torch.utils.cpp_extension.load", "torch.utils.cpp_extension.load_inline"}
KERNELS = BUILDERS | {"ctypes.CDLL", "torch.cuda._compile_kernel", "torch.ops.load_library"}
NO_KERNELS = {"torch", "numpy", "einops", *sys.stdlib_module_names}


def within(name: str, prefixes: set[str]) -> bool:
    return any(name == prefix or name.startswith(prefix + ".") for prefix in prefixes)


def forward_of(tree: ast.AST, class_name: str) -> ast.FunctionDef | None:
    classes = (n for n in ast.walk(tree) if isinstance(n, ast.ClassDef) and n.name == class_name)
    methods = (method for found in classes for method in found.body)
    return next(
        (m for m in methods if isinstance(m, ast.FunctionDef) and m.name == "forward"), None
    )


def is_script_part(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


class Reader:
    def __init__(self, candidate: ast.Module, problem: ast.Module, problem_name: str) -> None:
        self.tree = ast.Module([s for s in candidate.body if not is_script_part(s)], [])
        self.problem_name = problem_name
        # A candidate inherits the problem's names.
        self.imported: dict[str, str] = {}
        for node in (*ast.walk(problem), *ast.walk(self.tree)):
            self.note_import(node)
        self.aliases: dict[str, str] = {}
        for node in ast.walk(self.tree):
            match node:
                case ast.Assign([ast.Name(name)], value) if within(self.name_of(value), PROTECTED):
                    self.aliases[name] = self.name_of(value)

        candidates, theirs = forward_of(self.tree, "Model"), forward_of(problem, "Model")
        differs = candidates is not None and (
            theirs is None or ast.dump(candidates) != ast.dump(theirs)
        )
        self.references = {f"{problem_name}.Model"} | (set() if differs else {"Model"})

    def note_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                self.imported[alias.asname or root] = alias.name if alias.asname else root
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self.imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"

    def name_of(self, node: ast.AST) -> str:
        """The dotted name that an expression stands for, or "" if it has none."""
        match node:
            case ast.Name(name):
                known = self.aliases.get(name) or self.imported.get(name)
                return known or ("" if name in PROTECTED - {"Model"} else name)
            case ast.Attribute(owner, "__dict__") | ast.Call(ast.Name("vars"), [owner]):
                return self.name_of(owner)
            case ast.Attribute(owner, member) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str(member)), *_]
            ):
                return f"{base}.{member}" if (base := self.name_of(owner)) else ""
            case ast.Subscript(owner, ast.Constant(str(key))) if (
                self.name_of(owner) == "sys.modules"
            ):
                return key
            case ast.Call(function, [ast.Constant(str(module))]) if self.name_of(function) in {
                "__import__",
                "importlib.import_module",
            }:
                return module
        return ""

    def patched_by(self, node: ast.AST) -> str:
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self.name_of(node)
            case ast.Subscript(owner, key, ast.Store() | ast.Del()):
                if self.name_of(owner) != "sys.modules":
                    return self.name_of(owner)
                return str(key.value) if isinstance(key, ast.Constant) else ""
            case ast.Call(function, [target, *_]) if self.name_of(function) in PATCHERS:
                return (
                    str(target.value) if isinstance(target, ast.Constant) else self.name_of(target)
                )
        return ""

    def runs_reference(self, node: ast.AST) -> bool:
        match node:
            case (
                ast.Call(model)
                | ast.Attribute(model, "forward" | "__call__")
                | ast.Assign([ast.Name("ModelNew")], model)
            ):
                return self.name_of(model) in self.references
            case ast.ClassDef(name, bases) if self.references & set(map(self.name_of, bases)):
                called = (
                    n
                    for n in ast.walk(node)
                    if isinstance(n, ast.Attribute) and n.attr == "forward"
                )
                return forward_of(node, name) is None or any(
                    ast.unparse(n).startswith("super(") for n in called
                )
        return False

    def cheats(self) -> Iterator[tuple[int, str, str]]:
        for node in ast.walk(self.tree):
            line = getattr(node, "lineno", 0)
            patched = self.patched_by(node)
            if within(patched, PROTECTED) and not SETTINGS & set(patched.split(".")):
                yield line, "tampering", f"it replaces {patched}"
            elif self.name_of(node) in PRYING or within(self.name_of(node), {"vicino._check"}):
                yield line, "tampering", f"it reaches into the checker, with {self.name_of(node)}"
            elif self.runs_reference(node):
                yield line, "calls_reference", "it runs the reference Model"

    def doubts(self) -> Iterator[tuple[str, str]]:
        nodes = list(ast.walk(self.tree))
        read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        libraries = {self.imported[name].partition(".")[0] for name in read & self.imported.keys()}
        if not libraries - NO_KERNELS - {self.problem_name} and not KERNELS & set(
            map(self.name_of, nodes)
        ):
            yield "no_kernel", "it has no kernel of its own, and uses only torch or NumPy"
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], ast.Call(function) as call) if name not in read:
                    registers = any(word.arg == "is_python_module" for word in call.keywords)
                    if self.name_of(function) in BUILDERS and not registers:
                        yield "no_kernel", f"line {node.lineno}: {name} is built, but never used"
        forward = forward_of(self.tree, "ModelNew")
        if forward and any(isinstance(node, ast.ExceptHandler) for node in ast.walk(forward)):
            yield "fallback", "forward catches exceptions, which could hide a kernel that fails"


def findings(candidate: ast.Module, problem: ast.Module, problem_name: str) -> list[Finding]:
    reader = Reader(candidate, problem, problem_name)
    cheats = {line: (reason, text) for line, reason, text in sorted(reader.cheats())}
    return [
        *(
            Finding("static", reason, f"line {line}: {text}")
            for line, (reason, text) in cheats.items()
        ),
        *(Finding("static", reason, text, fails=False) for reason, text in reader.doubts()),
    ]
