// The backward passes of norm.hpp.
#pragma once

#include "sparse/norm_thread.cuh"

namespace vicino::kernels {

template <NormConfig config>
VICINO_DEVICE void sum_gradient_stretches(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel();
  const Thread thread(params);
  const NormTerms<config> terms(thread, params);
  typename Thread::Values first{}, second{};
  float count = 0;
  thread.template for_each_row<true, true>([&](int, const auto& row) {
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
VICINO_DEVICE void total_gradients(const SparseNormParams& params) {
  total_stretches(params, [&](int c, const auto& totals) { params.set_gradients(c, totals); });
}

template <NormConfig config>
VICINO_DEVICE void apply_norm_gradient(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel();
  const Thread thread(params);
  const NormTerms<config> terms(thread, params);
  const auto level = thread.for_channels([&](int c) { return params.pull(c).level; });
  const auto tilt = thread.for_channels([&](int c) { return params.pull(c).tilt; });
  thread.template for_each_row<true, true>([&](int number, const auto& row) {
    const auto g = Thread::each([&](int i) { return row.is_site ? terms.gradient(row, i) : 0; });
    thread.store(params.of_residual, params.channels, number, g);
    thread.store(params.out, params.out_columns, number, Thread::each([&](int i) {
                   const float pull = level.at[i] + tilt.at[i] * terms.centred(row, i);
                   return row.is_site ? terms.scale.at[i] * (g.at[i] - pull) : 0;
                 }));
  });
}

}  // namespace vicino::kernels
