"""An optimized model beside other threads, streams, CUDA graphs and allocators."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import vicino
from optimized import assert_same, needs_dynamo, trained, unit, where  # noqa: F401

pytestmark = needs_dynamo


def image_network(device):
    layers = unit(), unit(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 8)
    return trained(nn.Sequential(*layers), device)


@pytest.fixture
def x():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.randn(2, 8, 64, 64, device="cuda")


def test_threads_and_streams(where):  # noqa: F811
    model, x = image_network(where), torch.randn(2, 8, 6, 10, device=where)
    fast = vicino.optimize(model, x)
    inputs = [torch.randn_like(x)[: 1 + number % 2] for number in range(6)]
    expected = [model(one).detach() for one in inputs]
    # Three threads share the default stream.
    streams = [torch.cuda.Stream() if x.is_cuda and number > 2 else None for number in range(6)]
    if x.is_cuda:
        torch.cuda.synchronize()

    def work(number):
        with torch.cuda.stream(streams[number]) if x.is_cuda else nullcontext():
            return [result.cpu() for result in [fast(inputs[number]) for _ in range(40)]]

    with ThreadPoolExecutor(6) as pool:
        for results, wanted in zip(pool.map(work, range(6)), expected, strict=True):
            assert_close(results, [wanted.cpu()] * 40, rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
def test_a_busy_thread_is_not_disturbed_by_new_sizes(x):
    model, stop = image_network("cuda"), threading.Event()
    fast = vicino.optimize(model, x)
    fast(x[:1, :, :9, :7].contiguous())  # the last that Dynamo traces, which resets the seed

    def busy():
        counter, draws = torch.zeros(1, device="cuda"), []
        while not stop.is_set():
            counter += 1
            draws.append(tuple(torch.rand(4, device="cuda").tolist()))
            torch.cuda.synchronize()
        return counter, draws

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(busy)
        try:
            for side in [*range(10, 22)] * 2:
                for _ in range(3):
                    assert_same(fast, model, x[:, :, :side, :side].contiguous())
        finally:
            stop.set()
    counter, draws = other.result()
    fast(x)
    assert counter.item() == len(draws) == len(set(draws))


@pytest.mark.gpu
@torch.no_grad()
def test_a_callers_graph_outlives_it_and_follows_a_captured_step(x):
    model = image_network("cuda")
    fast, graph = vicino.optimize(model, x), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model[0][0].weight.mul_(0.9)
        out = fast(x)
    graph.replay()
    assert_same(fast, model, x)
    del fast
    gc.collect()
    torch.cuda.empty_cache()
    canaries = [torch.full((2**18,), 7.0, device="cuda") for _ in range(16)]
    x.neg_()
    graph.replay()
    assert_close(out, model(x), rtol=1e-3, atol=1e-4)
    assert all((canary == 7).all() for canary in canaries)


@pytest.mark.gpu
@torch.no_grad()
def test_it_is_deleted_while_a_side_stream_runs_it(x):
    model, side = image_network("cuda"), torch.cuda.Stream()
    fast, expected = vicino.optimize(model, x), model(x)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        fast(x), fast(x)
        torch.cuda._sleep(10**9)
        out = fast(x)
    del fast
    gc.collect()
    canaries = [torch.full((2**18,), 7.0, device="cuda") for _ in range(16)]
    torch.cuda.synchronize()
    assert_close(out, expected, rtol=1e-3, atol=1e-4)
    assert all((canary == 7).all() for canary in canaries)


@pytest.mark.gpu
@torch.no_grad()
def test_it_touches_no_memory_that_torch_has_freed(x):
    model = image_network("cuda")
    fast = vicino.optimize(model, x)
    fast(x), fast(x)
    torch._C._cuda_clearCublasWorkspaces()  # as torch.compile's "reduce-overhead" does
    canaries = [torch.full((2**20,), 7.0, device="cuda") for _ in range(32)]
    assert_same(fast, model, x)
    assert all((canary == 7).all() for canary in canaries)


@pytest.mark.gpu
def test_memory_returns(x):
    def allocated_after(count):
        for _ in range(count):
            vicino.optimize(image_network("cuda"), x)(x)
        gc.collect()
        return torch.cuda.memory_allocated()

    assert allocated_after(1) >= allocated_after(4)


WITH_ANOTHER_ALLOCATOR = """
import torch, vicino
from vicino.compat.spconv import pytorch as sp

model = sp.SparseSequential(sp.SparseConv3d(4, 8, 3, 2), sp.SubMConv3d(8, 8, 3), sp.ToDense())
cells = torch.randperm(4096, device="cuda")[:300]
sites = torch.stack(torch.unravel_index(cells, (1, 16, 16, 16)), 1).int()
x = sp.SparseConvTensor(torch.randn(300, 4, device="cuda"), sites, [16] * 3, 1)
fast = vicino.optimize(model.cuda().eval(), x)
for _ in range(3):
    torch.testing.assert_close(fast(x), model(x))
print("(100%)" in str(fast))
"""


@pytest.mark.gpu
def test_with_the_drivers_own_allocator(run_python):
    allocator = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    assert run_python(WITH_ANOTHER_ALLOCATOR, **allocator) == "True"
