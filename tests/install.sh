#!/usr/bin/env bash
# Uses a wheel and the CMake package from outside the checkout, as a new user would.
# Usage: install.sh WHEEL BUILD_FOLDER. `make test-install` calls it.
set -euo pipefail
wheel=$(realpath "$1")
build=$(realpath "$2")
examples=$(realpath "$(dirname "$0")/../examples")
driver=$(realpath "$(dirname "$0")/driver/run")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

[[ $wheel =~ manylinux_2_([0-9]+) && ${BASH_REMATCH[1]} -le 35 ]]

python -m venv fresh
fresh/bin/pip install --quiet "$wheel"
env -i VICINO_NVRTC=none fresh/bin/vicino demo --device cpu
test -s vicino-demo.png

fresh/bin/pip install --quiet "$wheel[cu13]"
program='
import numpy as np, vicino
x, image = np.ones((9, 3), np.float32), np.ones((1, 64, 9, 9), np.float16)
vicino.ball_pool(x, x, x, 1), vicino.farthest_points(x, 2), vicino.conv2d(image, image[..., :3, :3])'
env -i fresh/bin/vicino precompile --arch sm_121 -o app.bundle -- fresh/bin/python -c "$program"

cmake --install "$build" --component cpp --prefix prefix
for headers in fresh/lib/python*/site-packages/vicino/include prefix/include/vicino/kernels; do
  test -s "$headers/vicino/tile.cuh" -a -s "$headers/tile/pipeline.cuh" -a -s "$headers/types.hpp"
done
cmake -S "$examples" -B programs -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build programs
env -i programs/obstacles | grep -c '^obstacle' | grep -x 2
env -i programs/ball_pool | grep '^7 20 from 2 points'
env -i programs/conv | grep '^4 6 4 6 9 6 4 6 4'
# A detector goes from training to C++, with neither Python nor NVRTC, on the CPU and on an Orin.
# The test driver is that GPU, and its compiler makes the file's kernels.
PYTHONPATH=$(echo fresh/lib/python*/site-packages) OMP_NUM_THREADS=1 "$driver" sm_87 env LD_PRELOAD= \
  python "$examples/train_detector.py" trained --steps 200 --archs sm_87
detect=(programs/detect trained/detector.vicino trained/sweep.bin)
env -i VICINO_NVRTC=none "${detect[@]}" | cut -d , -f 1,2 >on_cpu
grep -m 1 '^car at' on_cpu
"$driver" sm_87 env VICINO_NVRTC=none VICINO_CACHE_DIR=empty "${detect[@]}" cuda >on_gpu
[[ $(wc -l <on_cpu) == $(wc -l <on_gpu) ]]
grep -F "$(head -n 1 on_cpu)" on_gpu
if [ -e programs/rgbd ]; then programs/rgbd | grep '^frame 2: mean feature 0\.71'; fi
