// The backward passes of norm.hpp.
#pragma once

#include "sparse/norm_thread.cuh"

namespace vicino::kernels {

template <NormConfig config>
VICINO_DEVICE void sum_gradient_stretch(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  const Thread thread(params);
  const SlabChannel own{params};
  NormTerms<config> terms{params.slope};
  const auto prepare = [&] {
    own.spread(thread,
               {params.mean.get(own.channel, 0), params.scale(own.channel),
                params.shift.get(own.channel, 0)},
               {&terms.mean, &terms.scale, &terms.shift});
  };
  typename Thread::Values first{}, second{};
  float count = 0;
  thread.template for_each_row<config.residual, true>(prepare, [&](const auto& row) {
    if (!row.is_site) return;
    const auto g = Thread::each([&](int i) { return terms.gradient(row, i); });
    count += 1;
    first = Thread::each([&](int i) { return first.at[i] + g.at[i]; });
    second =
        Thread::each([&](int i) { return fmaf(g.at[i], terms.centred(row, i), second.at[i]); });
  });
  thread.store_sums(count, {}, first, second);
}

template <NormConfig config>
VICINO_DEVICE void sum_gradient_stretches(const SparseNormParams& params) {
  follow_previous_kernel(params);
  sum_gradient_stretch<config>(params);
}

template <NormConfig config>
VICINO_DEVICE void apply_norm_gradient(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel(params);
  if (params.in_one_launch) {
    sum_gradient_stretch<config>(params);
    __syncthreads();
  }
  const Thread thread(params);
  const SlabChannel own{params};
  NormTerms<config> terms{params.slope};
  typename Thread::Values level, tilt;
  const auto prepare = [&] {
    const float mean = params.mean.get(own.channel, 0);
    const float spread = params.variance.get(own.channel, 1);
    const float gain = params.gain.get(own.channel, 1);
    const float shift = params.shift.get(own.channel, 0);
    SlabChannel::Share share;
    own.load(share);
    const ChannelTotals<float> totals = own.totals(share, 0);
    const BatchPull batch = params.pull(spread, totals);
    own.spread(thread,
               {mean, params.inverse_deviation(spread) * gain, shift, batch.level, batch.tilt},
               {&terms.mean, &terms.scale, &terms.shift, &level, &tilt});
    if (own.writes()) params.set_gradients(own.channel, totals);
  };
  if (params.out == nullptr && params.of_residual == nullptr) return prepare();
  thread.template for_each_row<config.residual, true>(prepare, [&](const auto& row) {
    const auto g = Thread::each([&](int i) { return terms.gradient(row, i); });
    thread.store(params.of_residual, params.channels, row, g);
    thread.store(params.out, params.out_columns, row, Thread::each([&](int i) {
                   const float pull = fmaf(tilt.at[i], terms.centred(row, i), level.at[i]);
                   return terms.scale.at[i] * (g.at[i] - pull);
                 }));
  });
}

}  // namespace vicino::kernels
