"""Answers imports of the replaced packages. Python's start-up loads it, so it imports little."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, NoReturn


class Served(NamedTuple):
    """How one module of a replaced package is put together."""

    adapter: str | None  # a module of vicino.compat; without one, it only holds submodules
    mixed: bool = False  # the real module is loaded too, where it imports
    stubs: bool = False  # without the real one, any other name imports, and raises when called
    names: Sequence[str] | None = None  # to take from the adapter; by default its `__all__`


def private(adapter: str, mixed: bool = False, stubs: bool = False) -> Served:
    return Served(f"_packages.{adapter}", mixed, stubs)


def package(name: str, adapter: str, **submodules: str) -> dict[str, Served]:
    """A package that mixes with the real one, and the names that each submodule defines."""
    whole = Served(adapter, mixed=True, stubs=True)
    return {name: whole} | {
        f"{name}.{submodule}": whole._replace(names=names.split())
        for submodule, names in submodules.items()
    }


def scatter_names(form: str) -> str:
    return " ".join(form.format(reduce) for reduce in ("sum", "add", "mean", "min", "max"))


SPCONV_FILES = Path(__file__).parent.glob("spconv/pytorch/[!_]*.py")
MINKOWSKI_FILES = """
    Broadcast ChannelwiseConvolution Common Convolution CoordinateManager Interpolation
    KernelGenerator Network Nonlinearity Normalization Ops Pooling Pruning SparseTensor Tensor
    TensorField Union
