// Adds up the parts of a weight's gradient, in order.
#pragma once

#include "ptx/convert.hpp"
#include "ptx/launch.cuh"
#include "sparse/conv_params.hpp"
#include "tile/in_flight.cuh"

namespace vicino::kernels {

// blockIdx.y is the tap. A warp has one fragment.
template <SparseLayer layer>
VICINO_DEVICE void add_weight_parts(const WeightGradientParams& params) {
  using T = Stored<layer.type>;
  constexpr u32 quads = 32 * layer.fragments(), width = layer.fragments_across();
  follow_previous_kernel();
  const u32 i = blockIdx.x * element_threads + threadIdx.x;
  if (i >= quads) return;
  const PartSpan span = params.spans[blockIdx.y];
  float sums[4] = {};
  constexpr int in_flight = quads > 4096 ? 4 : 16;  // wide layers have few parts
  for_each_loaded<in_flight>(
      span.first, span.end, 1, [&](i64 part) { return params.parts[part * quads + i]; },
      [&](const Pack<float, 4>& terms) {
        VICINO_UNROLL
        for (int c = 0; c < 4; ++c) sums[c] += terms.at[c];
      });
  VICINO_UNROLL
  for (int c = 0; c < 4; ++c) {
    const i64 filter = i / 32 / width * 16 + c / 2 * 8 + i % 32 / 4;
    const int channel = i / 32 % width * 8 + i % 4 * 2 + c % 2;
    if (filter < layer.filters && channel < layer.channels)
      params.store<T>((filter * layer.taps + blockIdx.y) * layer.channels + channel, sums[c]);
  }
}

}  // namespace vicino::kernels
