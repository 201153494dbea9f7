"""The operators under torch's compilers, autocast, loaders and distributed training."""

import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.testing._internal.optests import aot_autograd_check

import vicino
from vicino._torch.operator import OPERATORS, TABLES


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def scene(device, batch=2, size=60, asked=9):
    shapes = (batch, size, 3), (batch, asked, 3), (batch, size, 4)
    return [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]


def everything(xyz, queries, features, lengths):
    batch = {"point_lengths": lengths}
    centres = vicino.group(xyz, vicino.farthest_points(xyz, xyz.shape[1] // 4, **batch))
    indices, _ = vicino.ball_query(xyz, centres, 0.4, 5, **batch)
    return (
        vicino.ball_pool(xyz, queries, features, 0.4, **batch),
        vicino.ball_pool(xyz, queries, features, 0.4, reduce="mean", max_neighbors=3, **batch),
        vicino.group(features, indices) * 2,
        vicino.knn(xyz, queries, 3, **batch)[1],
        vicino.interpolate(xyz, queries, features, **batch),
    )


def with_gradients(outputs, inputs):
    return outputs, torch.autograd.grad(sum(out.square().sum() for out in outputs), inputs)


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_one_graph_serves_every_size(device, compiler):
    compiled = torch.compile(everything, fullgraph=True, dynamic=True, backend=compiler)
    for number, sizes in enumerate([(2, 60, 9), (5, 200, 31)]):
        tensors = scene(device, *sizes)
        lengths = torch.randint(20, sizes[1], sizes[:1], device=device)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            result = with_gradients(compiled(*tensors, lengths), tensors)
        assert_close(
            result, with_gradients(everything(*tensors, lengths), tensors), rtol=1e-4, atol=1e-4
        )


def test_the_first_call_may_be_compiled(run_python):
    code = """
import torch, vicino
@torch.compile(fullgraph=True, backend="eager")
def pool(x):
    return vicino.ball_pool(x, x, x, 2, point_lengths=[2])
print(pool(torch.eye(3)[None])[0, 0].tolist())
"""
    assert run_python(code) == "[1.0, 1.0, 0.0]"


@pytest.mark.usefixtures("data_dependent_sizes")
def test_radius_search_compiles(device):
    xyz, queries, _ = scene(device)
    compiled = torch.compile(vicino.radius_search, fullgraph=True, backend="aot_eager")
    assert_close(compiled(xyz, queries, 0.3), vicino.radius_search(xyz, queries, 0.3))


@pytest.mark.parametrize("inside", [False, True])
def test_an_index_breaks_no_graph(device, inside):
    xyz, queries, features = scene(device)
    xyz = xyz.detach()

    def searches(source, **batch):
        source = vicino.PointIndex(source, **batch) if batch else source
        return [
            vicino.ball_pool(source, queries, features, 0.3) + 1,
            vicino.interpolate(source, queries, features),
            vicino.farthest_points(source, 5).float(),
            vicino.normals(source, queries.detach(), k=4)[0],
        ]

    compiled = torch.compile(searches, fullgraph=True, backend="aot_eager")
    index = vicino.PointIndex(xyz, point_lengths=[60, 7])
    result = compiled(xyz, point_lengths=[60, 7]) if inside else compiled(index)
    expected = searches(index)
    assert_close(result, expected)
    assert_close(with_gradients(result[:2], features), with_gradients(expected[:2], features))


def test_a_graph_uses_the_sorted_index(device):
    """Only the sorted form knows its radius."""
    xyz, queries, _ = scene(device)
    compiled = torch.compile(vicino.ball_query, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="built for at most"):
        compiled(vicino.PointIndex(xyz, 0.3), queries, 0.4, 5)


def opcheck(name, **arguments):
    operator = OPERATORS[name]
    arguments, checks = (*operator.arguments(arguments), vicino.__version__), {}
    if name == "knn":
        # opcheck's last part needs a float as the first result, so it gets them in reverse.
        checks["test_utils"] = "test_schema", "test_autograd_registration", "test_faketensor"
        aot_autograd_check(lambda *given: operator.op(*given)[::-1], arguments, {}, dynamic=True)
    verdicts = torch.library.opcheck(operator.op, arguments, **checks)
    assert set(verdicts.values()) == {"SUCCESS"}


@pytest.mark.parametrize("packed", [False, True])
def test_opcheck_of_the_point_operators(device, packed):
    xyz, queries, features = scene(device)
    tables = torch.tensor([60, 7], device=device), None, None, None
    if packed:
        xyz, queries, features = (t[0].detach().requires_grad_() for t in (xyz, queries, features))
        tables = None, None, *torch.tensor([[0, 20, 60], [0, 4, 9]], device=device)
    batch = dict(zip(TABLES, tables, strict=True))
    indices, squares = vicino.knn(xyz.detach(), queries.detach(), 3, **batch)
    weights = torch.rand_like(squares, requires_grad=True)
    rows = torch.rand(*indices.shape, 4, device=device, requires_grad=True)
    shared = batch | {"points": xyz, "queries": queries, "features": features, "radius": 0.4}
    shared |= {"indices": indices, "with_counts": True}
    for name, arguments in [
        ("ball_pool", {"with_winners": True}),
        ("ball_pool", {"reduce": "min"}),
        (
            "ball_pool",
            {"reduce": "mean", "max_neighbors": 3, "closed": False, "with_counts": False},
        ),
        ("ball_query", {"max_neighbors": 5}),
        ("radius_search", {}),
        ("knn", {"k": 3}),
        ("farthest_points", {"count": 5, "ceiling": 1e10}),
        ("group", {}),
        ("group", {"weights": squares, "by_distance": True}),
        ("group", {"weights": weights}),
        ("group_backward", {"gradient": rows, "shape": features.shape}),
    ]:
        opcheck(name, **shared | arguments)


@pytest.mark.parametrize(
    "shape", [(2, 4, 7, 6), (4, 7, 6), (2, 1, 7, 6), (2, 4, 7, 1), (2, 4, 1, 1)]
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck_of_conv2d(device, shape, channels_last):
    x = torch.rand(shape, device=device)
    if channels_last:
        x = x.movedim(-3, -1).clone(memory_format=torch.contiguous_format).movedim(-1, -3)
    weight, bias = torch.rand(5, shape[-3], 2, 3, device=device), torch.rand(5, device=device)
    x, weight, bias = (tensor.requires_grad_() for tensor in (x, weight, bias))
    window = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
    opcheck(
        "conv2d",
        x=x,
        weight=weight,
        bias=bias,
        **window if channels_last else {"same_padding": True},
    )


@pytest.mark.parametrize("config", [None, vicino.ConvConfig(64, 64, 16, 1, 256)])
def test_conv2d_compiles_with_dynamic_sizes(device, config):
    weight = torch.randn(8, 4, 3, 3, device=device, requires_grad=True)

    def layer(x):
        return [vicino.conv2d(x, weight, None, 2, 1, activation="relu", config=config) + 1]

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, shape in enumerate([(2, 4, 9, 11), (3, 4, 20, 15)]):
        x = torch.randn(shape, device=device, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=number > 0):
            result = with_gradients(compiled(x), [x, weight])
        assert_close(result, with_gradients(layer(x), [x, weight]))
    with torch.no_grad():
        assert_close(compiled(x), layer(x))


def test_autocast_lowers_conv2d_as_it_does_torchs(device):
    layer = vicino.nn.Conv2d(4, 8, 3, device=device)
    x = torch.randn(2, 4, 9, 9, device=device)
    with torch.autocast(device):
        result, expected = layer(x), torch.nn.functional.conv2d(x, layer.weight, layer.bias)
        with torch.no_grad():
            assert torch.equal(layer(x), result)
    assert_close(result, expected, atol=0.02, rtol=0.02)
    result.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_autocast_changes_no_point_operator(device):
    tensors = scene(device)
    with torch.autocast(device):
        result = everything(*tensors, None)
    assert_close(result, everything(*tensors, None), rtol=0, atol=0)


class Network(torch.nn.Module):
    def forward(self, *tensors):
        return everything(*tensors, None)


def test_export_and_tracing_record_the_operators(device):
    first, second = ([tensor.detach() for tensor in scene(device)] for _ in range(2))
    assert_close(torch.export.export(Network(), tuple(first)).module()(*second), Network()(*second))
    traced = make_fx(lambda *t: vicino.ball_pool(*t, 0.4))(*first)
    assert_close(traced(*second), vicino.ball_pool(*second, 0.4))
    # It was traced without gradients, so it kept no winners.
    features = second[2].requires_grad_()
    expected = with_gradients([vicino.ball_pool(*second, 0.4)], features)
    assert_close(with_gradients([traced(*second)], features), expected)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
def test_jit_tracing_records_the_operators():
    first, second = ([tensor.detach() for tensor in scene("cpu")] for _ in range(2))
    traced = torch.jit.trace(lambda *t: vicino.ball_pool(*t, 0.4), first)
    assert_close(traced(*second), vicino.ball_pool(*second, 0.4))


def test_forked_loader_workers(run_python):
    code = """
import torch, vicino
clouds = torch.rand(4, 30_000, 3)
def prepare(batch):
    centres = vicino.group(batch[0], vicino.farthest_points(batch[0], 500))
    return vicino.knn(batch[0], centres, 4)[0]
expected = [prepare([cloud]) for cloud in clouds]
loader = torch.utils.data.DataLoader(
    clouds, collate_fn=prepare, num_workers=2, multiprocessing_context="fork", timeout=60
)
print(list(map(torch.equal, loader, expected)))
"""
    assert run_python(code) == "[True, True, True, True]"


RANK = """
import copy, torch, vicino
import torch.distributed as dist

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = vicino.nn.Conv2d(3, 4, 3, padding=1, activation="relu")
        self.down = vicino.nn.SetAbstraction(8, 0.5, 4, 4, [6, 6])
        self.up = vicino.nn.FeaturePropagation(6, [2])

    def forward(self, image):
        points, features = (t.flatten(2).mT for t in (image, self.conv(image)))
        centres, features = self.down(points, vicino.ball_pool(points, points, features, 0.3))
        return self.up(centres, points, features).square().mean()

dist.init_process_group("gloo")
torch.manual_seed(0)
alone, images = Network(), torch.rand(2, 3, 3, 6, 6)
shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
for _ in range(2):
    shared(images[dist.get_rank()]).backward()
    ((alone(images[0]) + alone(images[1])) / 2).backward()
for mine, expected in zip(shared.parameters(), alone.parameters()):
    assert expected.grad.any()
    torch.testing.assert_close(mine.grad, expected.grad)
print("agreed")
dist.destroy_process_group()
"""


def test_two_ranks_under_torchrun(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launch, tmp_path / "rank.py"]
    assert subprocess.check_output(command, text=True, timeout=200).count("agreed") == 2


@pytest.mark.gpu
@pytest.mark.parametrize("size", [500, 20_000])
def test_a_graph_replays_forward_and_backward(size):
    lengths = torch.tensor([size, 300], device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    tensors = scene("cuda", 2, size, 50)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.graph(graph, stream=stream):
        result = with_gradients(everything(*tensors, lengths), tensors)
    for tensor in tensors:
        tensor.detach().uniform_()
    graph.replay()
    assert_close(
        result, with_gradients(everything(*tensors, lengths), tensors), rtol=1e-4, atol=1e-3
    )


@pytest.mark.skipif(torch.__version__ >= "2.7", reason="this torch takes whole models")
def test_whole_models_ask_for_a_newer_torch(tmp_path):
    model, x = torch.nn.ReLU(), torch.ones(1)
    for call in (vicino.optimize, lambda model, x: vicino.export(model, tmp_path / "file", x)):
        with pytest.raises(RuntimeError, match=r"whole models need 2\.7 or later"):
            call(model, x)
