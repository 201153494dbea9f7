// Layer normalization over the last axis.
#pragma once

#include "ops/strided/rows.hpp"

namespace vicino::ops {

template <class View>
struct LayerNormArgs {
  View x;
  Maybe<View> weight{}, bias{};
  double epsilon = 1e-5;
  Maybe<DType> dtype{};  // of the output; by default that of x
  Into<View> out{};
  VICINO_FIELDS(LayerNormArgs, x, weight, bias, epsilon, dtype, out)
};

struct LayerNorm final : Operator {
  template <class View>
  using Args = LayerNormArgs<View>;
  static constexpr OpInfo info{.name = "layer_norm", .outputs = {"values"}, .in_torch = false};

  explicit LayerNorm(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  NormalizedRows rows;
};

}  // namespace vicino::ops
