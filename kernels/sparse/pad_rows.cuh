// Makes an operand that the tiles can read, from any strides and width.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"

namespace vicino::kernels {

template <int element_bytes>
VICINO_DEVICE void pad_rows(const PadRowsParams& params) {
  using T = Choose<element_bytes == 2, u16, u32>;
  follow_previous_kernel();
  for (i64 i = i64{blockIdx.x} * element_threads + threadIdx.x;
       i < params.rows * params.taps * params.padded; i += i64{gridDim.x} * element_threads) {
    const i64 line = i / params.padded;
    const i64 column = i - line * params.padded;
    static_cast<T*>(params.to)[i] =
        column < params.columns ? params.from.at<T>(line / params.taps, line % params.taps, column)
                                : 0;
  }
}

}  // namespace vicino::kernels
