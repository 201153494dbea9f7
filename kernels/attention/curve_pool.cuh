// The jobs of curve_pool.hpp, with a thread for each place. blockIdx.y is the curve.
#pragma once

#include "attention/curve_pool.hpp"
#include "ptx/launch.cuh"
#include "tile/scan.cuh"

namespace vicino::kernels {

// In this curve's blocks before `end`.
template <class Job, int warps>
VICINO_DEVICE int heads_before_block(const HeadParams<Job>& params, int end,
                                     int (&scratch)[warps]) {
  int sum = 0;
  for (int block = threadIdx.x; block < min(end, params.blocks); block += head_threads)
    sum += params.totals[blockIdx.y * params.blocks + block];
  return block_sum(sum, scratch).total;
}

template <auto, class Job>
VICINO_DEVICE void count_heads(const HeadParams<Job>& params) {
  __shared__ int scratch[head_threads / 32];
  follow_previous_kernel();
  const bool head = params.job.is_head(blockIdx.y, blockIdx.x * head_threads + threadIdx.x);
  const int total = block_sum(head, scratch).total;
  if (threadIdx.x == 0) params.totals[blockIdx.y * params.blocks + blockIdx.x] = total;
}

// One block, for a host that waits for their number before it allocates.
template <auto, class Job>
VICINO_DEVICE void sum_heads(const HeadParams<Job>& params) {
  __shared__ int scratch[head_threads / 32];
  follow_previous_kernel();
  const int total = heads_before_block(params, params.blocks, scratch);
  if (threadIdx.x == 0) *params.job.needed = total;
}

template <Pooled kind, class Job>
VICINO_DEVICE void write_heads(const HeadParams<Job>& params) {
  __shared__ int scratch[3][head_threads / 32];
  follow_previous_kernel();
  const Job& job = params.job;
  const int i = blockIdx.x * head_threads + threadIdx.x;
  const bool head = job.is_head(blockIdx.y, i);
  const int before =
      block_sum(head, scratch[0]).before + heads_before_block(params, blockIdx.x, scratch[1]);
  const int total = heads_before_block(params, params.blocks, scratch[2]);
  if (i < job.places()) job.write(blockIdx.y, i, before, head);
  if (job.pads && i >= total && i < job.capacity) job.pad(blockIdx.y, i);
  if constexpr (kind == Pooled::sites) {
    if (i == 0) *job.needed = total;
  }
}

}  // namespace vicino::kernels
