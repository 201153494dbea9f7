// An in-place prefix sum by one block, which turns the sizes of ragged lists into their offsets.
#pragma once

#include "balls/collector_params.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// Each warp adds up its own stretch, then goes over it again from the earlier warps' total.
template <int warps>
VICINO_DEVICE void sum_offsets(const OffsetParams& params) {
  __shared__ i64 totals[warps];
  follow_previous_kernel();
  i64* sizes = params.offsets + 1;
  const int warp = warp_id();
  const int stretch = round_up(ceil_div(params.lists, warps), 32);
  const int end = min(params.lists, (warp + 1) * stretch);

  i64 total = 0;
  for (int i = warp * stretch + lane_id(); i < end; i += 32) total += sizes[i];
  total = warp_running_sum(total);
  if (lane_id() == 31) totals[warp] = total;
  __syncthreads();

  i64 before = from_lane(warp_running_sum(lane_id() < warp ? totals[lane_id()] : i64{0}), 31);
  for (int first = warp * stretch; first < end; first += 32) {
    const int i = first + lane_id();
    const i64 running = before + warp_running_sum(i < end ? sizes[i] : i64{0});
    if (i < end) sizes[i] = running;
    before = from_lane(running, 31);
  }
  if (threadIdx.x == 0) params.offsets[0] = 0;
}

}  // namespace vicino::kernels
