"""Answers imports of the replaced packages. Python's start-up loads it, so it imports little."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn


class Part(NamedTuple):
    adapter: str | None  # in vicino.compat; without one, it only holds other parts
    partial: bool = False  # so the real module is loaded too, where it imports
    stubs: bool = False  # otherwise any other name imports, and raises when it is called


def of(adapter: str, **options: bool) -> Part:
    return Part(f"_packages.{adapter}", **options)


PARTS = {
    "chamfer": of("chamfer"),
    "cumm": Part(None),
    "cumm.tensorview": of("tensorview", partial=True, stubs=True),
    "knn_cuda": of("knn_cuda"),
    "mmcv": Part(None),
    "mmcv._ext": of("mmcv_ext", partial=True, stubs=True),
    "mmcv.ops": of("mmcv_ops", partial=True, stubs=True),
    "mmcv.ops.furthest_point_sample": of("mmcv_ops"),
    "mmcv.ops.group_points": of("mmcv_ops"),
    "pointnet2": Part(None),
    "pointnet2._ext": of("pointnet2_ext"),
    "pointnet2_batch_cuda": of("pointnet2_batch"),
    "pointnet2_ops": Part(None),
    "pointnet2_ops._ext": of("pointnet2_ext"),
    "pointnet2_ops.pointnet2_modules": of("pointnet2_modules"),
    "pointnet2_ops.pointnet2_utils": Part("pointnet2_utils", stubs=True),
    "pointnet2_stack_cuda": of("pointnet2_stack", stubs=True),
    "pointops": of("pointops", partial=True, stubs=True),
    "pyg_lib": of("pyg_lib", partial=True),
    "pyg_lib.ops": of("pyg_ops", partial=True),
    "pytorch3d": Part(None),
    "pytorch3d.loss": of("pytorch3d_loss", partial=True, stubs=True),
    "pytorch3d.ops": Part("pytorch3d", partial=True, stubs=True),
    "pytorch3d.ops.knn": Part("pytorch3d", partial=True),
    "pytorch3d.ops.utils": of("pytorch3d_utils", partial=True, stubs=True),
    "simple_knn": Part(None),
    "simple_knn._C": of("simple_knn"),
    "spconv": Part("spconv"),
    "spconv.constants": Part(None),
    "spconv.core": Part("spconv.core"),
    "spconv.pytorch": Part("spconv.pytorch", stubs=True),
    **{
        f"spconv.pytorch.{name}": Part(f"spconv.pytorch.{name}", stubs=True)
        for name in ("conv", "core", "modules", "pool", "utils")
    },
    "spconv.pytorch.functional": Part(None, stubs=True),
    "spconv.pytorch.ops": Part("spconv.core", stubs=True),
    "spconv.utils": Part("spconv.utils"),
    "torch_cluster": Part("torch_cluster", partial=True, stubs=True),
    "torch_scatter": of("torch_scatter", partial=True, stubs=True),
    "torch_scatter.composite": of("torch_scatter", partial=True, stubs=True),
}
PACKAGES = [name for name in PARTS if "." not in name]
ANYWHERE = {"pointnet2_batch_cuda", "pointnet2_stack_cuda"}
KEPT = {"cumm", "mmcv", "pointnet2", "pytorch3d", "simple_knn"}  # only their parts are replaced


def key_of(name: str) -> str:
    last = name.rpartition(".")[2]
    return last if last in ANYWHERE else name


def is_users(spec: ModuleSpec | None) -> bool:
    """Python source that no installer put there."""
    path = Path(spec.origin or "") if spec else Path()
    return path.suffix == ".py" and not {"site-packages", "dist-packages"} & set(path.parts)


def stub(module: str, name: str) -> type:
    """A class, since callers may derive from it."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    def refuse(*_: Any, **__: Any) -> NoReturn:
        lacking = ", and the real package is not installed or does not import"
        rest = lacking if PARTS[key_of(module)].partial else ""
        raise NotImplementedError(f"{module}.{name} is not among Vicino's replacements{rest}")

    return type(name, (), {"__new__": refuse, "apply": refuse, "__module__": module})


