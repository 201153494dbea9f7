// Makes an operand that the tiles can read, from any strides and width. A thread writes one chunk.
#pragma once

#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/high_part.cuh"

namespace vicino::kernels {

// blockIdx.y is the tap. Adjacent pairs of threads take adjacent rows if that is how the elements
// lie. Each pair still writes a whole sector.
template <PadRows config>
VICINO_DEVICE void pad_rows(const PadRowsParams& params) {
  using T = Stored<config.type>;
  constexpr int width = chunk_bytes / sizeof(T);
  const BesidePreviousKernel beside(params.beside);
  const i64 i = i64{blockIdx.x} * element_threads + threadIdx.x;
  if (i >= i64{params.rows} * params.chunks) return;
  i64 row = i / params.chunks;
  int chunk = static_cast<int>(i - row * params.chunks);
  if (params.from.rows.row_stride == 1) {
    const int together = 2 - params.chunks % 2;
    const i64 run = i >> (together - 1), across = run / params.rows;
    row = run - across * params.rows;
    chunk = static_cast<int>(across * together + (i & (together - 1)));
  }
  using From = Choose<config.from_float, float, T>;
  From given[width];
  VICINO_UNROLL
  for (int w = 0; w < width; ++w)
    given[w] = params.from.at<From>(row, blockIdx.y, min(chunk * width + w, params.columns - 1));
  Pack<T, width> values;
  VICINO_UNROLL
  for (int w = 0; w < width; ++w) {
    if constexpr (config.from_float) {
      values.at[w] = narrow<T>(given[w]);
    } else {
      values.at[w] = given[w];
    }
    if (chunk * width + w >= params.columns) values.at[w] = {};
  }
  auto* to = static_cast<Pack<T, width>*>(params.to) +
             (row * gridDim.y + blockIdx.y) * params.chunks + chunk;
  if constexpr (config.in_parts) {
    store_parts(values, to[0], to[i64{params.rows} * gridDim.y * params.chunks]);
  } else {
    *to = values;
  }
}

}  // namespace vicino::kernels
