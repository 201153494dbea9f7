// The shapes of the two kernels for layers that cannot fill a tile: with few pixels, or few
// filters.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

// A 1x1 layer on a few pixels, such as a classifier's head, is bound by the latency of reading its
// weight. So a block takes only a few filters, its warps split the channels, and each lane loads
// its operands straight from global memory, all at once and from any strides.
struct FewPixelsConv {
  static constexpr int pixels = 16;  // of a block

  Layer layer;
  int filters;  // of a block, in fragments of 8
  int threads;
  bool by_mma;
  bool x_in_chunks, weight_in_chunks;  // otherwise it is loaded an element at a time
  VICINO_FIELDS(FewPixelsConv, layer, filters, threads, by_mma, x_in_chunks, weight_in_chunks)

  VICINO_INLINE constexpr int warps() const { return threads / 32; }
  VICINO_INLINE constexpr int fragments() const { return filters / 8; }

  // In a step, a warp loads four chunks of each row. A turn's steps are in flight together.
  VICINO_INLINE constexpr int warp_steps() const {
    return ceil_div(layer.tap_chunks(), 4 * warps());
  }
  VICINO_INLINE constexpr int steps_at_once() const {
    const int loads = 2 + (by_mma ? fragments() : filters);
    return clamp((x_in_chunks && weight_in_chunks ? 20 : 8) / loads, 1, warp_steps());
  }
  VICINO_INLINE constexpr int turns() const { return ceil_div(warp_steps(), steps_at_once()); }

  VICINO_INLINE constexpr int block_threads() const { return threads; }
  VICINO_INLINE static constexpr int resident_blocks() { return 1; }
  VICINO_INLINE constexpr int shared_bytes() const { return threads * fragments() * 16; }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.filters, filters); }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return i64{ceil_div(extent.out_pixels(), pixels)} * tiles_across();
  }
};

// A group of up to 8 filters, such as a detector's last layer, is bound by reading its input. So a
// block loads a patch of one group once. A warp takes a few rows of 16 pixels, and each row that it
// reads from the patch serves all the filter's rows.
struct FewFiltersConv {
  static constexpr int warps = 4;
  static constexpr int width = 16;

  Layer layer;
  int warp_rows;
  VICINO_FIELDS(FewFiltersConv, layer, warp_rows)

  VICINO_INLINE constexpr int rows() const { return warps * warp_rows; }
  VICINO_INLINE constexpr int patch_height() const { return layer.y.span(rows()); }
  VICINO_INLINE constexpr int patch_width() const { return layer.x.span(width); }

  // Shared memory holds the weights, then the patch. Rows of both are an odd number of chunks
  // apart, which spreads them over the banks.
  VICINO_INLINE constexpr int filter_bytes() const { return (layer.k_chunks() | 1) * chunk_bytes; }
  VICINO_INLINE constexpr int patch_at() const { return layer.filters * filter_bytes(); }
  VICINO_INLINE constexpr int bytes_to(int y, int x) const {
    return (y * patch_width() + x) * (layer.tap_chunks() | 1) * chunk_bytes;
  }
  VICINO_INLINE constexpr int shared_bytes() const {
    return patch_at() + bytes_to(patch_height(), 0);
  }

  VICINO_INLINE static constexpr int block_threads() { return 32 * warps; }
  VICINO_INLINE static constexpr int resident_blocks() { return 6; }
  VICINO_INLINE static constexpr int strips(const Extent& extent) {
    return ceil_div(extent.out_width, width);
  }
  VICINO_INLINE constexpr int bands(const Extent& extent) const {
    return ceil_div(extent.out_height, rows());
  }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return i64{extent.images} * bands(extent) * strips(extent) * layer.groups;
  }
};

}  // namespace vicino::kernels
