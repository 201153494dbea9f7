// Copies the input, the weights or both into the form that tiles read. One thread a chunk.
#pragma once

#include "conv/pack_params.hpp"
#include "ptx/launch.cuh"
#include "tile/high_part.cuh"

namespace vicino::kernels {

template <Layer layer, int chunks, bool of_weight, bool in_parts = false>
VICINO_DEVICE void pack_block(const Repacking& tensor, u32 block) {
  constexpr Repacking shape{.chunks = chunks};
  using T = Stored<layer.type>;
  using Chunk = Pack<T, layer.chunk_channels()>;
  const u32 chunk = block % shape.blocks_across() * shape.lanes() + threadIdx.x % shape.lanes();
  const u32 pixel =
      block / shape.blocks_across() * (pack_threads / shape.lanes()) + threadIdx.x / shape.lanes();
  if (chunk >= chunks || pixel >= tensor.pixels()) return;

  const Pixel at = Pixel::numbered(pixel, tensor.height, tensor.width);
  const int group = in_parts ? 0 : chunk / layer.tap_chunks();
  Chunk values{};
  VICINO_UNROLL
  for (int i = 0; i < layer.chunk_channels(); ++i) {
    const int channel = (chunk - group * layer.tap_chunks()) * layer.chunk_channels() + i;
    if (channel < layer.channels) {
      values.at[i] = of_weight ? constant<layer>().template weight<T>(tensor.from, at, channel)
                               : tensor.from.at<T>(at, group * layer.channels + channel);
    }
  }
  Chunk* to = static_cast<Chunk*>(tensor.to) + u64{pixel} * (in_parts ? 2 : 1) * chunks + chunk;
  if constexpr (in_parts) {
    store_parts(values, to[0], to[chunks]);
  } else {
    *to = values;
  }
}

template <Layer layer>
VICINO_DEVICE void pack(const PackParams& params) {
  constexpr int chunks = layer.tap_chunks();
  const auto x_blocks = static_cast<u32>(params.x.blocks());
  follow_previous_kernel();
  if (blockIdx.x < x_blocks) {
    if constexpr (layer.type == Type::float32) {
      if (params.x.parts > 1)
        return pack_block<layer, part_chunks(layer), false, true>(params.x, blockIdx.x);
    }
    pack_block<layer, layer.groups * chunks, false>(params.x, blockIdx.x);
  } else {
    pack_block<layer, chunks, true>(params.weight, blockIdx.x - x_blocks);
  }
}

}  // namespace vicino::kernels
