"""Modules, strides, autograd, streams and graphs."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import vicino

BY_METHOD = pytest.mark.parametrize("size", [500, 20_000], ids=["scan", "grid"])


def scene(size, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = (2, size, 3), (2, 200, 3), (2, size, 32)
    return [torch.rand(shape, generator=generator).to(device) for shape in shapes]


def on_cpu(tensors, radius=0.2):
    return vicino.ball_pool(*(tensor.cpu() for tensor in tensors), radius)


def test_the_module(device):
    tensors = scene(500, device)
    layer = vicino.nn.BallPool(32, 0.2)
    assert torch.equal(layer(*tensors).cpu(), on_cpu(tensors))
    assert not layer(*tensors, point_lengths=[0, 0]).any()
    assert not layer.state_dict()
    with pytest.raises(ValueError, match="in_channels, 32"):
        layer(tensors[0], tensors[1], tensors[0])
    with pytest.raises(ValueError, match="radius is -1"):
        vicino.nn.BallPool(32, -1)


@BY_METHOD
def test_strided_tensors(device, size):
    points, queries, features = tensors = scene(size, device)
    xyzi = torch.cat([points, points[..., :1]], -1)
    result = vicino.ball_pool(
        xyzi[..., :3], queries.mT.contiguous().mT, features.mT.contiguous().mT, 0.2
    )
    assert torch.equal(result.cpu(), on_cpu(tensors))


def test_bfloat16_is_widened_and_autocast_narrows_nothing(device):
    tensors = scene(500, device)
    narrow = [tensor.bfloat16() for tensor in tensors]
    expected = on_cpu(tensor.float() for tensor in narrow).bfloat16()
    assert torch.equal(vicino.ball_pool(*narrow, 0.2).cpu(), expected)
    with torch.autocast(device):
        assert torch.equal(vicino.ball_pool(*tensors, 0.2).cpu(), on_cpu(tensors))


def test_outputs_past_two_billion_elements(device):
    queries = torch.zeros(2**21 + 1, 3, device=device)
    queries[-1] = 1
    points = torch.tensor([[0.0, 0, 0], [1, 1, 1]], device=device)
    features = torch.arange(2048, device=device).half().view(2, 1024)
    for source in (points, vicino.PointIndex(points, 0.1)):
        assert torch.equal(vicino.ball_pool(source, queries, features, 0.1)[-2:], features)


@BY_METHOD
def test_threads_share_nothing(device, size):
    scenes = [scene(size, device, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda tensors: vicino.ball_pool(*tensors, 0.2), scenes))
    assert all(torch.equal(r.cpu(), on_cpu(s)) for r, s in zip(results, scenes, strict=True))


@pytest.mark.gpu
@BY_METHOD
def test_two_streams_each_see_their_latest_points(size):
    scenes = [scene(size, "cuda", seed) for seed in range(2)]
    vicino.ball_pool(*scenes[0], 0.2)
    torch.cuda.synchronize()
    results = []
    for points, queries, features in scenes:
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(points)
            torch.cuda._sleep(20_000_000)
            torch.add(points, 0, out=late)
            results.append([vicino.ball_pool(late, queries, features, 0.2) for _ in range(20)])
    torch.cuda.synchronize()
    for repeats, tensors in zip(results, scenes, strict=True):
        assert (torch.stack(repeats).cpu() == on_cpu(tensors)).all()


@pytest.mark.gpu
@BY_METHOD
def test_a_call_sees_the_previous_calls_output(size):
    points, _, features = scene(size, "cuda")
    expected = features.cpu()
    for _ in range(6):
        features = vicino.ball_pool(points, points, features, 0.05)
    for _ in range(6):
        expected = on_cpu([points, points, expected], 0.05)
    assert torch.equal(features.cpu(), expected)


@pytest.mark.gpu
@BY_METHOD
def test_a_graph_replays_on_new_data(size):
    tensors = scene(size, "cuda")
    lengths = torch.tensor([size, size], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = vicino.ball_pool(*tensors, 0.2, point_lengths=lengths)
    for tensor, new in zip(tensors, scene(size, "cuda", 1), strict=True):
        tensor.copy_(new)
    lengths.fill_(300)
    graph.replay()
    points, queries, features = tensors
    assert torch.equal(result.cpu(), on_cpu([points[:, :300], queries, features[:, :300]]))
