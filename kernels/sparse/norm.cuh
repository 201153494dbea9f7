// The forward passes of norm.hpp.
#pragma once

#include "sparse/norm_thread.cuh"

namespace vicino::kernels {

template <NormConfig config>
VICINO_DEVICE void sum_stretch(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  const Thread thread(params);
  if (params.batches != nullptr && blockIdx.x + blockIdx.y + threadIdx.x == 0) ++*params.batches;
  typename Thread::Values pivot, first{}, second{};
  const auto prepare = [&] { pivot = thread.pivots(); };
  float count = 0;
  thread.template for_each_row<false, false>(prepare, [&](const auto& row) {
    if (!row.is_site) return;
    const auto step = Thread::each([&](int i) { return widen(row.x.at[i]) - pivot.at[i]; });
    count += 1;
    first = Thread::each([&](int i) { return first.at[i] + step.at[i]; });
    second = Thread::each([&](int i) { return fmaf(step.at[i], step.at[i], second.at[i]); });
  });
  thread.store_sums(count, pivot, first, second);
}

template <NormConfig config>
VICINO_DEVICE void sum_stretches(const SparseNormParams& params) {
  follow_previous_kernel(params);
  sum_stretch<config>(params);
}

// `out` may be x.
template <NormConfig config>
VICINO_DEVICE void apply_norm(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel(params);
  if (params.in_one_launch) {
    sum_stretch<config>(params);
    __syncthreads();
  }
  const Thread thread(params);
  const SlabChannel own{params};
  NormTerms<config> terms{params.slope};
  const auto prepare = [&] {
    const float gain = params.gain.get(own.channel, 1);
    const float shift = params.shift.get(own.channel, 0);
    // No thread reads what another block is about to write.
    const bool reads_running = !params.takes_batch || own.writes();
    const MeanAndVariance running = reads_running ? params.running(own.channel) : MeanAndVariance{};
    ChannelTotals<float> totals;
    if (params.takes_batch) {
      SlabChannel::Share share;
      own.load(share);
      totals = own.totals(share, own.totals(share, 0).mean());
    }
    const MeanAndVariance used =
        params.takes_batch ? MeanAndVariance{totals.mean(), totals.variance()} : running;
    own.spread(thread, {used.mean, params.inverse_deviation(used.variance) * gain, shift},
               {&terms.mean, &terms.scale, &terms.shift});
    if (params.takes_batch && own.writes()) params.set_statistics(own.channel, totals, running);
  };
  thread.template for_each_row<config.residual, false>(prepare, [&](const auto& row) {
    thread.store(params.out, params.out_columns, row, Thread::each([&](int i) {
                   return activate(config.activation, terms.before_activation(row, i),
                                   params.slope);
                 }));
  });
}

}  // namespace vicino::kernels
