"""`vicino run` and `compat.install()`. Each case is a process, since both change its imports."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import vicino

OLDER_PYG = Path(__file__).parents[2] / "build/pyg"


@pytest.fixture
def launch(tmp_path):
    """Writes files, and runs Python. What is in site-packages/ counts as installed."""

    def start(*words, files=None, path=tmp_path / "site-packages"):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        paths = os.pathsep.join(filter(None, [str(path), os.environ.get("PYTHONPATH")]))
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": paths}, "text": True}
        return subprocess.run([sys.executable, *words], capture_output=True, check=False, **options)

    return start


@pytest.fixture
def run(launch):
    def output_of(script, files=None, **options):
        files = {"main.py": script} | (files or {})
        result = launch("-m", "vicino", "run", "main.py", files=files, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return output_of


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"], ["--", "job.py"]])
def test_a_script_runs_as_under_python(launch, program):
    files = {"job.py": "import sys; print(__name__, sys.argv, sys.path, sep='|'); sys.exit(7)"}
    arguments = ["--verbose", "-h", "--", "a b", "-m"]
    ours = launch("-m", "vicino", "run", "--verbose", *program, *arguments, files=files)
    assert (ours.returncode, ours.stdout) == (7, launch(*program, *arguments).stdout)
    assert "torch_cluster" in ours.stderr


def test_signals_and_a_missing_script(launch):
    killed = launch("-m", "vicino", "run", "-c", "import os; os.kill(os.getpid(), 15)")
    assert killed.returncode == -signal.SIGTERM
    assert launch("-m", "vicino", "run").returncode == 2


def test_it_is_lazy_reaches_children_and_keeps_the_users_sitecustomize(run):
    script = """
import importlib.util, multiprocessing, sys, sitecustomize
def origin(name):
    return importlib.util.find_spec(name).origin
if __name__ == "__main__":
    print(sitecustomize.OWN, {"numpy", "torch", "vicino"} & set(sys.modules))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(origin, ["knn_cuda"]))
"""
    assert run(script, {"site-packages/sitecustomize.py": "OWN = 5"}) == ["5", "set()", "vicino"]


def test_whose_module_wins(run):
    files = {
        "chamfer.py": "OWN = 'own'",
        "knn_cuda/README": "a folder of sources is no module",
        "pointnet2/layers.py": "import pointnet2._ext as ext",
        "net/__init__.py": "from . import pointnet2_batch_cuda, pointnet2_stack_cuda",
        "site-packages/torch_cluster/__init__.py": "knn = None; graclus_cluster = 'real'",
        "site-packages/pytorch3d/__init__.py": "",
        "site-packages/pytorch3d/transforms.py": "NAME = 'kept'",
        "site-packages/pytorch3d/ops/__init__.py": "raise OSError('undefined symbol')",
    }
    script = """
import chamfer, knn_cuda, net, pointnet2.layers, pointnet2_ops, pyg_lib, pytest, torch_cluster
from mmcv.ops import furthest_point_sample, nms
from mmcv.ops.group_points import QueryAndGroup
from pytorch3d import transforms
from pytorch3d.ops import knn_points, utils
from simple_knn._C import distCUDA2
print(chamfer.OWN, torch_cluster.graclus_cluster, transforms.NAME)
print(hasattr(pyg_lib.ops, "index_sort"))
ours = [knn_cuda.KNN, torch_cluster.knn, knn_points, utils.masked_gather, furthest_point_sample]
ours += [pointnet2.layers.ext.three_nn, pointnet2_ops.pointnet2_modules.PointnetSAModule]
ours += [net.pointnet2_stack_cuda.three_nn_wrapper]
print(all(function.__module__.startswith("vicino.") for function in ours))
with pytest.raises(NotImplementedError, match="mmcv.ops.nms is not among"):
    nms(1, 2)
with pytest.raises(ImportError):
    import deform_conv_cuda
"""
    assert run(script, files) == ["own", "real", "kept", "False", "True"]


def test_a_fresh_clone_of_openpcdet_imports(run):
    """It has neither its extensions nor the version file that its set-up writes."""
    names = "bev_pool_ext, ingroup_inds_cuda, iou3d_nms_cuda, roiaware_pool3d_cuda"
    files = {
        "pcdet/__init__.py": "from .version import __version__",
        "pcdet/ops/utils.py": f"from . import {names}, roipoint_pool3d_cuda",
    }
    script = """
