// Prefix sums.
#pragma once

#include "ptx/warp.cuh"

namespace vicino::kernels {

// The sum of `value` over this lane and those below it.
template <class T>
VICINO_DEVICE T warp_running_sum(T value) {
  VICINO_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    const T below = __shfl_up_sync(all_lanes, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

struct BlockSum {
  int before;  // over the threads below this one
  int total;
};

// Has one barrier. `scratch` is shared memory that no other call uses.
template <int warps>
VICINO_DEVICE BlockSum block_sum(int value, int (&scratch)[warps]) {
  const int running = warp_running_sum(value);
  const int warp = warp_id();
  if (lane_id() == 31) scratch[warp] = running;
  __syncthreads();
  const int of_warp = lane_id() < warps ? scratch[lane_id()] : 0;
  return {warp_sum(lane_id() < warp ? of_warp : 0) + running - value, warp_sum(of_warp)};
}

}  // namespace vicino::kernels
