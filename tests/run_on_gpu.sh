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
for arch in "" sm_75; do
  echo "== code path: ${arch:-native}"
  VICINO_ARCH=$arch sharded "$tests" --gtest_filter='*Gpu*'
  VICINO_ARCH=$arch python -m pytest -q -m gpu
done

# Twelve kinds cover every channel count, feature type and way of capping.
sample='GpuBatch.*:Kinds/GpuPool.*/?:Kinds/GpuPool.*/10:Kinds/GpuPool.*/13'
for tool in memcheck racecheck; do
  echo "== compute-sanitizer $tool"
  sharded compute-sanitizer --tool $tool --error-exitcode 1 "$tests" --gtest_filter="$sample"
done
