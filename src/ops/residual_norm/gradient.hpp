// The backward passes of a transformer block's norms and residual connections.
#pragma once

#include "call/prepared.hpp"
#include "general/norm_gradient.hpp"

namespace vicino::ops {

// kernels/general/norm_gradient.hpp has the forward pass.
template <class View>
struct ResidualNormGradientArgs {
  View of_sum, of_normed;  // (N, C)
  View sum, next_weight;   // in the type of `of_sum`
  double next_epsilon = 1e-5;
  Maybe<View> x{}, weight{};  // if the branch is a norm; x is in the type of `of_normed`
  double epsilon = 1e-5;
  Maybe<View> scales{};  // otherwise, (N, 1) float32
  VICINO_FIELDS(ResidualNormGradientArgs, of_sum, of_normed, sum, next_weight, next_epsilon, x,
                weight, epsilon, scales)
};

// `totals` is float32, with a row for each RowSum.
struct ResidualNormGradient final : Operator {
  template <class View>
  using Args = ResidualNormGradientArgs<View>;
  static constexpr OpInfo info{.name = "residual_norm_backward",
                               .outputs = {"of_residual", "of_x", "totals"}};

  explicit ResidualNormGradient(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  kernels::NormGradientConfig config;
  kernels::NormGradientParams params;  // without its outputs
};

}  // namespace vicino::ops
