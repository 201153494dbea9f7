// The autotuner's kernels for sparse layers: make inputs, and compute the right answer plainly.
#pragma once

#include "conv/verify.cuh"
#include "sparse/conv_params.hpp"

namespace vicino::kernels {

template <Type type>
VICINO_DEVICE void fill_operand(const VerifyParams& params) {
  fill<Stored<type>>(params);
}

template <SparseLayer layer>
VICINO_DEVICE void plain_sparse_conv(const SparseConvParams& params) {
  using T = Stored<layer.type>;
  for_each_index(u64(params.pairs.rows) * layer.filters, [&](u64 i) {
    const auto row = static_cast<int>(i / layer.filters);
    const auto filter = static_cast<int>(i % layer.filters);
    float sum = 0;
    for (int tap = 0; tap < layer.taps; ++tap) {
      const int input = params.pairs.input_of(tap, row);
      for (int channel = 0; input >= 0 && channel < layer.channels; ++channel) {
        sum += widen(params.features.at<T>(input, channel)) *
               widen(params.weight.at<T>(filter, tap, channel));
      }
    }
    FilterTerms<layer.finish, T, 1> terms;
    terms.load(0, params.bias, filter);
    const T residual = layer.finish.residual ? params.residual.at<T>(row, filter) : T{};
    static_cast<T*>(params.out)[i] =
        narrow<T>(params.pairs.is_padding(row) ? 0 : terms.finished(0, sum, residual));
  });
}

}  // namespace vicino::kernels
