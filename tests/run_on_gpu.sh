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

# Prints a command's output in one piece, and notes a failure.
stage() {
  local name=$1 output verdict=passed
  shift
  output=$("$@" 2>&1) || { verdict=FAILED && touch "$scratch/failed"; }
  printf '== %s: %s after %d s\n%s\n' "$name" $verdict $SECONDS "$output"
}

# These cases cover every kernel family, type, channel count and way of capping or loading.
sample='GpuBatch.*:Gpu/Pool.*/?:Gpu/Pool.*/10:Gpu/Pool.*/13:Gpu/PoolGradient.*/2'
sample+=':Gpu/PoolGradient.*/?3:Gpu/PoolGradient.*/?0:Gpu/PoolInOrder.*/2:Gpu/BallLists.*/2'
sample+=':Gpu/*Tree.*/2:Gpu/Tree.*/3:Gpu/Gather.*/?:Gpu/Gather.*/15'
sample+=':*GpuConv.*/?:*GpuConv.*/1?:*GpuConv.*/2?'
sample+=':GpuConvConfig.*:*GpuTiles.*/0:*GpuTiles.*/13:*GpuTiles.*/21:*GpuStem.*:*GpuHopper*/*0'
sample+=':*GpuPrimitives.*:GpuTuner.*'

# Each stage ends with a few slow tests, so three run side by side.
pytest=(env OMP_NUM_THREADS=2 python -m pytest -q -n 6 --dist worksteal -m "gpu and not timed")
{
  stage "Python" "${pytest[@]}"
  # Exported source, the checker and the sweeps of tiles do not follow VICINO_ARCH.
  VICINO_ARCH=sm_75 stage "Python as sm_75" "${pytest[@]}" -k 'not exported and not test_check'
} &
{
  stage "C++" sharded "$tests" --gtest_filter='*Gpu*'
  VICINO_ARCH=sm_75 stage "C++ as sm_75" sharded "$tests" --gtest_filter='*Gpu*-*GpuTiles*:*GpuHopper*'
} &
for tool in memcheck racecheck; do
  stage $tool sharded compute-sanitizer --tool $tool --error-exitcode 1 "$tests" --gtest_filter="$sample"
done
wait
stage "Timed" python -m pytest -q -m "gpu and timed"
[[ ! -e $scratch/failed ]]
