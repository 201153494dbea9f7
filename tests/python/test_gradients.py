"""Gradients of the point operators."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import vicino

REDUCTIONS = pytest.mark.parametrize("reduce", ["max", "min", "sum", "mean"])
BATCHES = {
    "full": {},
    "padded": {"point_lengths": [9, 2], "query_lengths": [3, 5]},
    "packed": {"point_offsets": [0, 17, 17, 24], "query_offsets": [0, 4, 6, 10]},
}


@pytest.fixture(params=list(BATCHES))
def batch(request):
    return BATCHES[request.param]


@pytest.fixture
def tensors(batch, device):
    generator = torch.Generator().manual_seed(0)
    made = [
        torch.rand(shape, generator=generator, dtype=torch.float64).to(device)
        for shape in [(2, 12, 3), (2, 5, 3), (2, 12, 3)]
    ]
    return [(t.flatten(0, 1) if "point_offsets" in batch else t).requires_grad_() for t in made]


def check(function, *inputs, checker=gradcheck):
    return checker(function, inputs, nondet_tol=1e-12)


def indexed(points, batch):
    own = {name: table for name, table in batch.items() if name.startswith("point")}
    return vicino.PointIndex(points, 0.6, **own), {name: batch[name] for name in batch.keys() - own}


@REDUCTIONS
@pytest.mark.parametrize("cap", [None, 2])
def test_ball_pool(tensors, batch, reduce, cap):
    points, queries, features = tensors
    for source, tables in [(points, batch), indexed(points, batch)]:
        options = {"reduce": reduce, "max_neighbors": cap, **tables}
        assert check(
            lambda f, s=source, o=options: vicino.ball_pool(s, queries, f, 0.6, **o), features
        )


def test_group(tensors, batch):
    points, queries, features = tensors
    indices, _ = vicino.ball_query(points, queries, 0.6, 4, **batch)
    for checker in (gradcheck, gradgradcheck):
        assert check(lambda f: vicino.group(f, indices, **batch), features, checker=checker)


def test_knn(tensors, batch):
    def squares(points, queries, tables=batch):
        return vicino.knn(points, queries, 4, **tables)[1].clamp(max=10)

    assert check(squares, *tensors[:2])
    assert check(squares, *tensors[:2], checker=gradgradcheck)
    index, tables = indexed(tensors[0], batch)
    assert check(lambda queries: squares(index, queries, tables), tensors[1])


def test_interpolate(tensors, batch):
    points, queries, features = tensors
    assert check(lambda *inputs: vicino.interpolate(*inputs, **batch), *tensors)
    assert check(
        lambda f: vicino.interpolate(points.detach(), queries.detach(), f, **batch), features
    )
    index, tables = indexed(points, batch)
    assert check(lambda *inputs: vicino.interpolate(index, *inputs, **tables), queries, features)
    with torch.no_grad():
        expected = vicino.interpolate(*tensors, **batch)
    torch.testing.assert_close(vicino.interpolate(*tensors, **batch), expected)


def test_invalid_and_coinciding_points_leave_gradients_finite(device):
    points = torch.tensor([[0, 0, 0], [1, 0, 0], [torch.nan, 0, 0]], device=device).requires_grad_()
    features = torch.tensor([[1.0], [2.0], [3.0]], device=device, requires_grad=True)
    vicino.interpolate(points, points, features).sum().backward()
    torch.testing.assert_close(features.grad.cpu(), torch.tensor([[1.0], [1.0], [0.0]]))
    assert points.grad.isfinite().all()


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_a_tie_goes_to_the_lowest_index_and_an_empty_ball_to_nobody(device, reduce):
    points = torch.tensor([[9.0, 0, 0], [0.2, 0, 0], [0.1, 0, 0], [0, 0, 0]], device=device)
    queries = torch.tensor([[0.0, 0, 0], [5, 0, 0]], device=device)
    features = torch.zeros(4, 1, device=device, requires_grad=True)
    values, counts = vicino.ball_pool(
        points, queries, features, 1, reduce=reduce, return_counts=True
    )
    values.sum().backward()
    assert not counts.requires_grad
    assert features.grad.flatten().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_gradients_are_summed_in_float32(device, dtype):
    points = torch.zeros(4096, 3, device=device)
    features = torch.ones(1, 2, dtype=dtype, device=device, requires_grad=True)
    for out in (
        vicino.ball_pool(points[:1], points, features, 1),
        vicino.ball_pool(points[:1], points, features, 1, reduce="mean"),
        vicino.group(features, points[:, 0].int()),
        vicino.interpolate(points[:1], points, features),
    ):
        (gradient,) = torch.autograd.grad(out, features, torch.ones_like(out))
        assert gradient.dtype == dtype
        assert gradient.tolist() == [[4096, 4096]]


def test_what_a_gradient_does_not_need_may_be_overwritten(device):
    points = torch.rand(20, 3, device=device)
    leaf = torch.rand(20, 2, device=device, requires_grad=True)
    features = leaf.clone()
    sums = vicino.ball_pool(points, points, features, 2, reduce="sum").relu_()
    rows = vicino.group(features, torch.arange(20, device=device)).relu_()
    features.zero_()
    (sums + rows).sum().backward()
    assert (leaf.grad == 21).all()


def test_a_second_gradient_of_pooling_is_refused(device):
    points = torch.rand(20, 3, device=device)
    features = torch.rand(20, 2, device=device, requires_grad=True)
    loss = vicino.ball_pool(points, points, features, 1).square().sum()
    (gradient,) = torch.autograd.grad(loss, features, create_graph=True)
    with pytest.raises(NotImplementedError, match="no gradient of its own"):
        gradient.sum().backward()


DIGEST = """
import hashlib, torch, vicino
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
shapes = (2, 9000, 3), (2, 4000, 3), (2, 9000, 40)
points, queries, features = (torch.rand(shape).to("{device}") for shape in shapes)
features.requires_grad_()
points.requires_grad_()
outputs = [vicino.ball_pool(points, queries, features, 0.1, reduce=r) for r in ("max", "mean")]
indices, squares = vicino.knn(points, queries, 8)
outputs += [vicino.group(features, indices), vicino.interpolate(points, queries, features), squares]
torch.autograd.backward(outputs, [torch.rand(out.shape).to(out.device) for out in outputs])
tensors = [*outputs, features.grad, points.grad]
print(hashlib.sha256(b"".join(t.detach().cpu().numpy().tobytes() for t in tensors)).hexdigest())
"""


def test_deterministic_mode_gives_the_same_bits_on_any_threads(run_python, device):
    digests = {run_python(DIGEST.format(device=device), OMP_NUM_THREADS=n) for n in "125"}
    assert len(digests) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("reduce", ["max", "mean"])
@pytest.mark.parametrize("radius", [0.03, 0.07])
def test_large_self_pooling_has_the_cpus_gradient(reduce, radius):
    # Balls of about 5 and 50 points, so that the GPU fetches one maximum and sends the other.
    generator = torch.Generator().manual_seed(0)
    points = torch.rand(40_000, 3, generator=generator)
    features, gradient = torch.randn(2, 40_000, 128, generator=generator)

    def on(device):
        leaf, xyz = features.to(device).relu().requires_grad_(), points.to(device)
        pooled = vicino.ball_pool(xyz, xyz, leaf, radius, reduce=reduce)
        return torch.autograd.grad(pooled, leaf, gradient.to(device))[0].cpu()

    torch.testing.assert_close(on("cuda"), on("cpu"), atol=1e-4, rtol=1e-4)
