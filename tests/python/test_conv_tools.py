"""Tuning, and source export."""

import ctypes
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import torch

import vicino
from vicino._cli import main
from vicino._tuning import tune

TENSORS = """
import torch, vicino
from vicino._core import ConvCall
x, weight = (torch.ones(s, device="cuda").half().permute(0, 3, 1, 2)
             for s in [(1, 9, 9, 16), (8, 1, 1, 16)])
chosen = lambda: ConvCall(x, weight).chosen()
"""


@pytest.mark.gpu
def test_later_processes_use_the_tuned_configuration(run_python, tmp_path):
    environment = {"VICINO_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "8"}
    code = "from vicino._cli import main; main('tune --shape 1,16,9,9,8,1,1,1,0'.split())"
    report = run_python(code, **environment).splitlines()
    times = [float(line.split()[-2]) for line in report[1:-1]]
    assert len(times) == 40
    assert times == sorted(times)
    code = """
print(chosen())
assert (vicino.conv2d(x, weight) == 16).all()
assert vicino.tune_conv2d(x, weight, verbose=False) == chosen()
"""
    assert report[-1].endswith(run_python(TENSORS + code, **environment))
    assert len(list(tmp_path.glob("tuning/*"))) == 1


def test_a_wrong_candidate_is_reported_loudly(capsys):
    configs = [vicino.ConvConfig(64, 64, 32, stages, 128) for stages in (2, 3)]
    trials = [
        SimpleNamespace(config=configs[0], verdict="right", microseconds=2.0, problem=""),
        SimpleNamespace(config=configs[1], verdict="wrong", microseconds=0.0, problem="7 wrong"),
    ]
    call = SimpleNamespace(tune=lambda _: (trials, True))
    with pytest.warns(RuntimeWarning, match="left out, WRONG: 7 wrong"):
        assert tune(call.tune, None) == configs[0]
    assert capsys.readouterr() == ("", "")


def test_the_cpu_has_nothing_to_tune():
    with pytest.raises(ValueError, match="only a CUDA GPU"):
        vicino.tune_conv2d(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config 256,128,64,4,256", "196608 bytes of shared memory; sm_75 allows 65536"),
        ("--config 64,64", "M,N,K,STAGES,THREADS"),
        ("--config 64,64,64,4,128,fast", "loop is 'fast'"),
        ("--shape 1,2,3", "N,C,H,W,F,K,S,D,P"),
        ("--shape 1,8,2,2,8,3,1,1,0", "weight covers 3"),
        ("--arch sm_75*/", "arch is"),
    ],
)
def test_source_refuses_with_a_reason(capsys, arguments, message):
    assert main(f"source --shape 1,8,9,9,8,3,1,1,1 --arch sm_75 {arguments}".split()) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert not printed.out


EXPORTS = [
    ("sm_75", "float16", 64, "64,64,64,4,128"),
    ("sm_80", "int8", 5, "64,32,32,2,128"),
    ("sm_86", "bfloat16", 3, "128,32,16,1,128,stem"),
    ("sm_90", "float16", 72, "128,64,64,9,320,halo"),
    ("sm_90", "float16", 136, "64,128,192,9,320,halo"),
    ("sm_90", "bfloat16", 20, "64,128,64,4,320,im2col"),
]


@pytest.fixture(params=EXPORTS, ids=lambda export: f"{export[0]}-{export[1]}-{export[2]}")
def exported(request, capsys, tmp_path):
    """A library built by the command that the file itself states."""
    if shutil.which("nvcc") is None:
        pytest.skip("no nvcc")
    arch, dtype, channels, config = request.param
    shape = f"2,{channels},19,21,40,3,1,1,1"
    assert (
        main(f"source --shape {shape} --arch {arch} --dtype {dtype} --config {config}".split()) == 0
    )
    source = capsys.readouterr().out
    (tmp_path / "conv.cu").write_text(source)
    subprocess.run(re.search("nvcc .*", source)[0].split(), cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "libconv.so"))
    library.get_last_error.restype = ctypes.c_char_p
    library.call.argtypes = [ctypes.c_void_p] * 4
    return library, int(arch[3:]), getattr(torch, dtype), channels


def test_an_exported_file_builds_and_reports_errors(exported):
    library = exported[0]
    assert library.get_last_error() == b""
    assert library.call(None, None, None, None) != 0
    assert b"init()" in library.get_last_error()


@pytest.mark.gpu
def test_an_exported_file_gives_the_librarys_result(exported):
    library, arch, dtype, channels = exported
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < arch or (arch == 90 and major != 9):
        pytest.skip("this GPU cannot run that code")
    shapes = (2, 19, 21, channels), (40, 3, 3, channels)
    x, weight = (
        torch.randint(-2, 3, s, device="cuda").to(dtype).permute(0, 3, 1, 2) for s in shapes
    )
    expected = vicino.conv2d(x, weight, padding=1)
    out = torch.full_like(expected, 99)
    assert library.init() == 0, library.get_last_error()
    stream = torch.cuda.current_stream().cuda_stream
    assert library.call(x.data_ptr(), weight.data_ptr(), out.data_ptr(), stream) == 0
    assert torch.equal(out, expected)
