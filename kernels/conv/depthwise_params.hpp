// The shape of the depthwise kernel. A thread computes a few rows of four pixels, for a few
// adjacent channels, and loads and widens each input under them once. A block shares its channels'
// weights.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

struct DepthwiseConv {
  static constexpr int columns = 4;

  Layer layer;
  int rows;
  int width;     // channels of a thread
  int channels;  // of a block
  int threads;
  VICINO_FIELDS(DepthwiseConv, layer, rows, width, channels, threads)

  VICINO_INLINE constexpr int lanes() const { return channels / width; }
  VICINO_INLINE constexpr int block_tiles() const { return threads / lanes(); }
  VICINO_INLINE constexpr int input_rows() const { return layer.y.span(rows); }
  VICINO_INLINE constexpr int input_columns() const { return layer.x.span(columns); }

  // The rows whose loads are under way at once.
  VICINO_INLINE constexpr int rows_ahead() const {
    const int registers = input_columns() * ceil_div(width * size_of(layer.type), 4);
    return clamp(40 / registers, 1, input_rows());
  }

  // Shared memory has a row of widened weights for each tap, padded against bank conflicts.
  VICINO_INLINE constexpr int weight_pitch() const { return channels + width; }
  VICINO_INLINE constexpr int shared_bytes() const { return 4 * layer.taps() * weight_pitch(); }

  VICINO_INLINE constexpr int block_threads() const { return threads; }
  VICINO_INLINE constexpr int resident_blocks() const { return clamp(384 / threads, 1, 12); }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.groups, channels); }
  VICINO_INLINE static constexpr int strips(const Extent& extent) {
    return ceil_div(extent.out_width, columns);
  }
  VICINO_INLINE constexpr int bands(const Extent& extent) const {
    return ceil_div(extent.out_height, rows);
  }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return ceil_div<i64>(extent.images * bands(extent) * strips(extent), block_tiles()) *
           tiles_across();
  }
};

}  // namespace vicino::kernels
