"""Users' kernels, and through them each way in which the tile layer's parts combine."""

import itertools
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import vicino
from vicino import Kernel, TileConfig

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/tiles"
HEAD, *PARTS = Path(__file__).with_name("tiles.cu").read_text().split("// ----\n")
SMALL = TileConfig(64, 64, 32, 2, 128)
gpu = pytest.mark.gpu


def part(name, dtype=torch.float16):
    return Kernel(HEAD + next(p for p in PARTS if f"void {name}(" in p), name, dtype=dtype)


def convolution(taps=3, stride=1, padding=1, dtype=torch.float16):
    constants = {"taps": taps, "stride": stride, "padding": padding}
    return Kernel(EXAMPLES / "conv.cu", "conv", dtype=dtype, constants=constants)


def integers(*shape, dtype=torch.float16):
    """Their products' sums are exact in any order."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-1, 2, shape, generator=generator).to(dtype).cuda()


def product(a, b):
    return a.cpu().double() @ b.cpu().double().T


def blank(rows, columns, dtype=torch.float32):
    return torch.full((rows, columns), 77, dtype=dtype).cuda()


def assert_equal(result, expected):
    torch.testing.assert_close(result.cpu(), expected.to(result.dtype), rtol=0, atol=0)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_the_examples_compile_without_a_gpu(arch):
    assert len((EXAMPLES / "conv.cu").read_text().splitlines()) < 40
    assert len((EXAMPLES / "attention.cu").read_text().splitlines()) < 60
    convolution().compile(SMALL, arch)
    for name in "gemm", "softmax", "attention":
        Kernel(EXAMPLES / f"{name}.cu", name).compile(SMALL, arch)


def test_a_compile_error_shows_the_users_line(tmp_path):
    path = tmp_path / 'my "first".cu'
    path.write_bytes(b"\xef\xbb\xbf// caf\xe9\r\nvoid f(Tensor<float, 2> out) {\r\n  oops;\r\n}")
    with pytest.raises(RuntimeError, match=r'my _first_\.cu\(3\): error: identifier "oops"'):
        Kernel(path, "f").compile(SMALL, "sm_80")
    with pytest.raises(RuntimeError, match=r"the call of g\(1\).*\"g\""):
        Kernel("void f(int) {}", "g").compile(SMALL, "sm_80")
    with pytest.raises(RuntimeError, match="a kernel takes Tensor, Matrix"):
        Kernel("void f(float*) {}", "f").compile(SMALL, "sm_80")


def test_constants_are_constexpr():
    source = "static_assert(n == -3 && big == 1LL << 40 && x == 0.1F && on); void f(int) {}"
    constants = {"n": np.int16(-3), "big": 2**40, "x": 0.1, "on": True}
    kernel = pickle.loads(pickle.dumps(Kernel(source, "f", constants=constants)))
    kernel.compile(SMALL, "sm_80")
    with pytest.raises(RuntimeError, match="static assertion failed"):
        Kernel(source, "f", constants=constants | {"n": 3}).compile(SMALL, "sm_80")


@pytest.mark.parametrize(
    ("tile", "reason"),
    [
        ((256, 128, 64, 4, 256), "196608 bytes of shared memory; sm_75 allows 65536. Use 1 stage"),
        ((256, 256, 32, 1, 256), "256 registers"),
        ((40, 64, 32, 2, 128), "multiple of 16"),
        ((64, 64, 8, 2, 128), "block_k must be"),
        ((64, 64, 32, 0, 128), "stages from 1"),
        ((32, 32, 32, 2, 128), "evenly among its warps"),
    ],
)
def test_a_tile_is_refused_with_the_reason(tile, reason):
    with pytest.raises(ValueError, match=reason):
        convolution().compile(TileConfig(*tile), "sm_75")


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"function": "f(); int g"}, ValueError, "must be a name"),
        ({"constants": {"a = 1; int b": 2}}, ValueError, "must be a name"),
        ({"constants": {"a": "1; int b"}}, TypeError, "must be a number"),
        ({"constants": {"a": float("inf")}}, ValueError, "finite"),
        ({"constants": {"a": 2**70}}, ValueError, "64 bits"),
        ({"constants": {"tile": 1}}, ValueError, "which Vicino defines"),
        ({"dtype": torch.float64}, TypeError, "dtype is float64"),
        ({"dtype": "half"}, TypeError, "dtype is half"),
        ({"source": "v\0o\0i\0d\0"}, ValueError, "not UTF-16"),
        ({"source": " " * 2**21}, ValueError, "the limit is"),
    ],
)
def test_a_bad_definition_is_refused(options, error, text):
    with pytest.raises(error, match=text):
        Kernel(**{"source": "void f(int) {}", "function": "f"} | options)


def test_only_plain_tensors_on_a_gpu_are_taken():
    x = torch.ones(8, 8)
    for on_cpu in (x, x.numpy()):
        with pytest.raises(ValueError, match="argument 1 of plain is on cpu"):
            part("plain")(on_cpu, x, x)
    with pytest.raises(TypeError, match="argument 2 is of type str"):
        part("plain")(1, "x")
    with pytest.raises(NotImplementedError, match="cannot differentiate or trace"):
        part("plain")(x.requires_grad_(), x, x)


def convolution_case(taps=3, stride=1, padding=1, dtype=torch.float16, channels=128, filters=264):
    x = integers(3, 11, 13, channels, dtype=dtype)
    weight = integers(filters, taps, taps, channels, dtype=dtype)
    operands = (t.cpu().permute(0, 3, 1, 2).double() for t in (x, weight))
    expected = torch.conv2d(*operands, None, stride, padding).permute(0, 2, 3, 1).flatten(0, 2)
    return x, weight.flatten(1), expected


@gpu
@pytest.mark.parametrize("m", range(16, 257, 16))
def test_the_example_convolution_is_exact_for_every_tile_that_it_accepts(m):
    x, weight, expected = convolution_case()
    kernel, accepted = convolution(), 0
    depths = [(32, 3), (64, 2), (16, 5), (64, 4), (128, 1), (32, 1), (16, 2)]
    for n, threads in itertools.product([32, 64, 128, 256], range(32, 513, 32)):
        out = blank(*expected.shape, torch.float16)
        # Each shape of tile gets the next depth that the GPU holds.
        first = (m // 16 + accepted) % len(depths)
        for k, stages in depths[first:] + depths[:first]:
            try:
                kernel(x, weight, out, tile=TileConfig(m, n, k, stages, threads))
            except ValueError:
                continue
            assert_equal(out, expected)
            accepted += 1
            break
    assert accepted > 0


@gpu
@pytest.mark.parametrize(
    ("geometry", "dtype"),
    [((1, 1, 0), torch.bfloat16), ((2, 2, 0), torch.float32), ((5, 3, 4), torch.float16)],
)
def test_other_windows_and_types(geometry, dtype):
    x, weight, expected = convolution_case(*geometry, dtype, channels=32, filters=21)
    out = blank(*expected.shape, dtype)
    convolution(*geometry, dtype)(x, weight, out)
    assert_equal(out, expected)


TYPED_TILES = [
    (torch.float16, SMALL),
    (torch.float16, TileConfig(128, 128, 64, 1, 256)),
    (torch.float16, TileConfig(128, 64, 16, 4, 128)),
    (torch.bfloat16, TileConfig(128, 128, 32, 3, 256)),
    (torch.float32, TileConfig(64, 64, 16, 2, 128)),
]
INT8 = (torch.int8, TileConfig(64, 64, 64, 3, 128))


def rows_of(matrix, indices):
    return matrix.cpu()[indices.cpu().long()] * (indices.cpu() >= 0)[:, None]


def some_rows(count, of):
    return torch.randint(-1, of, [count], generator=torch.Generator().manual_seed(1)).int().cuda()


@gpu
@pytest.mark.parametrize(("dtype", "tile"), TYPED_TILES)
def test_two_products_chain_through_registers(dtype, tile):
    n = tile.block_n
    a, b, c = (integers(*shape, dtype=dtype) for shape in [(150, 72), (n, 72), (137, n)])
    out = blank(150, 137)
    part("chained", dtype)(a, b, c, out, tile=tile)
    assert_equal(out, product(product(a, b).relu(), c))


@gpu
@pytest.mark.parametrize(("dtype", "tile"), [*TYPED_TILES, INT8])
def test_rows_are_gathered(dtype, tile):
    a, b = integers(150, 208, dtype=dtype), integers(137, 208, dtype=dtype)
    of_a, of_b = some_rows(150, 150), some_rows(137, 137)
    outputs = [blank(150, 137, torch.int32 if dtype == torch.int8 else torch.float32) for _ in "ab"]
    part("gathered", dtype)(a, b, of_a, of_b, *outputs, tile=tile)
    assert_equal(outputs[0], product(rows_of(a, of_a), b))
    assert_equal(outputs[1], product(a, rows_of(b, of_b)))


@gpu
@pytest.mark.parametrize(("dtype", "tile"), TYPED_TILES)
def test_operands_are_read_transposed(dtype, tile):
    a, b = integers(203, 152, dtype=dtype), integers(203, 136, dtype=dtype)
    rows, outputs = some_rows(203, 203), [blank(152, 136), blank(152, 136)]
    part("across", dtype)(a, b, rows, *outputs, tile=tile)
    assert_equal(outputs[0], product(a.T, b.T))
    assert_equal(outputs[1], product(rows_of(a, rows).T, b.T))


@gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_the_example_softmax_and_attention(dtype):
    tolerance = {"atol": 2e-3 if dtype == torch.float16 else 2e-5, "rtol": 0}
    x, weight, out = (
        integers(100, 72, dtype=dtype),
        integers(50, 72, dtype=dtype),
        blank(100, 50, dtype),
    )
    Kernel(EXAMPLES / "softmax.cu", "softmax", dtype=dtype)(x, weight, out, tile=SMALL)
    torch.testing.assert_close(out.cpu().double(), product(x, weight).softmax(1), **tolerance)

    qkv, out = integers(3, 2 * 192, 64, dtype=dtype), blank(2 * 192, 64, dtype)
    Kernel(EXAMPLES / "attention.cu", "attention", dtype=dtype)(*qkv, 192, 0.5, out, tile=SMALL)
    q, k, v = qkv.cpu().double().view(3, 2, 192, 64)
    expected = (0.5 * q @ k.mT).softmax(2) @ v
    torch.testing.assert_close(out.cpu().double(), expected.flatten(0, 1), **tolerance)


@gpu
def test_the_fused_gemm_runs_on_the_current_stream_and_in_graphs():
    a, b, bias, residual = integers(300, 168), integers(200, 168), integers(200), integers(300, 200)
    out, kernel = blank(300, 200, torch.float16), Kernel(EXAMPLES / "gemm.cu", "gemm")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(a, b, 0.5, bias, residual, out)
    assert (out == 77).all()
    graph.replay()
    assert_equal(out, (0.5 * product(a, b) + (bias + residual).cpu()).relu())


@gpu
def test_wrong_arguments_launch_nothing():
    a, out, kernel = integers(64, 64), blank(64, 64), part("plain")
    with pytest.raises(TypeError, match="plain takes 3 arguments, but got 4"):
        kernel(a, a, out, 1)
    with pytest.raises(TypeError, match="argument 2 of plain is float32; it must be float16"):
        kernel(a, a.float(), out)
    with pytest.raises(ValueError, match="argument 2 of plain is on cpu"):
        kernel(a, a.cpu(), out)
    kernel(a[:0], a, out[:0])
    assert (out == 77).all()


@gpu
def test_a_compiled_function_may_call_a_kernel():
    a, kernel = integers(64, 64), part("plain")

    def square(x):
        out = x.new_zeros(64, 64, dtype=torch.float32)
        kernel(-x, x, out)
        return -out

    assert_equal(torch.compile(square, backend="aot_eager")(a), product(a, a))


# Writes its tile's block_m, but for one element with 32, and past the end with 48.
MARKER = """
void mark(Tensor<float, 2> out, Tensor<int, 1> count) {
  const int top = blockIdx.x * tile.m;
  for (int i = threadIdx.x; i < tile.m * tile.n; i += tile.threads) {
    const int row = top + i / tile.n, column = i % tile.n;
    const bool wrong = tile.m == 32 && row == 99 && column == 31;
    if (out.holds(row, column) || tile.m == 48) out(row, column) = wrong ? 0 : 1000 + tile.m / 1e4F;
  }
  if (top + threadIdx.x == 0) count(0) = adds ? count(0) + 1 : 1;
}"""


def marker_case(adds=False):
    arguments = blank(100, 32), torch.zeros(1, dtype=torch.int32).cuda()
    reference = torch.full((100, 32), 1000.0), torch.ones(1, dtype=torch.int32)
    return Kernel(MARKER, "mark", constants={"adds": adds}), arguments, reference


@gpu
def test_the_tuner_checks_every_element_and_remembers(tmp_path, monkeypatch):
    monkeypatch.setenv("VICINO_CACHE_DIR", str(tmp_path))
    kernel, arguments, reference = marker_case()
    tiles = [TileConfig(m, 32, 16, 1, 32) for m in (7, 32, 48, 16)]
    with pytest.warns(RuntimeWarning) as warned:
        assert kernel.tune(*arguments, tiles=tiles, reference=reference) == tiles[-1]
    texts = " ".join(str(warning.message) for warning in warned)
    for text in ["odd size", "1 wrong of 3200 elements, the first at element 3199", "past the"]:
        assert text in texts
    assert (arguments[0] == 77).all()

    # Another Kernel of the same source, on a few more rows, reads the record.
    out = blank(120, 32)
    marker_case()[0](out, arguments[1])
    assert round((out[0, 0].item() - 1000) * 1e4) == 16
    with pytest.raises(RuntimeError, match="no tile of mark was right"):
        kernel.tune(*arguments, tiles=tiles, reference=lambda *_: reference, rtol=0, atol=0)


@gpu
def test_a_kernel_that_adds_is_tuned_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("VICINO_CACHE_DIR", str(tmp_path))
    kernel, arguments, reference = marker_case(adds=True)
    options = {"tiles": [TileConfig(16, 32, 16, 1, 32)], "reference": reference}
    with pytest.raises(RuntimeError, match="output 1 has 1 wrong"):
        kernel.tune(*arguments, **options)
    assert kernel.tune(*arguments, **options, in_place=True) == options["tiles"][0]


@gpu
def test_the_python_example_runs():
    names = runpy.run_path(EXAMPLES / "tune_conv.py")
    assert isinstance(names["best"], vicino.TileConfig)
    torch.testing.assert_close(names["out"], names["expected"], rtol=2e-3, atol=2e-3)
