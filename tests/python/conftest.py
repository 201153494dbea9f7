import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import vicino
import vicino.nn


def pytest_runtest_setup(item):

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")


class Backend:
    """Runs an operator on NumPy inputs, as one kind of array and by one method."""

    def __init__(self, kind, method):
        self.kind, self.method = kind, method

    def put(self, array):
        if self.kind == "numpy" or not isinstance(array, np.ndarray):
            return array
        return torch.from_numpy(array).to(self.kind)

    def call(self, operator, *arguments, index_radius=1.0, **options):
        arguments = list(map(self.put, arguments))
        kind = type(arguments[0])
        options = {name: self.put(value) for name, value in options.items()}
        if self.method != "direct" and operator is not vicino.group:
            batch = {name: options.pop(name, None) for name in ("point_lengths", "point_offsets")}
            radius = index_radius if self.method == "grid" else None
            arguments[0] = vicino.PointIndex(arguments[0], radius, **batch)
        if self.kind == "cuda":
            # torch hands out freed blocks again, so this poisons the outputs and the workspace.
            for size in (2**18, 2**24):
                torch.full((size,), 123.0, device="cuda")
        results = operator(*arguments, **options)

        def get(result):
            assert type(result) is kind
            return result if self.kind == "numpy" else result.cpu().numpy()

        return list(map(get, results)) if isinstance(results, tuple) else get(results)

    def pool(self, points, queries, features, radius, **options):
        arguments = points, queries, features, radius
        return self.call(
            vicino.ball_pool, *arguments, index_radius=radius, return_counts=True, **options
        )


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def kind(request):
    return request.param


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        *["numpy direct", "numpy tree", "cpu direct", "cpu grid"],
        *(pytest.param(f"cuda {way}", marks=pytest.mark.gpu) for way in ("direct", "grid", "tree")),
    ]
)
def backend(request):
    """Small clouds are scanned when passed directly; an index has a grid or a tree."""
    return Backend(*request.param.split())


@pytest.fixture
def run_python():
    def run(code, **environment):
        result = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run


@pytest.fixture
def data_dependent_sizes():
    """Later versions of torch allow them in a whole graph by default."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.5"):
        yield


@pytest.fixture
def fused_calls(monkeypatch):
    """Has an entry for each forward call of the fused MLP."""
    calls, run = [], vicino._mlp.fused

    def counted(*arguments, **options):
        if (values := run(*arguments, **options)) is not None:
            calls.append(1)
        return values

    for module in (vicino._mlp, vicino._pointnet):
        monkeypatch.setattr(module, "fused", counted)
    return calls
