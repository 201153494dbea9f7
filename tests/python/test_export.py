"""vicino.export and vicino.load. tests/cpp/network_test.cpp has the C++ runner."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from exported import detector, frame
from optimized import Net, needs_dynamo, trained, unit
from vicino import _core
from vicino._cli import main
from vicino.compat.spconv import pytorch as sp

pytestmark = needs_dynamo
CLOSE = {"rtol": 1e-3, "atol": 1e-4}


@pytest.fixture(autouse=True)
def in_float32():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "détecteur 1.vicino"
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        vicino.export(detector(), path, frame(100))
    return path


def loaded(model, tmp_path, *examples, device="cpu", **options):
    vicino.export(model, tmp_path / "model.vicino", *examples, **options)
    return vicino.load(tmp_path / "model.vicino", device)


def test_frames_of_any_size_give_torchs_results(file, device):
    network, model = vicino.load(file, device), detector()
    for rows in (100, 100, 90, 0, 1, 3000, 100):
        points = frame(rows)
        expected = model(points)
        assert_close(network(points.to(device)), expected, check_device=False, **CLOSE)
        # A host array with other strides, whose results come back to the host.
        from_host = network(np.asfortranarray(points.numpy()))
        assert_close(from_host["boxes"], expected["boxes"].numpy(), **CLOSE)


def test_threads_share_a_network(file, device):
    network, frames = vicino.load(file, device), [frame(50 * n).numpy() for n in range(8)]
    expected = [network(points)["scores"] for points in frames]
    with ThreadPoolExecutor(4) as pool:
        assert_close([one["scores"] for one in pool.map(network, frames * 5)], expected * 5)


def test_it_is_a_safetensors_file_with_plain_weights(file):
    safetensors = pytest.importorskip("safetensors")
    with safetensors.safe_open(file, "pt") as opened:
        assert opened.metadata()["format"] == "vicino network 1"
        assert "sparse_conv" in {
            node["operator"] for node in json.loads(opened.metadata()["graph"])["nodes"]
        }
        assert torch.equal(
            opened.get_tensor("weights.heads.1.1.weight"), detector().heads[1][1].weight
        )


def test_loading_needs_no_torch(file, run_python):
    code = f"""
