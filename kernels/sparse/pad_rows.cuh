// Makes an operand that the tiles can read, from any strides and width. A thread writes one chunk.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"

namespace vicino::kernels {

// blockIdx.y is the tap. Adjacent threads take adjacent rows if that is how the elements lie.
template <PadRows config>
VICINO_DEVICE void pad_rows(const PadRowsParams& params) {
  using T = Stored<config.type>;
  constexpr int width = chunk_bytes / sizeof(T);
  follow_previous_kernel();
  const i64 i = i64{blockIdx.x} * element_threads + threadIdx.x;
  if (i >= i64{params.rows} * params.chunks) return;
  const bool down = params.from.rows.row_stride == 1;
  const i64 period = down ? params.rows : params.chunks;
  const i64 row = down ? i % period : i / period;
  const int chunk = static_cast<int>(down ? i / period : i % period);
  Pack<T, width> values;
  VICINO_UNROLL
  for (int w = 0; w < width; ++w) {
    const int column = chunk * width + w;
    if (column >= params.columns) {
      values.at[w] = {};
    } else if constexpr (config.from_float) {
      values.at[w] = narrow<T>(params.from.at<float>(row, blockIdx.y, column));
    } else {
      values.at[w] = params.from.at<T>(row, blockIdx.y, column);
    }
  }
  static_cast<Pack<T, width>*>(params.to)[(row * gridDim.y + blockIdx.y) * params.chunks + chunk] =
      values;
}

}  // namespace vicino::kernels
