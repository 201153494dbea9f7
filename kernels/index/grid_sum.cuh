// A prefix sum over the blocks of one launch.
#pragma once

#include "tile/scan.cuh"

namespace vicino::kernels {

// Each block publishes its total plus one (0 in `totals` means "not yet"), and adds up those of all
// lower blocks, so the work is quadratic. The spin assumes that blocks start in the order of
// blockIdx, which CUDA does not promise: see docs/internals/synchronization.md.
template <int warps>
VICINO_DEVICE int sum_of_earlier_blocks(int total, volatile int* totals, int (&scratch)[warps]) {
  if (threadIdx.x == 0) totals[blockIdx.x] = total + 1;
  int earlier = 0;
  for (u32 other = threadIdx.x; other < blockIdx.x; other += 32 * warps) {
    int published = 0;
    while (published == 0) published = totals[other];
    earlier += published - 1;
  }
  return block_sum(earlier, scratch).total;
}

}  // namespace vicino::kernels
