// Gathering a maximum's gradient beats scattering it only when balls are small. The host does not
// know their sizes, so it launches both kernels. Each reads the counts, and only one does the work.
#pragma once

#include "balls/collector_params.hpp"
#include "ptx/warp.cuh"

namespace vicino::kernels {

// Every warp samples the same 32 queries, so both kernels reach the same decision.
VICINO_DEVICE bool balls_are_small(const BallSizes& sizes) {
  constexpr int break_even = 16;  // neighbours, as measured on an H100
  const u32 fraction = (lane_id() + 1U) * 0x9e3779b1U;
  const int count = sizes.counts[u64{fraction} * sizes.queries >> 32];
  return warp_sum(min(count, 1 << 20)) <= 32 * break_even;
}

}  // namespace vicino::kernels
