#!/usr/bin/env bash
# Cross-builds Vicino and examples/detect.cpp for a Jetson's CPU, and runs that under emulation.
# Usage: on_aarch64.sh BUILD_FOLDER. `make test-aarch64` calls it.
set -euo pipefail
build=$1
cmake -S . -B "$build" -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_BUILD_TYPE=None
cmake --build "$build" --parallel "$(nproc)"
aarch64-linux-gnu-g++ -std=c++20 -I include examples/detect.cpp "$build/libvicino.a" -o "$build/detect"

python -c "import numpy as np; (np.arange(400) * 0.37 % 2).astype('f4').tofile('$build/sweep.bin')"
qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/detect" tests/data/detector-1.vicino "$build/sweep.bin" |
  tee "$build/boxes"
# As on x86-64.
[[ $(wc -l <"$build/boxes") == 9 ]]
grep -qxF 'car at (7.0, 6.9), 1.9 x 1.8 m, yaw 0.10, score 0.67' "$build/boxes"
