// A kernel in which every thread uses each device primitive on the same few addresses.
#pragma once

#include "cuda/program.hpp"

namespace vicino::test {

// Its argument points to zeros: 4 floats, 4 float16s, 4 bfloat16s, then results of dp4a
// and of packing. In each four, the first two are added to singly and the others as a pair.
// With 256 threads every partial sum is exact, even in bfloat16.
inline cuda::Program primitives_program() {
  return {R"(
#include "ptx/atomic.cuh"
#include "ptx/launch.cuh"
#include "ptx/math.cuh"
using namespace vicino::kernels;

template <class T>
__device__ void add_all(T* sums) {
  atomic_add(sums, narrow<T>(1));
  atomic_add(sums + 1, narrow<T>(-2));
  atomic_add(reinterpret_cast<Pack<T, 2>*>(sums + 2), narrow_pair<T>(4, -0.5f));
}

extern "C" __global__ void primitives(char* memory) {
  follow_previous_kernel();
  add_all(reinterpret_cast<float*>(memory));
  add_all(reinterpret_cast<Float16*>(memory + 16));
  add_all(reinterpret_cast<BFloat16*>(memory + 24));
  if (blockIdx.x + threadIdx.x > 0) return;
  const float one = blockDim.x / 32;
  *reinterpret_cast<int*>(memory + 32) = dp4a(0x807f02ff, 0x807f0305, blockDim.x);
  *reinterpret_cast<Pack<Float16, 2>*>(memory + 36) = narrow_pair<Float16>(2048 + one, 2050 + one);
  *reinterpret_cast<Pack<BFloat16, 2>*>(memory + 40) = narrow_pair<BFloat16>(256 + one, 258 + one);
}
)",
          {"primitives"}};
}

}  // namespace vicino::test
