// sum = residual + layer_norm(x), and normed = layer_norm(sum): the start of a block of Point
// Transformer V3. A GPU needs one launch for the three.
#pragma once

#include "ops/layer_norm/layer_norm.hpp"

namespace vicino::ops {

template <class View>
struct ResidualNormArgs {
  View x, residual;  // (N, C), and the sum has the residual's type
  Maybe<View> weight{}, bias{};
  double epsilon = 1e-5;
  Maybe<View> next_weight{}, next_bias{};
  double next_epsilon = 1e-5;
  Maybe<DType> dtype{};  // of `normed`; by default that of the sum
  VICINO_FIELDS(ResidualNormArgs, x, residual, weight, bias, epsilon, next_weight, next_bias,
                next_epsilon, dtype)
};

struct ResidualNorm final : Operator {
  template <class View>
  using Args = ResidualNormArgs<View>;
  static constexpr OpInfo info{
      .name = "residual_norm",
      .outputs = {"sum", "normed"},
      .in_torch = false,
      .contiguous = {"x", "residual", "weight", "bias", "next_weight", "next_bias"}};

  static constexpr int max_channels = 1024;  // which a warp keeps in registers

  explicit ResidualNorm(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  TensorView residual;
  NormalizedRows first, second;  // the second's input is still the residual, which is like the sum
};

}  // namespace vicino::ops
