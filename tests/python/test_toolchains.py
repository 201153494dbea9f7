"""GPUs, drivers and compilers that this machine does not have, as stand-in libraries."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

DRIVER = """
int cuDriverGetVersion(int* version) {{ *version = {driver}; return 0; }}
int cuMemAlloc_v2(unsigned long* memory) {{ *memory = 4096; return 0; }}
int cuDeviceGetCount(int* count) {{ *count = 1; return 0; }}
int cuDeviceGetAttribute(int* value, int which, int gpu) {{
  *value = which == 75 ? {arch} / 10 : which == 76 ? {arch} % 10 : which == 16 ? 9
         : which == 97 ? 40000 : 0;
  return 0;
}}
"""
NVRTC = """
int nvrtcVersion(int* major, int* minor) {{ *major = {major}; *minor = {minor}; return 0; }}
int nvrtcGetNumSupportedArchs(int* count) {{ *count = 1; return 0; }}
int nvrtcGetSupportedArchs(int* archs) {{ *archs = 80; return 0; }}
"""


def library(path, source, listed_in):
    """Every other function that Vicino looks up succeeds, and does nothing."""
    names = re.findall(r'(?:VICINO_FUNCTION\(|library, ")(\w+)', (ROOT / listed_in).read_text())
    for name in (name + suffix for name in names for suffix in ("", "_v2")):
        source += "" if f" {name}(" in source else f"int {name}() {{ return 0; }}\n"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture
def machine(tmp_path):
    def settings(arch, driver, nvrtc):
        major, minor = nvrtc
        library(
            tmp_path / "libcuda.so.1",
            DRIVER.format(arch=arch, driver=driver),
            "src/cuda/driver.hpp",
        )
        library(
            tmp_path / "nvrtc.so", NVRTC.format(major=major, minor=minor), "src/cuda/compiler.cpp"
        )
        return {
            "LD_LIBRARY_PATH": str(tmp_path),
            "VICINO_NVRTC": str(tmp_path / "nvrtc.so"),
            "VICINO_ARCH": "",
        }

    return settings


@pytest.mark.parametrize(
    ("arch", "driver", "nvrtc", "reason"),
    [
        (61, 12040, (12, 4), "this GPU is sm_61"),
        (70, 13000, (13, 0), "this GPU is sm_70"),
        (80, 12040, (13, 0), "Update the driver, or install NVRTC 12.4"),
        (80, 12040, (12, 0), "is NVRTC 12.0; Vicino needs 12.1"),
    ],
)
def test_auto_runs_on_the_cpu_and_says_why(machine, tmp_path, arch, driver, nvrtc, reason):
    (tmp_path / "scan.xyz").write_text("0 0 0\n0 0 1\n")
    command = [sys.executable, "-m", "vicino", "pool", "scan.xyz", "--radius", "2", "-o", "out.npy"]
    settings = os.environ | machine(arch, driver, nvrtc)
    for device, status in [("cuda", 1), ("auto", 0)]:
        result = subprocess.run(
            [*command, "--device", device],
            cwd=tmp_path,
            env=settings,
            capture_output=True,
            text=True,
            check=False,
        )
        assert (result.returncode, reason in result.stderr) == (status, True), result.stderr
    assert (tmp_path / "out.npy").exists()


def test_a_future_gpu_is_planned_for_as_it_describes_itself(machine, run_python):
    code = """
from vicino import _core
x, weight = (_core.describe(s, "float16", 0) for s in [(8, 64, 56, 56), (64, 64, 3, 3)])
configs = _core.ConvCall(x, weight, padding=1).configs(None)
print(max(2 * (c.block_m + c.block_n) * c.block_k * c.stages for c in configs), configs[0].loop)
"""
    assert run_python(code, **machine(170, 15000, (15, 0))) == "36864 mma"


@pytest.mark.parametrize(
    ("banner", "extra"),
    [("CUDA Version: 12.4", "cu12"), ("KMD Version: 610.1  CUDA UMD Version: 13.3", "cu13")],
)
def test_make_demo_installs_the_drivers_nvrtc(tmp_path, banner, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| NVIDIA-SMI 610.1  {banner} |'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    steps = subprocess.check_output(["make", "-n", "demo"], cwd=ROOT, env=settings, text=True)
    assert f".[{extra}]" in steps


def test_a_bundle_for_an_earlier_model_names_both_architectures(machine, run_python, tmp_path):
    code = "import numpy as np, vicino; vicino.lift(np.ones((2, 2)), (1, 1, 0, 0))"
    command = [
        sys.executable,
        "-m",
        "vicino",
        "precompile",
        "--arch",
        "sm_80",
        "-o",
        tmp_path / "app",
    ]
    subprocess.run([*command, "--", sys.executable, "-c", code], check=True, capture_output=True)
    code = """
from vicino import _core, _ops
points = _core.describe([9, 3], "float32", 0)
try:
    _ops.eager.knn(points, points, k=1)
except RuntimeError as error:
    print(error)
"""
    settings = machine(86, 13000, (13, 0)) | {"VICINO_NVRTC": "/none"}
    message = run_python(code, **settings, VICINO_BUNDLE=str(tmp_path / "app"))
    assert "it was made for sm_80, and this sm_86 GPU needs other kernels" in message
    assert "vicino precompile --arch sm_86" in message


def test_the_switches_dump_ptx_with_line_numbers(run_python, tmp_path):
    code = """
from vicino import _core
source = '#include "lift/lift.cuh"\\nusing namespace vicino::kernels;'
source += 'extern "C" __global__ void lift(LiftParams p) { lift_pixels<Type::uint16>(p); }'
_core.make_bundle([source], 75, max)
"""
    for name, line_info in (("plain", ""), ("lines", "1")):
        run_python(code, VICINO_DUMP=str(tmp_path / name), VICINO_LINE_INFO=line_info)
        files = {path.suffix: path.read_bytes() for path in (tmp_path / name).iterdir()}
        assert files.keys() == {".cu", ".ptx", ".cubin"}
        assert (b".loc" in files[".ptx"].replace(b".local", b"")) == bool(line_info)


def test_the_log_shows_each_plan(machine):
    code = """
from vicino import _core
points = _core.describe([9, 3], "float32", 0)
_core.PoolCall(points, points, points, radius=1).launches
"""
    settings = os.environ | machine(80, 13000, (13, 0)) | {"VICINO_LOG": "1"}
    log = subprocess.run(
        [sys.executable, "-c", code], env=settings, capture_output=True, text=True, check=True
    ).stderr
    assert re.match(
        r"vicino: ball_pool on cuda:0, 0 bytes of workspace\n  vicino_scan_balls of \w{16}: grid",
        log,
    )
