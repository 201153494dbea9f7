// Fills several arrays in one launch, which unlike a memset can overlap its neighbours.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/clear.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void clear_arrays(const ClearParams& params) {
  follow_previous_kernel();
  VICINO_UNROLL
  for (const auto& [data, chunks, word] : params.arrays) {
    for (i64 i = blockIdx.x * threads + threadIdx.x; i < chunks; i += gridDim.x * threads) {
      static_cast<uint4*>(data)[i] = {word, word, word, word};
    }
  }
}

}  // namespace vicino::kernels
