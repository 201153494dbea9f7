// The shape of the kernel for many narrow groups, each with as many filters as channels.
//
// A block keeps a patch of several groups' channels in shared memory. Each eight filters multiply
// only their own group's chunks of it, which ldmatrix reads in place. One weight matrix with zeros
// between the groups would be simpler, but would spread a NaN from one group to the others.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

struct GroupedConv {
  Layer layer;
  Tile tile;        // its rows are a strip of pixels; k is 16, and there is one stage
  bool short_taps;  // the weight has four channels a tap, with no padding
  VICINO_FIELDS(GroupedConv, layer, tile, short_taps)

  // Groups of four channels come in pairs.
  VICINO_INLINE constexpr bool pairs() const { return layer.channels == 4; }

  VICINO_INLINE constexpr int rows() const { return tile.m / strip_width; }
  VICINO_INLINE constexpr int patch_height() const { return layer.y.span(rows()); }
  VICINO_INLINE constexpr int patch_width() const { return layer.x.span(strip_width); }

  // Shared memory holds the weights, then the patch. Rows of both are an odd number of chunks
  // apart, which spreads them over the banks.
  VICINO_INLINE constexpr int k_bytes() const { return short_taps ? 8 : chunk_bytes; }
  VICINO_INLINE constexpr int filter_bytes() const {
    return (short_taps ? layer.taps() : layer.k_chunks() | 1) * k_bytes();
  }
  VICINO_INLINE constexpr int pixel_bytes() const { return 2 * tile.n + chunk_bytes; }
  VICINO_INLINE constexpr int patch_at() const { return tile.n * filter_bytes(); }
  VICINO_INLINE constexpr int bytes_to(int y, int x) const {
    return (y * patch_width() + x) * pixel_bytes();
  }
  VICINO_INLINE constexpr int shared_bytes() const {
    return patch_at() + bytes_to(patch_height(), 0);
  }

  // In the patch, from a group's first channel at a window's corner to its k-th chunk.
  VICINO_INLINE constexpr int chunk_offset(int k) const {
    const int tap = k / layer.tap_chunks();
    return bytes_to(tap / layer.x.taps * layer.y.dilation, tap % layer.x.taps * layer.x.dilation) +
           k % layer.tap_chunks() * chunk_bytes;
  }

  VICINO_INLINE constexpr int block_threads() const { return tile.threads; }
  VICINO_INLINE constexpr int resident_blocks() const {
    return (pairs() && tile.sums_per_thread() > 32 ? 384 : 512) / tile.threads;
  }
  VICINO_INLINE constexpr int tiles_across() const { return ceil_div(layer.all_filters(), tile.n); }
  VICINO_INLINE static constexpr int strips(const Extent& extent) {
    return ceil_div(extent.out_width, strip_width);
  }
  VICINO_INLINE constexpr int bands(const Extent& extent) const {
    return ceil_div(extent.out_height, rows());
  }
  VICINO_INLINE constexpr i64 blocks(const Extent& extent, int /*multiprocessors*/ = 0) const {
    return i64{extent.images} * bands(extent) * strips(extent) * tiles_across();
  }
};

}  // namespace vicino::kernels
