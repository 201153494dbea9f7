#!/usr/bin/env bash
# Runs one third of the GPU tests. `make test-gpu` calls it for each.
# Usage: run_on_gpu.sh native|older|sanitizers PATH/TO/vicino_tests
set -euo pipefail
tests=$2
jobs=$(nproc)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
python -c 'from vicino import _core; print(_core.gpus()[0].name)'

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

# Trained and exported without a GPU, and run from C++ without a compiler.
detector() {
  local arch
  arch=$(python -c 'from vicino import _core; print(_core.gpus()[0].arch)')
  CUDA_VISIBLE_DEVICES='' OMP_NUM_THREADS=1 python examples/train_detector.py "$scratch" --steps 200 --archs "sm_$arch" &&
    VICINO_NVRTC=none "$(dirname "$tests")/detect" "$scratch"/{detector.vicino,sweep.bin} cuda | grep '^car at'
}

native() {
  stage "Python" "${pytest[@]}" &
  stage "Examples" examples &
  stage "The detector in C++" detector &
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

# The first sample covers every kernel family, type, channel count and way of capping or loading.
# racecheck is many times slower, and processes take turns on the GPU, so its sample has each
# kernel that uses shared memory only a few times.
sanitizers() {
  local -A sample selection
  sample[memcheck]='GpuBatch.*:Gpu/Pool.*/?:Gpu/Pool.*/10:Gpu/Pool.*/13:Gpu/PoolGradient.*/2'
  sample[memcheck]+=':Gpu/PoolGradient.*/?3:Gpu/PoolGradient.*/?0:Gpu/PoolInOrder.*/2'
  sample[memcheck]+=':Gpu/BallLists.*/2:Gpu/*Tree.*/2:Gpu/Tree.*/3:Gpu/Gather.*/?:Gpu/Gather.*/15'
  sample[memcheck]+=':Gpu/*InOtherDimensions.*/0:Gpu/*InOtherDimensions.*/2:Gpu/Normals.*/1'
  sample[memcheck]+=':Gpu/Index.*/1:Gpu/Crowds.*/4:Gpu/SampledCloud.*/4'
  sample[memcheck]+=':Gpu/Voxels.*/?:Gpu/SparseConv.*/?:Gpu/SparseConv.*/1?'
  sample[memcheck]+=':*GpuConv.*/?:*GpuConv.*/1?:*GpuConv.*/2?:GpuConvConfig.*:*GpuStem.*'
  sample[memcheck]+=':*GpuTiles.*/0:*GpuTiles.*/13:*GpuTiles.*/21:*GpuHopper*/*0:*GpuLoops.*'
  sample[memcheck]+=':*GpuPrimitives.*:GpuTuner.*'
  sample[memcheck]+=':Gpu/Lift.*/1:Gpu/Packed.*/0:Gpu/ToDense.*:Gpu/Chamfer.*'
  sample[memcheck]+=':Gpu/PoolOfChannelsFirst.*/0:Gpu/GroupedMlp.*/6:Gpu/GroupedMlp.*/7'
  sample[racecheck]='Gpu/Pool.*/0:Gpu/Pool.*/2:Gpu/PoolGradient.*/0:Gpu/PoolInOrder.*/2'
  sample[racecheck]+=':Gpu/BallLists.*/2:Gpu/Crowds.*/4:Gpu/Tree.Knn*/2:Gpu/SampledCloud.*/4'
  sample[racecheck]+=':Gpu/Normals.*/1:Gpu/*InOtherDimensions.*/0:Gpu/Gather.*/5:Gpu/Voxels.*/6'
  sample[racecheck]+=':Gpu/SparseConv.*/2:Gpu/SparseConv.*/5:Gpu/SparseConv.*/8:Gpu/SparseConv.*/11'
  sample[racecheck]+=':*GpuConv.*/3:*GpuConv.*/7:*GpuConv.*/10:*GpuConv.*/18:*GpuStem.*/1'
  sample[racecheck]+=':*GpuHopper*/40:*GpuHopper.*/20:*GpuLoops.*/?:*GpuLoops.*/13:*GpuLoops.*/15'
  sample[racecheck]+=':*GpuPrimitives.*:Gpu/ToDense.*/0:Gpu/Chamfer.*/0:Gpu/GroupedMlp.Small*/6'
  # For these families, the test driver's cases are the sample.
  local cases
  cases=$(cat tests/driver/cases/{boxes,general,products,networks}.txt | awk '/^sm_/ {print $2}' | sort -u | paste -sd :)
  cases+=':Gpu/WideKnn.*/0:Gpu/WideKnn.*/1:Gpu/CrowdedPool.*/2:Gpu/CrowdedPool.*/13:Gpu/PoolInOtherDimensions.*/4'
  cases+=':Gpu/LongWideKnn.*/0:Gpu/FullBlock.*/1'
  cases+=':Gpu/TransformerBlock.*/0:Gpu/TransformerBlock.*/1:Gpu/TransformerBlock.*/3'
  cases+=':Gpu/ResidualNorm.*/0:Gpu/ResidualNorm.*/2:*GpuHopperExact.*/0:*GpuHopperExact.*/9'
  sample[memcheck]+=":$cases"
  sample[racecheck]+=":$cases"
  selection[memcheck]='edge_conv or deterministic or cuda-1- or cuda-2- or cuda-11- '
  selection[memcheck]+=' or inside_its_mlp'
  selection[racecheck]='(statistics and (cuda-0- or cuda-3-)) or edge_conv or (inside and dtype1)'
  local mlp=(tests/python/test_grouped_mlp.py
    tests/python/test_fused_mlp.py::test_feature_propagation_interpolates_inside_its_mlp)
  for tool in memcheck racecheck; do
    local sanitizer=(compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=vicino)
    stage "$tool" sharded $((jobs - 1)) "${sanitizer[@]}" "$tests" --gtest_filter="${sample[$tool]}" &
    for arch in "" sm_75; do
      VICINO_ARCH=$arch PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of users' kernels $arch" \
        "${sanitizer[@]}" python -m pytest -q tests/python/test_kernel.py \
        -k 'windows or chain or gathered or transposed' &
      VICINO_ARCH=$arch PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of the fused MLP $arch" \
        "${sanitizer[@]}" python -m pytest -q "${mlp[@]}" -m gpu -k "${selection[$tool]}" &
    done
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of float32 on tensor cores" "${sanitizer[@]}" \
      python -m pytest -q tests/python/test_float32.py -k '16-3-0 or 32-0.05-0 or 96-0.9-0' &
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "$tool of the adapters and layouts" "${sanitizer[@]}" \
      python -m pytest -q tests/python/test_{compat,adapters,ball_pool}.py -m gpu \
      -k 'cluster_searches or stack or any_width_and_batch' &
  done
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 stage "memcheck of bad values and repeated sites" \
    compute-sanitizer --error-exitcode 1 --kernel-name kns=vicino python -m pytest -q -m gpu \
    tests/python/test_{bad_values,spconv_sites}.py -k 'not compiled' &
}

case $1 in
  native | older | sanitizers) "$1" ;;
  *) echo "$1 is not native, older or sanitizers" >&2 && exit 2 ;;
esac
wait
[[ ! -e $scratch/failed ]]
