"""What a new torch, a new Vicino or a new process must not break."""

import re
from pathlib import Path

import pytest
import torch

import vicino
from vicino.compat.spconv import pytorch as spconv

# It hides some of the names in vicino._private, which torch itself still needs.
WITHOUT_PRIVATE_NAMES = """
import pkgutil, re, os, torch
resolve = pkgutil.resolve_name
def hiding(name):
    if re.search(os.environ["HIDDEN"], name):
        raise AttributeError(name)
    return resolve(name)
pkgutil.resolve_name = hiding
import vicino
from vicino import _private
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

torch.manual_seed(0)
points, queries = torch.rand(30, 3).double(), torch.rand(5, 3).double().requires_grad_()
loss = lambda queries: vicino.knn(points, queries, 2)[1].sum()
nearest = torch.cdist(queries, points).square().topk(2, largest=False)[0]
expected = torch.autograd.grad(nearest.sum(), queries)
assert_close(torch.autograd.grad(loss(queries), queries), expected)
assert_close(torch.func.grad(loss)(queries), expected[0])
graph = make_fx(loss)(torch.rand(5, 3).double())
assert_close(torch.autograd.grad(graph(queries), queries), expected)
with forward_ad.dual_level():
    try:
        loss(forward_ad.make_dual(queries.detach(), queries.detach()))
        raise AssertionError("a tangent was dropped")
    except NotImplementedError:
        pass

layer, hooked = vicino.nn.SetAbstraction(8, 0.5, 4, 0, [4]), []
layer(points.float()[None])[1].sum().backward()
norm = layer.scales[0].mlp[1]
assert norm.num_batches_tracked == 1 and norm.running_mean.any() and norm.weight.grad.any()
norm.register_forward_hook(lambda *_: hooked.append(1))
layer(points.float()[None])
assert hooked

model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).eval()
x = torch.rand(1, 3, 9, 9)
fast = vicino.optimize(model, x)
assert_close(fast(x), model(x))
tree = [{"a": (x, 1)}, None]
assert _private.unflatten(*_private.flatten(tree)) == tree
print("lacks" in repr(fast))
"""


@pytest.mark.parametrize(
    ("hidden", "optimize_lacks"),
    [
        (".", True),
        ("interpreter_stack|_foreach|dispatch_stack$", False),
        ("BelowAutograd|_global_|allocate_size", False),
    ],
)
def test_a_missing_private_name_costs_no_result(run_python, hidden, optimize_lacks):
    assert run_python(WITHOUT_PRIVATE_NAMES, HIDDEN=hidden) == str(optimize_lacks)


def test_numpy_calls_use_no_private_name(run_python):
    code = """
import sys, types, numpy as np
sys.modules["torch"] = torch = types.ModuleType("torch")
torch.Tensor = type("Tensor", (), {})
torch.compiler = types.SimpleNamespace(is_dynamo_compiling=lambda: False)
import vicino
print(vicino.knn(np.eye(3), np.eye(3), 1)[0].ravel())
"""
    assert run_python(code) == "[0 1 2]"


def test_private_names_are_kept_in_one_place():
    root = Path(__file__).parents[2] / "python"
    private = re.compile(
        r"\btorch(\.\w+)*\._[a-zA-Z]|^from torch\S* import _|attr\(\"_[a-zA-Z]", re.M
    )
    files = [path for path in root.rglob("*") if path.suffix in (".py", ".cpp", ".hpp")]
    users = {path.name for path in files if private.search(path.read_text())}
    assert users == {"_private.py", "static.py"}  # the second only looks for a name in a candidate


def test_this_torch_has_every_private_name():
    missing = {name for name in set(vicino._private.USED) if vicino._private.find(name) is None}
    newer = {name for name in missing if re.search("fp32_precision|is_exporting", name)}
    on_gpus = {"torch._C._cuda_getDevice", "torch._C._cuda_getCurrentRawStream"}
    assert missing <= (newer if torch.__version__ < "2.9" else set()) | (
        set() if torch.version.cuda else on_gpus
    )
    assert not vicino._private.Tracing().missing


class Downsample(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = spconv.SparseConv3d(2, 4, 3, 2), torch.nn.BatchNorm1d(4), torch.nn.ReLU()
        self.layers = spconv.SparseSequential(*layers)

    def forward(self, features, sites):
        return self.layers(spconv.SparseConvTensor(features, sites, [9] * 3, 1)).dense()


@pytest.mark.skipif(torch.__version__ < "2.8", reason="it needs sizes that depend on the data")
def test_an_export_loads_in_a_new_process_in_either_order_of_imports(run_python, tmp_path):
    torch.manual_seed(0)
    model = Downsample().eval()
    model.layers[1].running_mean.normal_()
    frames = []
    for share in (0.1, 0.3, 0.003, 0):
        sites = (torch.rand(1, 9, 9, 9) < share).nonzero().int().contiguous()
        frames.append((torch.rand(len(sites), 2), sites))
    rows = torch.export.Dim("rows", min=0, max=1000)
    program = torch.export.export(model, frames[0], dynamic_shapes=[{0: rows}] * 2)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save([(frame, model(*frame)) for frame in frames], tmp_path / "frames.pt")
    code = f"""
model = torch.export.load({str(tmp_path / "model.pt2")!r}).module()
for frame, expected in torch.load({str(tmp_path / "frames.pt")!r}):
    torch.testing.assert_close(model(*frame), expected)
print("equal")
"""
    for imports in ("import vicino, torch", "import torch, vicino"):
        assert run_python(imports + code) == "equal"


def test_torchs_disk_cache_serves_no_other_versions_gradient(run_python, tmp_path):
    code = """
import os, torch, vicino
from vicino._torch import operator
if os.environ["NEWER"]:
    operator.VERSION = "99.0"
    group = operator.OPERATORS["group"]
    backward = group.backward
    group.backward = lambda *given: {"features": 2 * backward(*given)["features"]}
x = torch.ones(1, 1, requires_grad=True)
torch.compile(vicino.group)(x, torch.zeros(1).long()).backward(torch.ones(1, 1))
print(x.grad.item())
"""
    found = [
        run_python(code, NEWER=newer, TORCHINDUCTOR_CACHE_DIR=str(tmp_path)) for newer in ("", "1")
    ]
    assert found == ["1.0", "2.0"]