"""
MODULES = {
    "MinkowskiEngine": Served("MinkowskiEngine", stubs=True),
    # The real files import from each other, so each of these has every name.
    **{
        f"MinkowskiEngine.Minkowski{name}": Served("MinkowskiEngine", stubs=True)
        for name in MINKOWSKI_FILES.split()
    },
    "MinkowskiEngine.MinkowskiFunctional": Served("MinkowskiEngine._functional", stubs=True),
    "MinkowskiEngine.modules": Served(None),
    "MinkowskiEngine.modules.resnet_block": Served("MinkowskiEngine.modules.resnet_block"),
    "MinkowskiEngine.modules.senet_block": Served(None, stubs=True),
    **{
        f"MinkowskiEngine.utils{name}": Served("MinkowskiEngine.utils", stubs=True)
        for name in ("", ".collation", ".gradcheck", ".init", ".quantization")
    },
    "bev_pool_ext": private("bev_pool"),
    "chamfer": private("chamfer"),
    "cumm": Served(None),
    "cumm.tensorview": private("tensorview", mixed=True, stubs=True),
    "flash_attn": private("flash_attn"),
    "flash_attn.flash_attn_interface": private("flash_attn"),
    "ingroup_inds_cuda": private("ingroup_inds"),
    "iou3d_nms_cuda": private("iou3d_nms"),
    "knn_cuda": private("knn_cuda"),
    "knn_pytorch": Served(None),
    "knn_pytorch.knn_pytorch": private("knn_pytorch"),
    "mmcv": Served(None),
    "mmcv._ext": private("mmcv_ext", mixed=True, stubs=True),
    **package(
        "mmcv.ops",
        "_packages.mmcv_ops",
        ball_query="ball_query",
        furthest_point_sample="furthest_point_sample furthest_point_sample_with_dist",
        gather_points="gather_points",
        group_points="GroupAll QueryAndGroup grouping_operation",
        knn="knn",
        points_sampler="PointsSampler",
        three_interpolate="three_interpolate",
        three_nn="three_nn",
    ),
    "pcdet.version": private("pcdet_version"),
    "pointgroup_ops": private("pointgroup_ops", mixed=True, stubs=True),
    "pointnet2": Served(None),
    "pointnet2._ext": private("pointnet2_ext"),
    "pointnet2_batch_cuda": private("pointnet2_batch"),
    "pointnet2_ops": Served(None),
    "pointnet2_ops._ext": private("pointnet2_ext"),
    "pointnet2_ops.pointnet2_modules": private("pointnet2_modules"),
    "pointnet2_ops.pointnet2_utils": Served("pointnet2_utils", stubs=True),
    "pointnet2_stack_cuda": private("pointnet2_stack", stubs=True),
    **package(
        "pointops",
        "_packages.pointops",
        grouping="grouping grouping2",
        interpolation="interpolation interpolation2",
        query="knn_query",
        sampling="farthest_point_sampling",
        utils="batch2offset knn_query_and_group offset2batch",
    ),
    "pyg_lib": private("pyg_lib", mixed=True),
    "pyg_lib.ops": private("pyg_ops", mixed=True),
    "pytorch3d": Served(None),
    **package("pytorch3d.loss", "_packages.pytorch3d_loss", chamfer="chamfer_distance"),
    **package(
        "pytorch3d.ops",
        "pytorch3d",
        ball_query="ball_query",
        knn="_KNN knn_gather knn_points",
        sample_farthest_points="sample_farthest_points",
    ),
    "pytorch3d.ops.utils": private("pytorch3d_utils", mixed=True, stubs=True),
    "roiaware_pool3d_cuda": private("roiaware_pool3d"),
    "roipoint_pool3d_cuda": private("roipoint_pool3d"),
    "simple_knn": Served(None),
    "simple_knn._C": private("simple_knn"),
    "spconv": Served("spconv"),
    "spconv.__version__": Served("spconv"),
    "spconv.algo": Served("spconv.core", stubs=True),
    "spconv.constants": Served(None),
    "spconv.core": Served("spconv.core"),
    "spconv.pytorch": Served("spconv.pytorch", stubs=True),
    "spconv.pytorch.identity": Served("spconv.pytorch", names=["Identity"]),
    "spconv.pytorch.ops": Served("spconv.core", stubs=True),
    **{f"spconv.pytorch.{name}": Served(None, stubs=True) for name in ("hash", "spatial")},
    **{
        f"spconv.pytorch.{file.stem}": Served(f"spconv.pytorch.{file.stem}", stubs=True)
        for file in sorted(SPCONV_FILES)
    },
    "spconv.utils": Served("spconv.utils"),
    **package(
        "torch_cluster",
        "torch_cluster",
        fps="fps",
        grid="grid_cluster",
        knn="knn knn_graph",
        nearest="nearest",
        radius="radius radius_graph",
    ),
    **package(
        "torch_scatter",
        "_packages.torch_scatter",
        composite="scatter_log_softmax scatter_logsumexp scatter_softmax scatter_std",
        scatter=f"scatter scatter_mul {scatter_names('scatter_{}')}",
        segment_coo=f"gather_coo segment_coo {scatter_names('segment_{}_coo')}",
        segment_csr=f"gather_csr segment_csr {scatter_names('segment_{}_csr')}",
        utils="broadcast",
        **{
            "composite.logsumexp": "scatter_logsumexp",
            "composite.softmax": "scatter_log_softmax scatter_softmax",
            "composite.std": "scatter_std",
        },
    ),
}
PACKAGES = [name for name in MODULES if "." not in name]
ANYWHERE = {  # these are also served inside any package
    "bev_pool_ext",
    "ingroup_inds_cuda",
    "iou3d_nms_cuda",
    "pointnet2_batch_cuda",
    "pointnet2_stack_cuda",
    "roiaware_pool3d_cuda",
    "roipoint_pool3d_cuda",
}
# Files that a set-up script would have written, and the extension that it would have built too.
GENERATED = {"pcdet.version": "iou3d_nms_cuda"}
KEPT = {"cumm", "mmcv", "pointnet2", "pytorch3d", "simple_knn"}  # only submodules are replaced

KEPT |= {"flash_attn", "flash_attn.flash_attn_interface"}  # the real ones win


def key_of(name: str) -> str:
    last = name.rpartition(".")[2]
    return last if last in ANYWHERE else name


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def source_folders(spec: ModuleSpec | None) -> list[Path]:
    """The user's folders of that name that hold Python source, but no `__init__.py`."""
    found = spec.submodule_search_locations if spec and spec.origin is None else None
    folders = map(Path, found or ())
    return [folder for folder in folders if not is_installed(folder) and any(folder.rglob("*.py"))]


def is_users(spec: ModuleSpec | None) -> bool:
    """Python source that no installer put there, and that is not only there to be installed."""
    if spec and spec.origin:
        file = Path(spec.origin)
        # MinkowskiEngine's examples run from its clone, whose Python needs the compiled part.
        is_clone = spec.name == "MinkowskiEngine" and file.with_name("MinkowskiOps.py").exists()
        return file.suffix == ".py" and not is_installed(file) and not is_clone
    return any(
        not any((folder / script).exists() for script in ("setup.py", "pyproject.toml"))
        for folder in source_folders(spec)
    )


