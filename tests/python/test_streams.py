"""Bad values in CUDA graphs and layers, and streams that own only a part of a GPU."""

import pytest
import torch

import vicino
from vicino.compat.spconv import pytorch as spconv


@pytest.mark.gpu
def test_a_cuda_graph_reports_in_each_bad_replay():
    features, indices = torch.rand(9, 4, device="cuda"), torch.zeros(5, device="cuda").long()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows = vicino.group(features, indices)
    for index in (3, 9, 4, -2):
        indices.fill_(index)
        graph.replay()
        if index in (9, -2):
            with pytest.raises(ValueError, match=f"group on cuda:0, indices holds {index};"):
                vicino.synchronize(features.device)
        else:
            vicino.synchronize(0)
            assert torch.equal(rows[0], features[index])


@pytest.mark.gpu
def test_right_calls_add_no_launch_and_no_wait():
    points, lengths = torch.rand(2, 100, 3, device="cuda"), torch.tensor([100, 7], device="cuda")
    vicino.knn(points, points, 2, point_lengths=lengths)
    torch.cuda.synchronize()
    with torch.profiler.profile() as profile:
        vicino.knn(points, points, 2, point_lengths=lengths)
    names = [event.name for event in profile.events()]
    assert [name for name in names if name.startswith("vicino_")] == ["vicino_find_nearest"]
    assert not any("StreamSynchronize" in name or "Memcpy" in name for name in names)


def raises_by_the_next_wait(message, call, *arguments, **options):
    def call_and_wait():
        call(*arguments, **options)
        vicino.synchronize()

    with pytest.raises(ValueError, match=message):
        call_and_wait()
    vicino.synchronize()


def test_layers_refuse_bad_lengths(device):
    points, lengths = torch.rand(2, 30, 3, device=device), torch.tensor([30, 31], device=device)
    down = vicino.nn.SetAbstraction(4, 0.5, 8, 0, [4]).to(device)
    raises_by_the_next_wait(r"point_lengths\[1\]", down, points, point_lengths=lengths)
    up = vicino.nn.FeaturePropagation(3, [4]).to(device)
    raises_by_the_next_wait(
        r"query_lengths\[1\]", up, points, points, points, query_lengths=lengths
    )


def test_an_optimized_model_reports_a_site_outside_its_grid(device):
    model = spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3), spconv.ToDense()).to(device).eval()
    sites = torch.tensor([[0, 0, 0, 0], [0, 1, 1, 1], [0, 2, 2, 2]], device=device).int()

    def frame(shift):
        moved = sites + torch.tensor([0, shift, 0, 0], device=device).int()
        return spconv.SparseConvTensor(torch.ones(3, 4, device=device), moved, [4] * 3, 1)

    with torch.no_grad():
        fast = vicino.optimize(model, frame(0))
        torch.testing.assert_close(fast(frame(1)), model(frame(1)))
        raises_by_the_next_wait(r"sites\[2\].* outside the shape", fast, frame(2))


@pytest.fixture
def green():
    module = pytest.importorskip("torch.cuda.green_contexts")
    if not module.SUPPORTED:
        pytest.skip("this torch has no green contexts")
    torch.zeros(1, device="cuda")
    return module.GreenContext.create(num_sms=16, device_id=0)


@pytest.mark.gpu
def test_a_green_contexts_default_stream_orders_our_work_after_torchs(green):
    points = torch.rand(1000, 3, device="cuda")
    expected, later = vicino.knn(points, points, 2), torch.zeros_like(points)
    torch.cuda.synchronize()
    green.set_context()
    try:
        torch.cuda._sleep(100_000_000)
        later.copy_(points)
        found = [result.cpu() for result in vicino.knn(later, later, 2)]
    finally:
        green.pop_context()
    torch.testing.assert_close(found, list(expected), check_device=False, rtol=0, atol=0)


@pytest.mark.gpu
def test_sampling_works_on_a_stream_with_16_multiprocessors(green):
    if not hasattr(green, "Stream"):
        pytest.skip("this torch's green contexts have no streams")
    points = torch.rand(100_000, 3, device="cuda")
    expected = vicino.farthest_points(points, 500)
    torch.cuda.synchronize()
    with torch.cuda.stream(green.Stream()):
        found = vicino.farthest_points(points, 500).cpu()
    assert torch.equal(found, expected.cpu())
