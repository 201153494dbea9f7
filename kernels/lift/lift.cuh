// Turns depth images into points. One thread a pixel.
#pragma once

#include "lift/lift_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <Type type>
VICINO_DEVICE void lift_pixels(const LiftParams& params) {
  follow_previous_kernel();
  const int pixel = blockIdx.x * lift_threads + threadIdx.x;
  if (pixel < params.pixels) params.lift<Stored<type>>(pixel / params.width, pixel % params.width);
}

}  // namespace vicino::kernels
