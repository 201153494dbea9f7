// For `optimize` alone: torch's own kernel also writes an index for each maximum.
#pragma once

#include "call/prepared.hpp"
#include "conv/max_pool.hpp"

namespace vicino::ops {

struct MaxPool2d final : Operator {
  using Pair = std::array<std::int64_t, 2>;

  // Both images are channels-last, with whole and aligned chunks in each pixel, and `out` has no
  // gaps. Its size says whether a last, partial window counts.
  MaxPool2d(const TensorView& x, Pair size, Pair stride, Pair padding, const TensorView& out);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::MaxPool window{};
  kernels::MaxPoolParams params{};
};

}  // namespace vicino::ops
