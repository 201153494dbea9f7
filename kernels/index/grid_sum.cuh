// A prefix sum over the blocks of one launch.
#pragma once

#include "tile/scan.cuh"

namespace vicino::kernels {

// Each block publishes its total plus one (`totals` start as zeros, which mean "not yet"), and adds
// up those of the blocks launched before it. So the work is quadratic in the blocks.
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
