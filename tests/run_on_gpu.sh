#!/usr/bin/env bash
# Runs the GPU tests natively and as older cards, then under compute-sanitizer.
# Usage: run_on_gpu.sh PATH/TO/vicino_tests. `make test-gpu` calls it.
set -euo pipefail
tests=$1
jobs=$(nproc)

# Runs a GoogleTest command in one shard for each processor.
sharded() {
  seq 0 $((jobs - 1)) | OMP_NUM_THREADS=1 GTEST_TOTAL_SHARDS=$jobs \
    xargs -P "$jobs" -I{} env GTEST_SHARD_INDEX={} "$@" --gtest_brief=1 | sort | uniq -c
}

python -c 'from vicino import _core; print(_core.cards()[0].name)'
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
nvcc -std=c++20 -arch=native -I kernels examples/gemm.cu -o "$scratch/gemm"
"$scratch/gemm"

echo "== native"
sharded "$tests" --gtest_filter='*Gpu*'
OMP_NUM_THREADS=2 python -m pytest -q -m "gpu and not timed" -n 8
python -m pytest -q -m "gpu and timed"

# The sweeps of tiles choose their own code paths, and exported source and the checker need none.
echo "== VICINO_ARCH=sm_75"
VICINO_ARCH=sm_75 sharded "$tests" --gtest_filter='*Gpu*-*GpuTiles*:*GpuHopper*'
VICINO_ARCH=sm_75 OMP_NUM_THREADS=2 python -m pytest -q -m gpu -n 8 -k 'not exported and not test_check'

# These cases cover every kernel family, type, channel count and way of capping or loading.
sample='GpuBatch.*:Gpu/Pool.*/?:Gpu/Pool.*/10:Gpu/Pool.*/13:Gpu/PoolGradient.*/?3:Gpu/PoolGradient.*/?0'
sample+=':Gpu/PoolInOrder.*/2:Gpu/BallLists.*/2:Gpu/*Tree.*/2:Gpu/Tree.*/3:Gpu/Gather.*/?:Gpu/Gather.*/15'
sample+=':*GpuConv.*/?:*GpuConv.*/1?:*GpuConv.*/2?'
sample+=':GpuConvConfig.*:*GpuTiles.*/0:*GpuTiles.*/13:*GpuTiles.*/21:*GpuStem.*:*GpuHopper.*/*0'
sample+=':*GpuPrimitives.*:GpuTuner.*'
for tool in memcheck racecheck; do
  echo "== compute-sanitizer $tool"
  sharded compute-sanitizer --tool $tool --error-exitcode 1 "$tests" --gtest_filter="$sample"
done
