"""Runs a sample of the C++ GPU tests under the test driver. `make test-kernels` calls it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
KERNELS = HERE.parents[1] / "kernels"

CASES = [
    tuple(line.split())
    for listing in sorted((HERE / "cases").iterdir())
    for line in listing.read_text().splitlines()
    if line and not line.startswith("#")
]


def run(gpu, case, **settings):
    command = [HERE / "run", gpu, os.environ["VICINO_TESTS"], f"--gtest_filter={case}"]
    return subprocess.run(
        command,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )


@pytest.mark.parametrize(("gpu", "case"), CASES)
def test_case(gpu, case):
    result = run(gpu, case)
    assert result.returncode == 0, result.stdout
    # GoogleTest also succeeds if the name matches nothing, or if the test finds no GPU.
    assert "[       OK ]" in result.stdout, result.stdout
    assert "[  SKIPPED ]" not in result.stdout, result.stdout


def test_random_models_agree_with_torch():
    command = [
        HERE / "run",
        "sm_87",
        sys.executable,
        HERE.parent / "python/random_models.py",
        "0",
        "1",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stderr


LIFT = "sm_75", "Gpu/Lift.MatchesThePinholeModel/0"
NORMALS = "sm_75", "Gpu/Normals.MatchTheReference/1"
KNN = "sm_87", "Gpu/Tree.KnnMatchesTheReference/2"
GEMM = "sm_87", "Gpu/UserTiles.ProductsAreExact/0"
WRONG_RESULT = r"_test\.cpp:\d+: Failure|_case\.cpp:\d+: Failure"

# A case from the sample, a header, its right and its faulty text, and what the case then reports.
FAULTS = {
    "dropped block barrier": (GEMM, "tile/pipeline.cuh", "__syncthreads();", "", WRONG_RESULT),
    "dropped warp barrier": (KNN, "nearest/nearest_list.cuh", "__syncwarp();", "", WRONG_RESULT),
    "dropped cp.async wait": (
        GEMM,
        "tile/pipeline.cuh",
        "ChunkCopy::wait<",
        "//",
        WRONG_RESULT,
    ),
    "global index off by one": (
        LIFT,
        "lift/lift.cuh",
        "pixel < params.pixels",
        "pixel <= params.pixels",
        r"(?s)AddressSanitizer: heap-buffer-overflow.*kernels/lift/lift\.cuh:\d+",
    ),
    "shared index off by one": (
        KNN,
        "nearest/tree.cuh",
        "found[lane_id()]",
        "*(found + lane_id() + 1)",
        r"(?s)AddressSanitizer: use-after-poison.*kernels/nearest/tree\.cuh:\d+",
    ),
    "static shared memory that only Hopper has": (
        KNN,
        "nearest/nearest.cuh",
        "queues[tree_warps]",
        "queues[(49 << 10) / sizeof(typename List::Queue)]",
        "more than 48 KiB of static shared memory",
    ),
    # Zeros are what the missing statement writes, so memory that started as zeros would hide it.
    "read of unwritten shared memory": (
        NORMALS,
        "normals/normals.cuh",
        "found[threadIdx.x].moments = {};",
        "{}",
        WRONG_RESULT,
    ),
    "misaligned load": (
        GEMM,
        "ptx/shared.cuh",
        '"l"(from)',
        '"l"(static_cast<const char*>(from) + 4)',
        "misaligned address",
    ),
    "barrier in divergent code": (
        KNN,
        "nearest/tree.cuh",
        "__syncthreads();",
        "if (lane_id() > 0) __syncthreads();",
        "deadlock: threads wait at different barriers",
    ),
    "signal that never comes": (
        KNN,
        "index/grid_sum.cuh",
        "other < blockIdx.x",
        "other <= blockIdx.x + 1000 * (totals[blockIdx.x] = 0)",
        "deadlock: the running blocks only wait",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(tmp_path, fault):
    case, header, right, faulty, report = FAULTS[fault]
    assert case in CASES  # so it passes without the fault
    text = (KERNELS / header).read_text()
    assert right in text
    (tmp_path / header).parent.mkdir()
    (tmp_path / header).write_text(text.replace(right, faulty))
    result = run(*case, VICINO_DRIVER_HEADERS=str(tmp_path))
    assert result.returncode != 0
    assert re.search(report, result.stdout), result.stdout
