// out = activation(x * weight transposed + bias + residual), as a 1x1 convolution of a line of
// pixels.
#pragma once

#include "ops/conv2d/conv2d.hpp"

namespace vicino::ops {

template <class View>
struct LinearArgs {
  View x;       // (M, K)
  View weight;  // (N, K)
  Maybe<View> bias{};
  EngineOnly<View> affine{};  // as conv2d's
  Maybe<View> residual{};
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  bool tf32 = false;
  Into<View> out{};  // with any strides
  cpu::KeptWeights* kept = nullptr;
  VICINO_FIELDS(LinearArgs, x, weight, bias, affine, residual, activation, negative_slope, tf32,
                out, kept)
};

struct Linear final : Operator {
  template <class View>
  using Args = LinearArgs<View>;
  static constexpr OpInfo info{.name = "linear", .outputs = {"values"}, .in_torch = false};

  explicit Linear(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {layout(args.x, 1, {args.weight.shape[0]}, args.x.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  ConvProblem problem{};
  cpu::KeptWeights* kept;
};

}  // namespace vicino::ops