class Replacement:
    """The loader of one module."""

    def __init__(self, real: ModuleSpec | None) -> None:
        self.real = real

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def load_real(self, name: str) -> ModuleType | None:
        if not (self.real and self.real.loader and self.real.origin):
            return None
        try:
            module = sys.modules[name] = module_from_spec(self.real)
            self.real.loader.exec_module(module)
        except Exception:  # it was built for another torch, as a rule
            for loaded in [n for n in sys.modules if n.startswith(name + ".")]:
                del sys.modules[loaded]
            return None
        return module

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        part = PARTS[key_of(name)]
        real = self.load_real(name) if part.partial else None
        module = sys.modules[name] = real or module
        # First, since a function may have a submodule's name.
        for child in PARTS if name not in KEPT else ():
            if child.rpartition(".")[0] == name:
                import_module(child)
        if part.adapter:
            adapter = import_module(f"vicino.compat.{part.adapter}")
            own = {key: getattr(adapter, key) for key in adapter.__all__}
            spare = getattr(adapter, "UNLESS_REAL", {}) if real is None else {}
            vars(module).update(own | spare)
            vars(module).setdefault("__all__", list(own))
        if part.stubs and real is None:
            vars(module)["__getattr__"] = lambda key: stub(name, key)


class PygFlags:
    """Loads PyG's `typing`. PyG would send work to packages of which we have only a part."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        warnings.filterwarnings("ignore", "'torch-cluster' is no longer necessary")
        self.loader.exec_module(module)
        if is_only_ours("torch_scatter"):
            vars(module)["WITH_TORCH_SCATTER"] = False
        if is_only_ours("pyg_lib"):
            del vars(module)["WITH_PYG_LIB"]
            vars(module)["__getattr__"] = with_pyg_lib


def is_only_ours(name: str) -> bool:
    return isinstance(getattr(sys.modules.get(name), "__loader__", None), Replacement)


def with_pyg_lib(name: str) -> bool:
    """Programs read this flag to ask for the searches. PyG itself reads it to ask for samplers."""
    if name != "WITH_PYG_LIB":
        raise AttributeError(f"module 'torch_geometric.typing' has no attribute {name!r}")
    return not sys._getframe(1).f_globals.get("__name__", "").startswith("torch_geometric.")


class Finder:
    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_other(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, _: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any
        if name == "torch_geometric.typing" and (spec := self.find_other(name, path)):
            loader = PygFlags(spec.loader)
            spec.loader = loader
            return spec
        key = key_of(name)
        if key not in PARTS or key.partition(".")[0] not in self.names:
            return None
        real = self.find_other(name, path)
        if is_users(real) or (real and name in KEPT):
            return real
        loader = Replacement(real)
        return ModuleSpec(name, loader, origin="vicino", is_package=True)


FINDER = Finder()


def start(names: Iterable[str]) -> None:
    FINDER.names.update(set(names) & set(PACKAGES))
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


def pass_on(names: Iterable[str]) -> None:
    """To the Pythons of this environment that start from now on."""
    folder = str(Path(__file__).with_name("_startup"))
    others = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path != folder]
    os.environ["PYTHONPATH"] = os.pathsep.join([folder, *(others if others != [""] else [])])
    os.environ["VICINO_REPLACE"] = f"{','.join(sorted(names))}:{sys.prefix}"


def install(names: Iterable[str] | None = None) -> None:
    """Make later imports of the replaced packages get Vicino, here and in child processes.

    Args:
        names: The packages to replace, such as ["torch_cluster"]; by default all. One that is
            already imported stays as it is, with a warning.
    """
    if isinstance(names, str):
        raise TypeError(f"names is {names!r}; it must be a list of names")
    wanted = set(PACKAGES if names is None else (name.partition(".")[0] for name in names))
    if unknown := wanted - set(PACKAGES):
        raise ValueError(f"names has {min(unknown)!r}; Vicino replaces {', '.join(PACKAGES)}")
    wanted |= {"cumm"} if "spconv" in wanted else set()  # which comes with it
    wanted -= FINDER.names
    keys = {key_of(name) for name, module in list(sys.modules.items()) if module is not None}
    late = wanted & {key.partition(".")[0] for key in keys & PARTS.keys() - KEPT}
    if wanted & {"pyg_lib", "torch_cluster"} and "torch_geometric" in sys.modules:
        late.add("torch_geometric")
    if late:
        message = f"already imported, and left as before: {', '.join(sorted(late))}"
        warnings.warn(f"{message}. Call install() first", stacklevel=2)
    start(wanted - late)
    pass_on(FINDER.names)
