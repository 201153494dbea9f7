// The forward passes of norm.hpp.
#pragma once

#include "sparse/norm_thread.cuh"

namespace vicino::kernels {

template <NormConfig config>
VICINO_DEVICE void sum_stretches(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel();
  const Thread thread(params);
  if (params.batches != nullptr && blockIdx.x + blockIdx.y + threadIdx.x == 0) ++*params.batches;
  const auto pivot = thread.pivots();
  typename Thread::Values first{}, second{};
  float count = 0;
  thread.template for_each_row<false, false>([&](int, const auto& row) {
    if (!row.is_site) return;
    const auto step = Thread::each([&](int i) { return widen(row.x.at[i]) - pivot.at[i]; });
    count += 1;
    first = Thread::each([&](int i) { return first.at[i] + step.at[i]; });
    second = Thread::each([&](int i) { return fmaf(step.at[i], step.at[i], second.at[i]); });
  });
  thread.store_sums(count, pivot, first, second);
}

template <NormConfig config>
VICINO_DEVICE void total_statistics(const SparseNormParams& params) {
  total_stretches(params, [&](int c, const auto& totals) { params.set_statistics(c, totals); });
}

// `out` may be x.
template <NormConfig config>
VICINO_DEVICE void apply_norm(const SparseNormParams& params) {
  using Thread = NormThread<config>;
  follow_previous_kernel();
  const Thread thread(params);
  const NormTerms<config> terms(thread, params);
  thread.template for_each_row<true, false>([&](int number, const auto& row) {
    thread.store(params.out, params.out_columns, number, Thread::each([&](int i) {
                   const float input = terms.before_activation(row, i);
                   return row.is_site ? activate(config.activation, input, params.slope) : 0;
                 }));
  });
}

}  // namespace vicino::kernels
