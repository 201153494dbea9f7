// One block takes the two means of a pair of clouds, in a fixed order.
#pragma once

#include "nearest/chamfer_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <Type type>
VICINO_DEVICE void add_means(const ChamferParams& params) {
  using Scalar = Stored<type>;
  __shared__ ChamferSum sums[2][chamfer_threads];
  follow_previous_kernel();
  ChamferSum of_thread[2];
  for (int side = 0; side < 2; ++side)
    of_thread[side] = params.sides[side].sum<Scalar>(blockIdx.x, threadIdx.x, chamfer_threads);
  for (u32 half = chamfer_threads / 2; half > 0; half /= 2) {
    for (int side = 0; side < 2 && threadIdx.x / half == 1; ++side)
      sums[side][threadIdx.x] = of_thread[side];
    __syncthreads();
    for (int side = 0; side < 2 && threadIdx.x < half; ++side)
      of_thread[side].add(sums[side][threadIdx.x + half]);
  }
  if (threadIdx.x == 0) {
    static_cast<Scalar*>(params.distances)[blockIdx.x] =
        of_thread[0].mean<Scalar>() + of_thread[1].mean<Scalar>();
  }
}

}  // namespace vicino::kernels
