#!/usr/bin/env bash
# Runs one third of the GPU tests. `make test-gpu` calls it for each.
# Usage: run_on_gpu.sh native|older|sanitizers PATH/TO/vicino_tests
set -euo pipefail
tests=$2
jobs=$(nproc)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
python -c 'from vicino import _core; print(_core.cards()[0].name)'

# Prints a command's output in one piece, and notes a failure.
stage() {
  local name=$1 output verdict=passed
  shift
  output=$("$@" 2>&1) || { verdict=FAILED && touch "$scratch/failed"; }
  printf '== %s: %s after %d s\n%s\n' "$name" $verdict $SECONDS "$output"
}

# Runs a GoogleTest command in shards. Most of their time goes into compiling kernels, which they
# share through the cache.
sharded() {
  local shards=$1
  shift
  seq 0 $((shards - 1)) | OMP_NUM_THREADS=1 GTEST_TOTAL_SHARDS=$shards \
    xargs -P "$jobs" -I{} env GTEST_SHARD_INDEX={} "$@" --gtest_brief=1 |
    sed 's/ ([0-9]* ms total)//' | sort | uniq -c
}

pytest=(env OMP_NUM_THREADS=2 python -m pytest -q -n $(((jobs + 1) / 2)) --dist worksteal
  -m "gpu and not timed")

examples() {
  nvcc -std=c++20 -arch=native -I kernels examples/gemm.cu -o "$scratch/gemm" && "$scratch/gemm" &&
    "$(dirname "$tests")/tiles_gemm" examples/tiles/gemm.cu | grep '= 102$'
}

# Trained in Python, and run from a bundle with no compiler.
classifier() {
  local program=("$(dirname "$tests")/classifier" "$scratch/trained") arch
  arch=$(python -c 'from vicino import _core; print(_core.cards()[0].arch)')
  python examples/train_pointnet2.py --steps 50 --save "$scratch/trained" &&
    vicino precompile --arch "sm_$arch" -o "$scratch/bundle" -- "${program[@]}" &&
    VICINO_BUNDLE=$scratch/bundle VICINO_NVRTC=none "${program[@]}" cuda
}

native() {
  stage "Python" "${pytest[@]}" &
  stage "Examples" examples &
  stage "The classifier in C++" classifier &
  stage "C++" sharded $((2 * jobs - 1)) nice "$tests" --gtest_filter='*Gpu*-*GpuTiles*'
  wait
  stage "Timed" python -m pytest -q -m "gpu and timed"
}

# GpuTiles runs as sm_75, sm_80 and sm_86. Exported source and the checker do not follow VICINO_ARCH.
older() {
  VICINO_ARCH=sm_75 stage "Python as sm_75" "${pytest[@]}" -k 'not exported and not test_check' &
  VICINO_ARCH=sm_75 stage "C++ as sm_75" sharded $((2 * jobs - 1)) nice "$tests" \
    --gtest_filter='*Gpu*-*GpuHopper*'
}

# These cases cover every kernel family, type, channel count and way of capping or loading.
sanitizers() {
  local sample='GpuBatch.*:Gpu/Pool.*/?:Gpu/Pool.*/10:Gpu/Pool.*/13:Gpu/PoolGradient.*/2'
  sample+=':Gpu/PoolGradient.*/?3:Gpu/PoolGradient.*/?0:Gpu/PoolInOrder.*/2:Gpu/BallLists.*/2'
  sample+=':Gpu/*Tree.*/2:Gpu/Tree.*/3:Gpu/Gather.*/?:Gpu/Gather.*/15'
  sample+=':Gpu/*InOtherDimensions.*/0:Gpu/*InOtherDimensions.*/2:Gpu/Normals.*/1:Gpu/Index.*/1'
  sample+=':Gpu/Crowds.*/4:Gpu/SampledCloud.*/4'
  sample+=':Gpu/Voxels.*/?:Gpu/SparseConv.*/?:Gpu/SparseConv.*/1?'
  sample+=':*GpuConv.*/?:*GpuConv.*/1?:*GpuConv.*/2?'
  sample+=':GpuConvConfig.*:*GpuTiles.*/0:*GpuTiles.*/13:*GpuTiles.*/21:*GpuStem.*:*GpuHopper*/*0'
  sample+=':*GpuLoops.*:*GpuPrimitives.*:GpuTuner.*'
  for tool in memcheck racecheck; do
    local sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=vicino)
    stage "$tool" sharded $((2 * jobs - 1)) "${sanitizer[@]}" "$tests" --gtest_filter="$sample" &
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of the adapters" "${sanitizer[@]}" \
      python -m pytest -q tests/python/test_{compat,adapters}.py -m gpu -k 'cluster_searches or stack' &
    for arch in "" sm_75; do
      VICINO_ARCH=$arch PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of users' kernels $arch" \
        "${sanitizer[@]}" python -m pytest -q tests/python/test_kernel.py \
        -k 'windows or chain or gathered or transposed' &
      VICINO_ARCH=$arch PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of the fused MLP $arch" \
        "${sanitizer[@]}" python -m pytest -q tests/python/test_{grouped_mlp,optimize_layers}.py -m gpu \
        -k 'edge_conv or deterministic or cuda-1- or cuda-2- or cuda-11- or max_pool' &
    done
  done
}

case $1 in
  native | older | sanitizers) "$1" ;;
  *) echo "$1 is not native, older or sanitizers" >&2 && exit 2 ;;
esac
wait
[[ ! -e $scratch/failed ]]
