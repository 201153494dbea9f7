// The shape of the stem kernel, for inputs of up to 8 channels.
//
// So few channels would leave most of each tap empty. Instead a block keeps a patch of the input in
// shared memory, at 4 or 8 channels a pixel, and k runs over the chunks under each row of the
// filter. ldmatrix reads the overlapping windows straight from the patch.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

struct StemConv {
  static constexpr int width = 16;  // output pixels in a row of a tile

  Layer layer;
  Tile tile;  // k is 16, and there is one stage
  VICINO_FIELDS(StemConv, layer, tile)

  // Two pixels share a chunk if every window starts at a whole one.
  VICINO_INLINE constexpr int pixels_per_chunk() const {
    return layer.channels <= 4 && layer.x.stride % 2 == 0 && layer.x.dilation == 1 ? 2 : 1;
  }
  VICINO_INLINE constexpr int unit() const { return 8 / pixels_per_chunk(); }
  VICINO_INLINE constexpr int row_chunks() const {
    return ceil_div(layer.x.taps, pixels_per_chunk());
  }
  VICINO_INLINE constexpr int k_chunks() const { return layer.y.taps * row_chunks(); }
  VICINO_INLINE constexpr int steps() const { return ceil_div(k_chunks(), 2); }

  VICINO_INLINE constexpr int rows() const { return tile.m / width; }
  VICINO_INLINE constexpr int patch_height() const { return layer.y.span(rows()); }
  VICINO_INLINE constexpr int patch_width() const {
    return round_up(layer.x.span(width), pixels_per_chunk());
  }
  VICINO_INLINE constexpr int pixels_per_thread() const {
    return ceil_div(patch_height() * patch_width(), tile.threads);
  }

  // In the patch, from a window's corner to its k-th chunk.
  VICINO_INLINE constexpr int bytes_to(int y, int x) const {
    return (y * patch_width() + x) * unit() * 2;
  }
  VICINO_INLINE constexpr int chunk_offset(int k) const {
    return bytes_to(k / row_chunks() * layer.y.dilation,
                    k % row_chunks() * pixels_per_chunk() * layer.x.dilation);
  }

  // How many of the k-th chunk's four words lie under the filter.
  VICINO_INLINE constexpr int words_in(int k) const {
    if (k >= k_chunks()) return 0;
    return (k % row_chunks() + 1) * pixels_per_chunk() > layer.x.taps ? 2 : 4;
  }

  // Shared memory holds a tile of weights for each step, then the patch.
  VICINO_INLINE constexpr int step_bytes() const { return tile.n * tile.row_bytes(); }
  VICINO_INLINE constexpr int patch_at() const { return steps() * step_bytes(); }
  VICINO_INLINE constexpr int shared_bytes() const {
    return patch_at() + bytes_to(patch_height(), 0);
  }

  VICINO_INLINE constexpr int block_threads() const { return tile.threads; }
  VICINO_INLINE constexpr int registers() const {
    return tile.sums_per_thread() + pixels_per_thread() * unit() / 2 + 64;
  }
  VICINO_INLINE constexpr int resident_blocks() const {
    return clamp(65536 / (registers() * tile.threads), 1, 1024 / tile.threads);
  }
  VICINO_INLINE constexpr int strips(const Extent& extent) const {
    return ceil_div(extent.out_width, width);
  }
  VICINO_INLINE constexpr int bands(const Extent& extent) const {
    return ceil_div(extent.out_height, rows());
  }
  VICINO_INLINE constexpr int tiles_down(const Extent& extent) const {
    return extent.images * bands(extent) * strips(extent);
  }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.filters, tile.n); }

  // Blocks are persistent: each keeps its filters, and takes tiles of pixels in turn.
  VICINO_INLINE constexpr int blocks(const Extent& extent, int multiprocessors) const {
    return tiles_across() *
           clamp(multiprocessors * resident_blocks() / tiles_across(), 1, tiles_down(extent));
  }
};

}  // namespace vicino::kernels