import sys, numpy as np, vicino
found = vicino.load({str(file)!r})(np.ones((5, 4), np.float32))
print(found["boxes"].shape[1], "torch" in sys.modules)"""
    assert run_python(code) == "7 False"


def test_inspect(file, device, capsys):
    assert main(["inspect", str(file), "--device", device, "--profile"]) == 0
    text = capsys.readouterr().out
    assert "points: float32 (varies, 4)" in text
    assert "output['sparse'][1]: int32 (varies, 4)" in text
    assert "the result of window_sites in sparse.3: " in text
    assert "sibling convolution (8)" in text
    assert "Sample     right on" in text
    assert " us  sparse.0\n" in text


def test_inputs_that_do_not_fit_are_named(file):
    network = vicino.load(file)
    with pytest.raises(ValueError, match=r"points is float64 \(5, 4\) on cpu; it must be float32"):
        network(np.ones((5, 4)))
    with pytest.raises(ValueError, match=r"points is float32 \(5, 3\).* must be float32 \(5, 4\)"):
        network(np.ones((5, 3), np.float32))
    with pytest.raises(TypeError, match="there are 0 inputs; the network takes points"):
        network()
    with pytest.raises(ValueError, match="device is 'gpu'"):
        vicino.load(file, "gpu")


def test_a_frame_past_max_rows_is_an_error_that_gives_the_count(tmp_path, device):
    network = loaded(detector(), tmp_path, frame(20), device=device, max_rows=[400, 60, 60, 20])
    with pytest.raises(ValueError, match="points has 401 rows, but max_rows allows 400"):
        network(frame(401))
    sites = len(vicino.voxelize(frame(400)[:, :3], 0.5)[0])
    with pytest.raises(ValueError, match=f"voxelize has {sites} rows, but max_rows allows 60"):
        network(frame(400))
    assert_close(network(frame(50)), detector()(frame(50)), **CLOSE)


def nests(self, batch, gain, pair):
    batch["image"].relu_()
    return [self.a(batch["image"]) * gain, None, {3: pair[0] + pair[1]}, pair[0], self.a[1].bias]


def test_nested_inputs_and_results_of_a_snapshot(tmp_path, device):
    model, rows = trained(Net(nests, a=unit()), device), torch.randn(5, 2, device=device)
    image = torch.randn(1, 8, 6, 6, device=device)
    network = loaded(model, tmp_path, {"image": image}, 2, (rows, rows), device=device)
    assert image.min() < 0
    inputs = {"image": -image}, 2, [rows[:3], -rows[2:]]
    expected = [
        result.clone() if result is model.a[1].bias else result
        for result in model({"image": -image}, *inputs[1:])
    ]
    model.a[1].bias += 1
    assert_close(network(*inputs), expected, **CLOSE)
    with pytest.raises(ValueError, match="input 1 is 3; it must be 2"):
        network(inputs[0], 3, inputs[2])
    with pytest.raises(ValueError, match="its axis 0 must be 3"):
        network(inputs[0], 2, [rows[:3], rows])


def test_a_branch_on_the_rows_holds_only_where_it_was_traced(tmp_path):
    network = loaded(
        Net(lambda _, x: x + 1 if x.shape[0] < 100 else x - 1), tmp_path, torch.ones(5)
    )
    assert network(torch.ones(0)).shape == (0,)
    with pytest.raises(ValueError, match="has 100 rows, but the model was traced for at most 99"):
        network(torch.ones(100))


@pytest.mark.parametrize(
    ("forward", "same", "other", "text"),
    [
        (lambda x: x.new_zeros(2) if x.shape[0] == 0 else x.mean(0), 1, 0, "!= 0"),
        (lambda x: x.sum(0) / max(x.shape[0], 1), 1, 0, ">= 1"),
        (lambda x: x - x.mean(0) if x.shape[0] > 1 else x, 2, 1, "> 1"),
        (lambda x: x[:, :1].squeeze(), 0, 1, "!= 1"),
        (lambda x: ((y := x * 2)[:, 0].contiguous().add_(1), y)[1], 2, 1, "!= 1"),
        (lambda x: ((y := x * 2).T.reshape(-1).mul_(0), y)[1], 2, 1, "!= 1"),
        (lambda x: x * (2 + x[:, 0].is_contiguous()), 2, 1, "!= 1"),
        (lambda x: x * 2 if x.shape[0] % 2 else x * 3, 5, 8, "2) != 0"),
        (lambda x: torch.cat([part.softmax(0) for part in x.split(1000)]), 2001, 3001, "== 3"),
        (lambda x: x[:, 0].topk(int(x.shape[0] * 0.01))[0], 2999, 130, "== 2999"),
    ],
)
def test_a_frame_that_the_model_would_treat_otherwise_is_refused(
    tmp_path, forward, same, other, text
):
    network = loaded(Net(lambda _, x: forward(x)), tmp_path, torch.rand(2999, 2))
    assert_close(network(x := torch.rand(same, 2)), forward(x))
    with pytest.raises(ValueError, match=f"traced for frames with .*{re.escape(text)}"):
        network(torch.rand(other, 2))
    assert main(["inspect", str(tmp_path / "model.vicino")]) == 0


def forgiving(x):
    try:
        return x + int(x[0])
    except Exception:
        return x


@pytest.mark.parametrize(
    "forward", [forgiving, lambda x: x * 2 if isinstance(x.shape[0], int) else x]
)
def test_python_that_acts_otherwise_under_tracing_is_refused(tmp_path, forward):
    with pytest.raises(ValueError, match="acts otherwise while it is traced"):
        loaded(Net(lambda _, x: forward(x)), tmp_path, torch.ones(9))
    assert not list(tmp_path.iterdir())


def test_one_voxel_is_refused_where_a_squeeze_would_drop_it(tmp_path, device):
    def forward(_, points):
        sites, voxels = vicino.voxelize(points, 1.0)
        return vicino.voxel_pool(points, voxels, sites.shape[0]).squeeze().sum(0)

    network = loaded(Net(forward), tmp_path, torch.rand(30, 3) * 4, device=device)
    assert_close(network(points := torch.rand(20, 3) * 2), forward(None, points))
    with pytest.raises(ValueError, match="has 1 row, and the model's squeeze"):
        network(points / 2)


def test_a_written_copy_refuses_only_the_sizes_at_which_it_is_a_view(tmp_path):
    def forward(_, x):
        xyz = (points := x * 2)[..., :3].contiguous()
        xyz -= 1
        return xyz + points[..., 1:], x[:, :, 0].contiguous() + 1

    network = loaded(Net(forward), tmp_path, torch.rand(2, 9, 4))
    for x in torch.rand(1, 5, 4), torch.rand(3, 1, 4):
        assert_close(network(x), forward(None, x))
    with pytest.raises(ValueError, match="!= 1"):
        network(torch.rand(1, 1, 4))


def test_a_branch_may_compare_two_inputs(tmp_path):
    model = Net(lambda _, a, b: a.sum(0) if a.shape[0] > b.shape[0] else b.sum(0))
    network = loaded(model, tmp_path, torch.ones(9), torch.ones(4))
    assert network(torch.ones(3), torch.ones(0)) == 3
    with pytest.raises(ValueError, match=r"shape\[0\] > .*shape\[0\]"):
        network(torch.ones(4), torch.ones(4))


def test_points_may_come_with_a_mask_or_channels_first(tmp_path, device):
    def forward(self, points, mask, columns):
        inside = (points > 0.2).all(2) & mask
        return inside, inside.any(1), self.layer(columns).amax(2)

    def inputs(clouds, rows):
        columns = torch.rand(clouds, 3, rows + 20)
        return torch.rand(clouds, rows, 3), torch.rand(clouds, rows) > 0.5, columns

    model = Net(forward, layer=nn.Conv1d(3, 8, 1))
    network = loaded(model, tmp_path, *inputs(2, 9), device=device)
    for given in inputs(3, 40), inputs(1, 1), inputs(2, 0):
        assert_close(network(*given), model(*given), **CLOSE)


def test_an_operator_with_checks_of_its_own_is_named(tmp_path):
    with pytest.raises(ValueError, match="linalg_inv_ex in the model's own forward"):
        loaded(Net(lambda _, pose: pose.inverse()), tmp_path, torch.eye(4))


def points_and_pixels(self, depth, colour):
    points = vicino.lift(depth, (9.0, 9.0, 4.0, 3.0))
    image = self.up(self.image(colour.permute(2, 0, 1)[None].float() / 255))
    centres, pooled = self.down(points[None], self.attention(image[0].flatten(1).T[None]))
    return vicino.ball_pool(centres[0], centres[0], pooled[0], 0.5)


def test_point_and_image_layers(tmp_path, device):
    members = {
        "image": nn.Sequential(unit(3, stride=2), nn.SiLU()),
        "up": nn.Upsample(scale_factor=2, mode="bilinear"),
        "attention": nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        "down": vicino.nn.SetAbstraction(16, 0.5, 8, 8, [16]),
    }
    model = trained(Net(points_and_pixels, **members))
    examples, others = (
        [torch.rand(6, 8) + 1, torch.randint(256, (6, 8, 3), dtype=torch.uint8)] for _ in "ab"
    )
    assert_close(
        loaded(model, tmp_path, *examples, device=device)(*others), model(*others), **CLOSE
    )


def test_an_images_sides_are_no_row_sets(tmp_path):
    def forward(self, depth, colour, rows):
        image = self.conv(colour.permute(2, 0, 1)[None])
        return vicino.lift(depth, (9.0, 9.0, 4.0, 3.0)), image, self.mlp(rows.T[None, ..., None])

    model = Net(forward, conv=nn.Conv2d(3, 4, 3), mlp=nn.Conv2d(2, 4, 1))
    images = torch.rand(60, 8), torch.rand(70, 9, 3)
    network = loaded(model, tmp_path, *images, torch.rand(5, 2), max_rows=[10])
    rows = torch.rand(9, 2)
    assert_close(network(*images, rows), model(*images, rows), **CLOSE)
    with pytest.raises(ValueError, match=r"must be float32 \(60, 8\)"):
        network(images[0][:7], images[1], rows)


def pooled_and_back(self, points):
    sites, voxels = vicino.voxelize(points[:, :3], 1, shape=(8, 8, 2))
    x = sp.SparseConvTensor(vicino.voxel_pool(points, voxels, sites.shape[0]), sites, (8, 8, 2), 1)
    rows = self.linear(self.conv(x).features)
    return self.pools(x.replace_feature(rows)).features, vicino.group(rows, voxels)


def test_sparse_pooling_and_a_linear_layer_after_a_convolution(tmp_path, device, capsys):
    pools = sp.SparseSequential(sp.SparseMaxPool3d(3, 2, 1), sp.SparseAvgPool3d((2, 2, 1)))
    members = {"conv": sp.SubMConv3d(4, 8, 3, bias=False), "linear": nn.Linear(8, 5)}
    model = Net(pooled_and_back, pools=pools, **members)
    network = loaded(model, tmp_path, frame(30), device=device)
    for rows in (10, 0, 500):
        assert_close(network(frame(rows)), model(frame(rows)), **CLOSE)
    assert main(["inspect", str(tmp_path / "model.vicino")]) == 0
    assert "linear layer (1)" in capsys.readouterr().out


def pillars(self, points):
    sites, voxels = vicino.voxelize(points[:, :3], (1, 1, 9), shape=(8, 8, 1))
    members, counts = vicino.voxel_members(voxels, sites.shape[0], 4)
    rows = self.linear(vicino.group(points, members) / counts[:, None, None])
    return vicino.to_dense(self.norm(rows.mT).relu().amax(2), sites, (8, 8, 1), 1)


def test_pillars(tmp_path, device):
    model = trained(Net(pillars, linear=nn.Linear(4, 8), norm=nn.BatchNorm1d(8)))
    network = loaded(model, tmp_path, frame(30), device=device)
    for rows in (0, 10, 500):
        assert_close(network(frame(rows)), model(frame(rows)), **CLOSE)


def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path):
    (path := tmp_path / "model.vicino").write_text("older")
    x = torch.randn(2, 8, 6, 6)
    layers = unit(), Net(lambda _, x: x.cumsum(1)), nn.LocalResponseNorm(2)
    with pytest.raises(ValueError, match=r"(?s)cumsum in 1 \(\S+\.py:\d+\).*avg_pool3d in 2 "):
        vicino.export(trained(nn.Sequential(*layers)), path, x)
    with pytest.raises(ValueError, match=r"changes 1\.\w+ as it runs.*model\.eval\(\)"):
        vicino.export(unit(), path, x)
    with pytest.raises(TypeError, match="input is of type object"):
        vicino.export(unit(), path, object())
    with pytest.raises(ValueError, match="arch is 'orin'"):
        vicino.export(unit(), path, x, archs=["orin"])
    assert [(one.name, one.read_text()) for one in tmp_path.iterdir()] == [
        ("model.vicino", "older")
    ]


WITHOUT_A_COMPILER = """
import sys, numpy as np, vicino
on_cpu, on_gpu = (vicino.load(FILE, device) for device in ("cpu", "cuda"))
for rows in (100, 100, 0, 1, 7, 130, 5000, 100_000):
    points = np.random.default_rng(rows).random((rows, 4), np.float32) * np.float32([8, 8, 2, 1])
    np.testing.assert_allclose(on_gpu(points)["sparse"][0], on_cpu(points)["sparse"][0], atol=1e-4)
print("right")
"""


@pytest.mark.gpu
def test_a_file_from_a_machine_without_a_gpu_needs_no_compiler(file, tmp_path, run_python):
    path, arch = str(tmp_path / "model.vicino"), f"sm_{_core.gpus()[0].arch}"
    script = Path(__file__).with_name("exported.py")
    without_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, script, path, arch], env=without_gpu, check=True)
    # A file holds machine code, which only its own generation runs.
    alone = {"VICINO_NVRTC": "none", "VICINO_CACHE_DIR": str(tmp_path), "VICINO_ARCH": ""}
    assert run_python(f"FILE = {path!r}" + WITHOUT_A_COMPILER, **alone) == "right"
    refused = f"""
import vicino
try:
    vicino.load({str(file)!r}, "cuda")
except RuntimeError as error:
    print(error)"""
    assert f'Export it again with archs=["{arch}"]' in run_python(refused, **alone)
