// Adds up the parts of a weight's gradient, in order.
#pragma once

#include "ptx/convert.hpp"
#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"

namespace vicino::kernels {

// blockIdx.y is the tap. A thread has four channels of one filter.
template <SparseLayer layer>
VICINO_DEVICE void add_weight_parts(const WeightGradientParams& params) {
  using T = Stored<layer.type>;
  constexpr u32 quads = round_up(layer.channels, 8) / 4;
  follow_previous_kernel();
  const u32 i = blockIdx.x * element_threads + threadIdx.x;
  if (i >= layer.filters * quads) return;
  const auto [first, end] =
      params.lists.sizes[blockIdx.y] > 0 ? params.spans[blockIdx.y] : PartSpan{};
  const auto* parts = reinterpret_cast<const Pack<float, 4>*>(params.parts) + i;
  float sums[4] = {};
#pragma unroll 16
  for (i64 part = first; part < end; ++part) {
    const Pack<float, 4> terms = parts[part * layer.filters * quads];
    VICINO_UNROLL
    for (int c = 0; c < 4; ++c) sums[c] += terms.at[c];
  }
  const i64 row = (i64{i / quads} * layer.taps + blockIdx.y) * layer.channels;
  VICINO_UNROLL
  for (int c = 0; c < 4; ++c) {
    const int channel = i % quads * 4 + c;
    if (channel < layer.channels) params.store<T>(row + channel, sums[c]);
  }
}

}  // namespace vicino::kernels
