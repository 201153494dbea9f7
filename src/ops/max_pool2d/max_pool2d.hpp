// For `optimize` alone: torch's own kernel also writes an index for each maximum.
#pragma once

#include "call/prepared.hpp"
#include "conv/max_pool.hpp"

namespace vicino::ops {

// Both images are channels-last, with whole and aligned chunks in each pixel, and `out` has no
// gaps. Its size says whether a last, partial window counts.
template <class View>
struct MaxPoolArgs {
  View x;
  std::array<std::int64_t, 2> size{}, stride{}, padding{};
  Into<View> out{};
  VICINO_FIELDS(MaxPoolArgs, x, size, stride, padding, out)
};

struct MaxPool2d final : Operator {
  template <class View>
  using Args = MaxPoolArgs<View>;
  static constexpr OpInfo info{.name = "max_pool2d", .outputs = {"values"}, .in_torch = false};

  explicit MaxPool2d(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::MaxPool window{};
  kernels::MaxPoolParams params{};
};

}  // namespace vicino::ops
