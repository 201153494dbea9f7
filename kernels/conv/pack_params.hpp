// Tiles read channels-last tensors whose groups are whole, aligned chunks. Others are first packed
// into the workspace in that form, in one launch.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

inline constexpr int pack_threads = 256;

struct Packing {
  bool x;
  bool weight;
  // For tf32x3 by wgmma, each pixel of x becomes its high parts and then its low parts. Both are
  // padded to whole rows of 128 bytes.
  bool x_in_parts = false;
  VICINO_FIELDS(Packing, x, weight, x_in_parts)
};

VICINO_INLINE constexpr int part_chunks(const Layer& layer) {
  return round_up(layer.tap_chunks(), panel_bytes / chunk_bytes);
}

// The repacking of one tensor.
struct Repacking {
  Image from;
  void* to;
  int images;  // 0 if the tensor needs no packing
  int height, width;
  int chunks;  // in a pixel, or in each of its parts
  int parts = 1;

  VICINO_INLINE constexpr int pixels() const { return images * height * width; }

  // Threads take a few chunks of a pixel, then the next pixel, which suits both NCHW and NHWC.
  VICINO_INLINE constexpr int lanes() const { return chunks >= 4 ? 4 : clamp(chunks, 1, 2); }
  VICINO_INLINE constexpr int blocks_across() const { return ceil_div(chunks, lanes()); }
  VICINO_INLINE constexpr i64 blocks() const {
    return ceil_div<i64>(pixels(), pack_threads / lanes()) * blocks_across();
  }
  VICINO_INLINE constexpr i64 bytes() const {
    return round_up<i64>(i64{pixels()} * parts * chunks * chunk_bytes, 256);
  }
  VICINO_INLINE constexpr Image result(const Layer& layer) const {
    if (images == 0) return from;
    return {to,
            Strides::channels_last(i64{parts} * chunks * layer.chunk_channels(), height, width)};
  }
};

struct PackParams {
  Repacking x, weight;

  VICINO_INLINE constexpr i64 blocks() const { return x.blocks() + weight.blocks(); }
  VICINO_INLINE constexpr i64 bytes() const { return x.bytes() + weight.bytes(); }
};

struct Packed {
  PackParams pack;
  ConvParams conv;  // on the packed tensors
};

// The workspace may be null when only sizes are wanted.
VICINO_INLINE Packed plan_packing(const Layer& layer, Packing packing, ConvParams params,
                                  void* workspace) {
  const Extent& extent = params.extent;
  Repacking x{params.x,      workspace,    packing.x ? extent.images : 0,
              extent.height, extent.width, layer.groups * layer.tap_chunks()};
  if (packing.x_in_parts) {
    x.chunks = part_chunks(layer);
    x.parts = 2;
  }
  void* rest = workspace == nullptr ? nullptr : static_cast<char*>(workspace) + x.bytes();
  const Repacking weight{params.weight, rest,         packing.weight ? layer.all_filters() : 0,
                         layer.y.taps,  layer.x.taps, layer.tap_chunks()};
  params.x = x.result(layer);
  params.weight = weight.result(layer);
  return {{x, weight}, params};
}

}  // namespace vicino::kernels
