// Fills several arrays in one launch, which unlike a memset can overlap its neighbours.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/clear.hpp"

namespace vicino::kernels {

template <int threads>
VICINO_DEVICE void clear_arrays(const ClearParams& params) {
  follow_previous_kernel();
  const int thread = blockIdx.x * threads + threadIdx.x;
  VICINO_UNROLL
  for (const auto& [data, bytes, word] : params.arrays) {
    // Whole chunks of 16 bytes, and the bytes before and after them.
    u8* start = static_cast<u8*>(data);
    const i64 head = min(static_cast<i64>(-reinterpret_cast<u64>(data) % 16), bytes);
    const i64 chunks = (bytes - head) / 16;
    for (i64 i = thread; i < chunks; i += gridDim.x * threads)
      reinterpret_cast<uint4*>(start + head)[i] = {word, word, word, word};
    if (thread < bytes - 16 * chunks) start[thread < head ? thread : thread + 16 * chunks] = word;
  }
}

}  // namespace vicino::kernels