import pcdet.ops.utils, pointgroup_ops
from knn_pytorch import knn_pytorch
from mmcv import _ext
ours = [pcdet.ops.utils.iou3d_nms_cuda.nms_gpu, pointgroup_ops.bfs_cluster, knn_pytorch.knn]
ours += [_ext.nms, _ext.hard_voxelize_forward, _ext.knn_forward]
print(pcdet.__version__, all(function.__module__.startswith("vicino.") for function in ours))
"""
    assert run(script, files) == ["0.6.0", "True"]
    built = {"pcdet/version.py": "__version__ = 'built'"}
    assert run("import pcdet; print(pcdet.__version__)", built) == ["built"]


# Where each real package defines the functions that Vicino has.
LAYOUT = """
mmcv.ops.ball_query: ball_query
mmcv.ops.furthest_point_sample: furthest_point_sample furthest_point_sample_with_dist
mmcv.ops.gather_points: gather_points
mmcv.ops.group_points: GroupAll QueryAndGroup grouping_operation
mmcv.ops.knn: knn
mmcv.ops.points_sampler: PointsSampler
mmcv.ops.three_interpolate: three_interpolate
mmcv.ops.three_nn: three_nn
pointops.grouping: grouping grouping2
pointops.interpolation: interpolation interpolation2
pointops.query: knn_query
pointops.sampling: farthest_point_sampling
pointops.utils: batch2offset knn_query_and_group offset2batch
pytorch3d.loss.chamfer: chamfer_distance
pytorch3d.ops.ball_query: ball_query
pytorch3d.ops.knn: knn_gather knn_points
pytorch3d.ops.sample_farthest_points: sample_farthest_points
torch_cluster.fps: fps
torch_cluster.grid: grid_cluster
torch_cluster.knn: knn knn_graph
torch_cluster.nearest: nearest
torch_cluster.radius: radius radius_graph
torch_scatter.composite.logsumexp: scatter_logsumexp
torch_scatter.composite.softmax: scatter_log_softmax scatter_softmax
torch_scatter.composite.std: scatter_std
torch_scatter.scatter: scatter scatter_add scatter_max scatter_mean scatter_min scatter_mul
torch_scatter.scatter: scatter_sum
torch_scatter.segment_coo: gather_coo segment_coo segment_add_coo segment_max_coo
torch_scatter.segment_coo: segment_mean_coo segment_min_coo segment_sum_coo
torch_scatter.segment_csr: gather_csr segment_csr segment_add_csr segment_max_csr
torch_scatter.segment_csr: segment_mean_csr segment_min_csr segment_sum_csr
"""


@pytest.mark.parametrize(("file", "origin"), [("MinkowskiOps", "vicino"), ("mine", "__init__.py")])
def test_a_clone_of_minkowski_engine_is_not_the_users_module(run, file, origin):
    script = "import importlib.util; print(importlib.util.find_spec('MinkowskiEngine').origin)"
    files = {f"MinkowskiEngine/{name}.py": "" for name in ("__init__", file)}
    assert Path(run(script, files)[0]).name == origin


def test_every_function_imports_from_its_submodule(run):
    script = f"""
import collections, importlib, pathlib, pytest, sys, vicino.compat
seen = collections.defaultdict(set)
for line in {LAYOUT!r}.strip().splitlines():
    path, names = line.split(": ")
    starred = {{}}
    exec(f"from {{path}} import *", starred)
    package = sys.modules[path.replace(".composite", "").rpartition(".")[0]]
    for name in names.split():
        assert starred[name] is getattr(package, name), (path, name)
        assert starred[name].__module__.startswith("vicino."), (path, name)
        seen[package].add(name)
for package, names in seen.items():
    assert names == set(package.__all__), package

import spconv.pytorch
for file in pathlib.Path(vicino.compat.__file__).parent.glob("spconv/pytorch/[!_]*.py"):
    served = importlib.import_module(f"spconv.pytorch.{{file.stem}}")
    ours = importlib.import_module(f"vicino.compat.spconv.pytorch.{{file.stem}}")
    assert served is getattr(spconv.pytorch, file.stem)
    assert all(getattr(served, name) is getattr(ours, name) for name in ours.__all__)
from spconv.__version__ import __version__
from spconv.algo import ConvAlgo
from spconv.pytorch.conv import SparseConvTensor
from spconv.pytorch.identity import Identity
from spconv.pytorch.tables import AddTable
for value in (AddTable, ConvAlgo, Identity, SparseConvTensor):
    assert value is getattr(spconv.pytorch, value.__name__)
