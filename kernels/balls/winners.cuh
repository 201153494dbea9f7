// Scatters the gradient of pooled maxima and minima: each element goes to its argmax or argmin.
#pragma once

#include "balls/ball_sizes.cuh"
#include "gather/scatter.cuh"

namespace vicino::kernels {

// An atomic's cost follows the 32-byte sectors that the warp touches, so adjacent lanes take
// adjacent channels. Streaming loads (__ldcs) leave the cache to the gradient being summed.
template <ScatterConfig config>
VICINO_DEVICE void send_tile(const WinnerParams& params, i64 first) {
  using Feature = Stored<config.type>;
  constexpr int in_flight = winner_tile / winner_threads;
  const auto* gradient = static_cast<const Bits<Feature>*>(params.gradient);
  int winners[in_flight];
  Bits<Feature> terms[in_flight];
  VICINO_UNROLL
  for (int i = 0; i < in_flight; ++i) {
    const i64 at = first + i * winner_threads + threadIdx.x;
    winners[i] = at < params.elements ? __ldcs(params.winners + at) : no_index;
    terms[i] = at < params.elements ? __ldcs(gradient + at) : 0;
  }
  const auto first_channel = static_cast<u32>(first % params.channels);
  VICINO_UNROLL
  for (int i = 0; i < in_flight; ++i) {
    if (static_cast<u32>(winners[i]) >= static_cast<u32>(params.points) || terms[i] == 0) continue;
    const u32 channel = (first_channel + i * winner_threads + threadIdx.x) % params.channels;
    scatter<config>(params.scatter, i64{winners[i]} * params.channels + channel,
                    widen(bit_cast<Feature>(terms[i])));
  }
}

template <ScatterConfig config>
VICINO_DEVICE void send_to_winners(const WinnerParams& params) {
  follow_previous_kernel();
  if (params.sizes.counts != nullptr && balls_are_small(params.sizes)) return;
  for (i64 tile = blockIdx.x; tile * winner_tile < params.elements; tile += gridDim.x) {
    send_tile<config>(params, tile * winner_tile);
  }
}

}  // namespace vicino::kernels