def adapter_of(served: Served) -> ModuleType:
    return import_module(f"vicino.compat.{served.adapter}")


def exports(served: Served) -> dict[str, Any]:
    if served.adapter is None:
        return {}
    adapter = adapter_of(served)
    values = {name: getattr(adapter, name) for name in served.names or adapter.__all__}
    for part in getattr(adapter, "PARTS", ()):  # further files of a large module
        values |= {name: getattr(part, name) for name in part.__all__}
    return {name: value for name, value in values.items() if not isinstance(value, ModuleType)}


def missing_name(module: ModuleType, name: str) -> Any:
    """The `__getattr__` of a module with stubs."""
    path = f"{module.__name__}.{name}"
    if name.startswith("_") or PathFinder.find_spec(path, module.__path__):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    # Real modules import from their siblings, and programs then import those names from them.
    key = key_of(module.__name__)
    for sibling, served in MODULES.items():
        is_public = "._" not in sibling  # an extension's `nms` is not its package's
        if (
            is_public
            and sibling.partition(".")[0] == key.partition(".")[0]
            and name in exports(served)
        ):
            return exports(served)[name]

    def refuse(*_: Any, **__: Any) -> NoReturn:
        lacking = ", and the real package is not installed or does not import"
        rest = lacking if MODULES[key].mixed else ""
        raise NotImplementedError(f"{path} is not among Vicino's replacements{rest}")

    # A class, since callers may derive from it.
    return type(name, (), {"__new__": refuse, "apply": refuse, "__module__": module.__name__})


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
        served = MODULES[key_of(name)]
        real = self.load_real(name) if served.mixed else None
        module = sys.modules[name] = real or module
        # A submodule's first import binds its name in the package. So import all of them now,
        # and then let a function of the same name, such as torch_cluster.knn, take that place.
        children = [child for child in MODULES if child.rpartition(".")[0] == name]
        for child in children if name not in KEPT else ():
            import_module(child)
        vars(module).update(exports(served))
        if real is not None:
            return
        if served.adapter and served.names is None:
            vars(module).update(getattr(adapter_of(served), "UNLESS_REAL", {}))
        if served.adapter:
            vars(module)["__all__"] = list(served.names or adapter_of(served).__all__)
        if served.stubs:
            vars(module)["__getattr__"] = partial(missing_name, module)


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

    def serves_flash_attn(self) -> bool:
        return "flash_attn" in self.names and self.find_other("flash_attn", None) is None

    def find_distributions(self, context: Any = None) -> Iterable[Any]:
        """For `importlib.metadata`. A question about some folders, as pip asks, gets nothing."""
        if getattr(context, "path", sys.path) is not sys.path or not self.serves_flash_attn():
            return []
        from vicino.compat._listing import listed  # noqa: PLC0415 (it imports much)

        return listed(getattr(context, "name", None))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, _: ModuleType | None = None
    ) -> ModuleSpec | None:
        loader: Any
        if name == "torch_geometric.typing" and (spec := self.find_other(name, path)):
            loader = PygFlags(spec.loader)
            spec.loader = loader
            return spec
        key = key_of(name)
        if key not in MODULES or GENERATED.get(key, key).partition(".")[0] not in self.names:
            return None
        real = self.find_other(name, path)
        if is_users(real) or (real and (name in KEPT or name in GENERATED)):
            return real
        loader = Replacement(real)
        spec = ModuleSpec(name, loader, origin="vicino")
        # A folder with a build script may be the replaced package's sources, or the user's.
        spec.submodule_search_locations = [str(folder) for folder in source_folders(real)]
        return spec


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
    late = wanted & {key.partition(".")[0] for key in keys & MODULES.keys() - KEPT}
    if wanted & {"pyg_lib", "torch_cluster"} and "torch_geometric" in sys.modules:
        late.add("torch_geometric")
    if late:
        message = f"already imported, and left as before: {', '.join(sorted(late))}"
        warnings.warn(f"{message}. Call install() first", stacklevel=2)
    start(wanted - late)
    if FINDER.serves_flash_attn() and "transformers" in sys.modules:
        import_module("vicino.compat._listing").tell_transformers()
    pass_on(FINDER.names)
