// The Hopper kernel's patches from an input that TMA cannot read, such as one in torch's default
// layout. A thread takes a pixel, with all its loads under way at once, and stores it as TMA would.
#pragma once

#include "conv/hopper_tiles.cuh"

namespace vicino::kernels {

// The input under the filter's first tap, at a place in a patch.
template <HopperConv config>
VICINO_DEVICE Pixel corner_at(const Extent& extent, const Pixel& origin, u32 place) {
  Pixel at;
  if constexpr (config.has_halo()) {
    constexpr int height = config.halo_height(), width = config.halo_width();
    at = Pixel::numbered(place, height, width);
    at = {origin.image + at.image, origin.y + at.y, origin.x + at.x};
  } else {
    at = Pixel::numbered(origin.x + place, extent.out_height, extent.out_width);
  }
  return {at.image, at.y * config.layer.y.stride - extent.pad_top,
          at.x * config.layer.x.stride - extent.pad_left};
}

template <HopperConv config>
VICINO_DEVICE void gather_pixel(const ConvParams& params, const Pixel& at, int first_channel,
                                u32 patch, u32 place) {
  constexpr Layer layer = config.layer;
  constexpr int count = config.step_channels(), chunks = config.row_bytes / chunk_bytes;
  using Word = Choose<layer.type == Type::float32, u32, u16>;
  const Extent& extent = params.extent;
  u32 words[count] = {};
  if (at.image < extent.images && static_cast<u32>(at.y) < extent.height &&
      static_cast<u32>(at.x) < extent.width) {
    const Word* from = &params.x.at<Word>(at, first_channel);
    VICINO_UNROLL
    for (int c = 0; c < count; ++c, from += params.x.strides.channel) {
      if (layer.channels % count == 0 || c < layer.channels - first_channel) words[c] = __ldg(from);
    }
  }
  VICINO_UNROLL
  for (int chunk = 0; chunk < chunks; ++chunk) {
    Pack<u32, 4> packed;
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      const u32* channels = words + (4 * chunk + w) * (count / 32);
      packed.at[w] =
          layer.type == Type::float32 ? to_tf32(channels[0]) : channels[0] | channels[1] << 16;
    }
    shared_at<Pack<u32, 4>>(patch + swizzled(place, chunk, chunks)) = packed;
  }
}

template <HopperConv config>
VICINO_DEVICE void gather_patches(HopperTiles<config>& tiles, u32 thread) {
  constexpr Layer layer = config.layer;
  constexpr u32 places = config.patch_bytes() / config.row_bytes;
  constexpr int each = config.block_patches();
  const ConvParams& params = tiles.params.conv;
  tiles.for_each([&](int tile) {
    const Pixel origins[] = {tiles.origin(tile, 0), tiles.origin(tile, config.patches() - 1)};
#pragma unroll 1
    for (int load = 0; load < config.patch_loads(); ++load) {
      const int tap = constant<config.tap_order()>().first_tap(load % each);
      tiles.patches.fill_by_stores([&](u32 slot) {
#pragma unroll 1
        for (u32 i = thread; i < config.patches() * places; i += config.gathering_threads) {
          const bool second = i >= places;
          const u32 place = second ? i - places : i;
          Pixel at = corner_at<config>(params.extent, second ? origins[1] : origins[0], place);
          at.y += tap / layer.x.taps * layer.y.dilation;
          at.x += tap % layer.x.taps * layer.x.dilation;
          gather_pixel<config>(params, at, tiles.first_channel(load / each),
                               slot + (second ? config.patch_room() : 0), place);
        }
      });
    }
  });
}

}  // namespace vicino::kernels
