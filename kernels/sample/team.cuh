// The blocks that sample one cloud together. The card runs them all at once.
#pragma once

#include "ptx/signal.cuh"
#include "sample/sample_params.hpp"

namespace vicino::kernels {

struct Team {
  int first_block;
  int size;
  int* arrivals = nullptr;
  int arrived = 0;

  // Blocks are spread evenly over the rows. A cloud between two of them borrows the first.
  VICINO_DEVICE static Team of(const RoundsParams& params, const Cloud& cloud) {
    const Batch& batch = params.sample.points.batch;
    const auto block_at = [&](int row) {
      return static_cast<int>(i64{row} * gridDim.x / max(batch.rows, 1));
    };
    const int first = min(block_at(cloud.first_row), static_cast<int>(gridDim.x) - 1);
    const int end = block_at(cloud.first_row + (batch.packed ? cloud.size : batch.capacity));
    return {first, max(end - first, 1)};
  }

  VICINO_DEVICE int rank() const { return blockIdx.x - first_block; }
  VICINO_DEVICE bool has_this_block() const { return rank() >= 0 && rank() < size; }

  // A barrier of all its threads.
  VICINO_DEVICE void sync() {
    __syncthreads();
    if (size == 1) return;
    arrived += size;
    if (threadIdx.x == 0) {
      add_and_signal(arrivals, 1);
      while (observe(arrivals) < arrived) {
      }
    }
    __syncthreads();
  }
};

}  // namespace vicino::kernels
