// One thread a chunk of the output.
#pragma once

#include "conv/max_pool.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <MaxPool config>
VICINO_DEVICE void max_pool(const MaxPoolParams& params) {
  const u32 number = blockIdx.x * max_pool_threads + threadIdx.x;
  follow_previous_kernel();
  if (number < params.all_chunks()) params.pool<Stored<config.type>>(constant<config>(), number);
}

}  // namespace vicino::kernels
