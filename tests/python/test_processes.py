"""What happens at import, at a fork and at a process's first call."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from vicino import _core

POOL = """
import os, sys
import numpy as np
def pool():
    import vicino
    points = np.random.default_rng(0).random((50_000, 3))
    return vicino.ball_pool(points, points, points, 0.02).sum()
"""

# Without torch: one call by grid on the GPU, compared with the CPU's.
ON_GPU = """
import numpy as np, vicino
from vicino import _core
points = np.random.default_rng(0).random((9000, 3), np.float32)
on_gpu = _core.upload(points, 0)
result = vicino.ball_pool(on_gpu, on_gpu, on_gpu, 0.1).numpy()
print((result == vicino.ball_pool(points, points, points, 0.1)).all())
"""


def test_cpu_calls_load_neither_torch_nor_cuda(run_python):
    code = """
pool()
maps = open("/proc/self/maps").read()
print("torch" in sys.modules, "libcuda" in maps, "libnvrtc" in maps)
"""
    assert run_python(POOL + code) == "False False False"


def test_a_forked_child_does_not_hang(run_python):
    code = """
expected = pool()
if os.fork() == 0:
    __import__("signal").alarm(30)
    os._exit(int(pool() != expected))
print(os.wait()[1])
"""
    assert run_python(POOL + code, OMP_NUM_THREADS="4") == "0"


def test_nor_does_a_child_that_imports_after_the_fork(run_python):
    code = """
import torch
torch.rand(4_000_000).sin().sum()
if os.fork() == 0:
    __import__("signal").alarm(30)
    os._exit(int(pool() <= 0))
print(os.wait()[1])
"""
    assert run_python(POOL + code, OMP_NUM_THREADS="4") == "0"


@pytest.mark.parametrize("first", ["pool()", "import vicino, torch", "import torch"])
def test_one_openmp_runtime_is_loaded_beside_torch(run_python, first):
    code = f"""
{first}
import torch
torch.rand(4_000_000).sin().sum(), pool()
files = {{line.split()[-1] for line in open("/proc/self/maps")}}
print(sum(os.path.basename(file).startswith(("libgomp", "libomp", "libiomp")) for file in files))
"""
    assert run_python(POOL + code) == "1"


def test_a_missing_openmp_says_what_to_install(run_python, tmp_path):
    (tmp_path / "libgomp.so.1").touch()
    code = """
__import__("vicino")._core.set_package_folders([])
try:
    pool()
except RuntimeError as error:
    print(error)
"""
    assert "Install libgomp1" in run_python(POOL + code, LD_LIBRARY_PATH=str(tmp_path))


# Each takes many seconds. In the batch, the long cloud is likely to fall to another thread.
LONG_CALLS = [
    "vicino.ball_pool(x, x, x, 9, max_neighbors=900_000)",
    "vicino.ball_pool(x, x, x, 0.5, reduce='sum')",
    "vicino.ball_query(x.reshape(-1, 20), x.reshape(-1, 20), 0.5, 2)",  # a product rules out most
    "vicino.ball_query(x.reshape(-1, 20), x.reshape(-1, 20), 1.5, 2)",  # every pair is measured
    "vicino.knn(x.reshape(-1, 10), x.reshape(-1, 10), 4)",
    "vicino.knn(x.reshape(-1, 20), x.reshape(-1, 20), 4)",
    "vicino.normals(x, x, k=5000)",
    "vicino.normals(x, x, radius=9)",
    "vicino.farthest_points(np.tile(x, (4, 1)) + rng.random((4_000_000, 3)), 4_000_000)",
    "vicino.farthest_points(rng.random((2**22, 3)), 2**22, point_offsets=[0, 20_000, 2**22])",
    "vicino.conv2d(np.ones((8, 64, 300, 300), 'f'), np.ones((64, 64, 15, 15), 'f'))",
]


@pytest.mark.timed
@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_ends_a_long_call_and_the_next_one_works(run_python, threads):
    code = f"""
import signal, time, vicino
rng = np.random.default_rng(0)
x, expected = rng.random((10**6, 3), np.float32), pool()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for call in {LONG_CALLS}:
    start = time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        eval(compile(call, "call", "eval"))
    except KeyboardInterrupt:
        if time.monotonic() - start - 0.5 < 0.5 and pool() == expected:
            print(call)
"""
    assert run_python(POOL + code, OMP_NUM_THREADS=threads).splitlines() == LONG_CALLS


def test_a_handler_that_raises_nothing_lets_the_call_finish(run_python):
    code = """
import signal, vicino
x, seen = np.random.default_rng(0).random((20_000, 3), np.float32), []
signal.signal(signal.SIGALRM, lambda *_: seen.append(pool()))
signal.setitimer(signal.ITIMER_REAL, 0.1)
print((vicino.ball_pool(x, x, x, 9, max_neighbors=19_999) == x[:-1].max(0)).all(), seen == [pool()])
"""
    assert run_python(POOL + code) == "True True"


def test_the_cache_follows_the_environment(monkeypatch):
    for name, value, folder in [
        ("HOME", "/a", "/a/.cache/vicino"),
        ("XDG_CACHE_HOME", "/b", "/b/vicino"),
        ("VICINO_CACHE_DIR", "/c", "/c"),
    ]:
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        monkeypatch.delenv("VICINO_CACHE_DIR", raising=False)
        monkeypatch.setenv(name, value)
        assert _core.cache_folder() == folder


@pytest.mark.gpu
def test_eight_processes_on_a_cold_cache_then_a_damaged_one(run_python, tmp_path):
    def run(_=None):
        return run_python(ON_GPU, VICINO_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(run, range(8))) == ["True"] * 8
    entries = {path: path.stat().st_size for path in tmp_path.glob("kernels/*")}
    assert len(entries) == 2
    for path in entries:
        path.write_bytes(path.read_bytes()[:-100])
    assert run() == "True"
    assert all(path.stat().st_size == size for path, size in entries.items())


@pytest.mark.gpu
def test_a_cache_that_cannot_be_written(run_python, tmp_path):
    (tmp_path / "file").touch()
    assert run_python(ON_GPU, VICINO_CACHE_DIR=str(tmp_path / "file")) == "True"


@pytest.mark.gpu
def test_the_first_call_may_be_inside_a_capture(run_python, tmp_path):
    code = """
import torch, vicino
points = torch.rand(9000, 3, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = vicino.ball_pool(points, points, points, 0.1)
graph.replay()
print(torch.equal(result.cpu(), vicino.ball_pool(*[points.cpu()] * 3, 0.1)))
"""
    assert run_python(code, VICINO_CACHE_DIR=str(tmp_path)) == "True"


def test_a_torch_without_dlpacks_c_interface(run_python):
    code = """
import torch, vicino
torch.Tensor.__dlpack_c_exchange_api__ = None
table = torch.tensor([[9, 0.0, 0, 0, 5], [9, 1, 0, 0, 7]])
print(vicino.ball_pool(table[:, 1:4], table[:1, 1:4], table[:, 4:].half(), 2, reduce="sum"))
"""
    assert run_python(code) == "tensor([[12.]], dtype=torch.float16)"