assert spconv.__version__ == __version__

import MinkowskiEngine as ME
import MinkowskiEngine.MinkowskiFunctional as MF
import MinkowskiEngine.MinkowskiOps as me
from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolution
from MinkowskiEngine.MinkowskiPooling import MinkowskiAvgPooling
from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck
from MinkowskiEngine.modules.senet_block import SELayer
from MinkowskiEngine.utils.collation import batched_coordinates
for value in (me.SparseTensor, MinkowskiConvolution, MinkowskiAvgPooling):
    name = value.__name__
    assert value is getattr(ME, name) is getattr(vicino.compat.MinkowskiEngine, name)
assert (MF.relu, batched_coordinates) == (ME.MinkowskiFunctional.relu, ME.utils.batched_coordinates)
for missing in (ME.spmm, SELayer, ME.utils.summary):
    with pytest.raises(NotImplementedError, match=f"{{missing.__name__}} is not among"):
        missing()

from pointops.query import random_ball_query
from pytorch3d.loss.chamfer import knn_points
from pytorch3d.ops.knn import _KNN
from torch_scatter.utils import broadcast
with pytest.raises(NotImplementedError, match="pointops.query.random_ball_query is not among"):
    random_ball_query()
print(knn_points.__module__, *_KNN._fields, broadcast.__name__)
"""
    assert run(script) == ["vicino.compat.pytorch3d", "dists", "idx", "knn", "broadcast"]


def test_submodules_mix_with_an_installed_package(run):
    files = {
        "site-packages/pointops/__init__.py": "from .query import *; from .grouping import *",
        "site-packages/pointops/query.py": "knn_query = ball_query = 'real'",
        "site-packages/pointops/grouping.py": "grouping = Grouping = 'real'",
    }
    script = """
from pointops import *
import pointops.grouping, pointops.query
from pointops.grouping import Grouping
print(ball_query, Grouping, pointops.query.knn_query.__name__, pointops.grouping.__name__)
"""
    assert run(script, files) == ["real", "real", "knn_query", "grouping"]


def test_ones_own_folder_needs_no_init(run):
    files = {
        "pointops/functions/pointops.py": "WHOSE = 'mine'",
        "pointops/grouping.py": "WHOSE = 'mine'",
        "knn_cuda/setup.py": "",
        "knn_cuda/helpers.py": "WHOSE = 'mine'",
        "torch_cluster/pyproject.toml": "",
        "torch_cluster/tools/plot.py": "",
    }
    script = """
import pointops
from knn_cuda import KNN, helpers
from pointops import grouping
from pointops.functions import pointops as inner
from torch_cluster import fps, tools
print(inner.WHOSE, grouping.WHOSE, hasattr(pointops, "knn_query"))
print(helpers.WHOSE, KNN.__name__, fps.__name__, tools.__name__)
"""
    assert run(script, files) == [
        "mine",
        "mine",
        "False",
        "mine",
        "KNN",
        "fps",
        "torch_cluster.tools",
    ]


def test_install(launch):
    script = """
import importlib.util, subprocess, sys, vicino.compat, knn_cuda
def origin(name):
    return getattr(importlib.util.find_spec(name), "origin", None)
print(origin("pointops"))
vicino.compat.install(["pointops"])
print(origin("pointops"), origin("chamfer"))
vicino.compat.install(), vicino.compat.install()
print(origin("chamfer"), knn_cuda.OWN, flush=True)
subprocess.run([sys.executable, "-c", "import knn_cuda, simple_knn; print(knn_cuda.OWN)"])
"""
    result = launch("-c", script, files={"site-packages/knn_cuda.py": "OWN = 'real'"})
    assert result.stdout.split() == ["None", "vicino", "None", "vicino", "real", "real"]
    assert "already imported, and left as before: knn_cuda." in result.stderr
    with pytest.raises(ValueError, match="names has 'numpy'"):
        vicino.compat.install(["numpy"])


@pytest.mark.parametrize("release", ["2.7", "newest"])
def test_pyg(run, release, device):
    if not importlib.util.find_spec("torch_geometric") or (
        release == "2.7" and not OLDER_PYG.exists()
    ):
        pytest.skip("that PyG is not installed")
    script = Path(__file__).with_name("pyg_layers.py").read_text() + f"\nmain({device!r})"
    version, *rest = run(script, **({"path": OLDER_PYG} if release == "2.7" else {}))
    assert (version.startswith("2.7."), rest) == (release == "2.7", ["trained"])
