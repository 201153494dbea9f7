// From cloud numbers, sizes or ends to offsets. blockIdx.y is the side.
#pragma once

#include "packed/packed.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void check_numbers(const CloudNumbers& job) {
  follow_previous_kernel();
  job.check(blockIdx.y, blockIdx.x * threads + threadIdx.x);
}

template <int threads>
VICINO_DEVICE void find_offsets(const CloudNumbers& job) {
  follow_previous_kernel();
  for (i64 cloud = blockIdx.x * threads + threadIdx.x; cloud <= job.clouds;
       cloud += gridDim.x * threads) {
    job.find_offset(blockIdx.y, cloud);
  }
}

// One warp a side.
template <int>
VICINO_DEVICE void sum_sizes(const CloudSizes& job) {
  follow_previous_kernel();
  const Batch& side = job.sides[blockIdx.y];
  i64 before = 0;
  for (int entry = lane_id(); entry - lane_id() <= job.sides[0].rows; entry += 32) {
    const i64 raw = entry > 0 && entry <= side.rows ? side.raw_entry(entry - 1) : 0;
    const i64 end = job.are_ends ? raw : before + warp_running_sum(raw);
    if (entry <= job.sides[0].rows) job.offsets[i64{2} * entry + blockIdx.y] = end;
    before = from_lane(end, 31);
  }
}

}  // namespace vicino::kernels
