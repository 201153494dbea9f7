#!/usr/bin/env bash
# Uses a wheel and the CMake package from outside the checkout, as a new user would.
# Usage: install.sh WHEEL BUILD_FOLDER. `make test-install` calls it.
set -euo pipefail
wheel=$(realpath "$1")
build=$(realpath "$2")
examples=$(realpath "$(dirname "$0")/../examples")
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
env -i programs/ball_pool | grep '^7 20 from 2 points'
env -i programs/conv | grep '^4 6 4 6 9 6 4 6 4'
env -i programs/backbone | grep '^[1-9][0-9]* sites of 64 channels'
PYTHONPATH=$(echo fresh/lib/python*/site-packages) \
  python "$examples/train_pointnet2.py" --steps 10 --device cpu --save trained
env -i programs/classifier trained | grep '^The logits of 600 clouds'
if [ -e programs/rgbd ]; then programs/rgbd | grep '^frame 2: mean feature 0\.71'; fi
