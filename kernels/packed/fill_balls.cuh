// One thread an index.
#pragma once

#include "packed/packed.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void fill_balls(const BallFilling& job) {
  follow_previous_kernel();
  const i64 i = i64{blockIdx.x} * threads + threadIdx.x;
  if (i < job.elements) job.fill(i);
}

}  // namespace vicino::kernels
