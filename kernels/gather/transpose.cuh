// Copies every row of a batch, padding included, into contiguous memory. Lanes read along the rows
// and write along the channels. blockIdx.y is the slice of channels.
#pragma once

#include "gather/transpose_params.hpp"
#include "ptx/launch.cuh"

namespace vicino::kernels {

template <TransposeConfig config>
VICINO_DEVICE void transpose_rows(const TransposeParams& params) {
  using T = Stored<config.type>;
  constexpr int ways = transpose_threads / transposed_rows;
  constexpr int each = ceil_div(config.width, ways);
  __shared__ T tile[each * ways][transposed_rows + 1];
  const auto& [batch, from, channels, to] = params;
  const int first_row = blockIdx.x * transposed_rows, first_channel = blockIdx.y * config.width;
  const int rows = min(transposed_rows, batch.rows - first_row);
  const int width = min(config.width, channels - first_channel);
  follow_previous_kernel();

  const int lane_row = threadIdx.x % transposed_rows, way = threadIdx.x / transposed_rows;
  const int row = first_row + min(lane_row, rows - 1);
  const int cloud = batch.packed ? 0 : row / batch.capacity;
  const T* start = static_cast<const T*>(from.data) + cloud * from.cloud_stride +
                   (row - cloud * batch.capacity) * from.row_stride;
  T loaded[each];
  VICINO_UNROLL
  for (int i = 0; i < each; ++i)
    loaded[i] = start[(first_channel + min(i * ways + way, width - 1)) * from.column_stride];
  VICINO_UNROLL
  for (int i = 0; i < each; ++i) tile[i * ways + way][lane_row] = loaded[i];
  __syncthreads();

  T* corner = static_cast<T*>(to) + i64{first_row} * channels + first_channel;
  VICINO_UNROLL
  for (int i = 0; i < each; ++i) {
    const u32 place = i * transpose_threads + threadIdx.x;
    const int down = place / config.width, across = place % config.width;
    if ((down < rows) & (across < width)) corner[down * channels + across] = tile[across][down];
  }
}

}  // namespace vicino::kernels
