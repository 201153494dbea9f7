// All the layers before and after attention in a block of Point Transformer V3, as one launch each.
// They take float16, with 32 or 64 channels. Only the engine's passes make them.
#pragma once

#include "attention/narrow_block.hpp"
#include "ops/residual_norm/residual_norm.hpp"

namespace vicino::ops {

bool is_narrow_block(DType dtype, std::int64_t channels, std::int64_t filters);

// A ResidualNorm, and a linear layer on its second result.
template <class View>
struct BlockHeadArgs {
  ResidualNormArgs<View> norms;
  View wide_weight;
  Maybe<View> wide_bias{};
  VICINO_FIELDS(BlockHeadArgs, norms, wide_weight, wide_bias)
};

struct BlockHead final : Operator {
  template <class View>
  using Args = BlockHeadArgs<View>;
  static constexpr OpInfo info{
      .name = "block_head",
      .outputs = {"sum", "values"},
      .in_torch = false,
      .contiguous = {"x", "residual", "weight", "bias", "next_weight", "next_bias", "wide_weight"}};

  explicit BlockHead(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  Args<TensorView> args;
  kernels::NarrowBlockParams params;  // without its outputs
};

// sum = residual + linear(x), and values = sum + back(activation(wide(layer_norm(sum)))).
template <class View>
struct BlockTailArgs {
  View x, residual, weight;
  Maybe<View> bias{}, norm_weight{}, norm_bias{};
  double epsilon = 1e-5;
  View wide_weight;
  Maybe<View> wide_bias{};
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  View back_weight;
  Maybe<View> back_bias{};
  VICINO_FIELDS(BlockTailArgs, x, residual, weight, bias, norm_weight, norm_bias, epsilon,
                wide_weight, wide_bias, activation, negative_slope, back_weight, back_bias)
};

struct BlockTail final : Operator {
  template <class View>
  using Args = BlockTailArgs<View>;
  static constexpr OpInfo info{
      .name = "block_tail",
      .outputs = {"values"},
      .in_torch = false,
      .contiguous = {"x", "residual", "weight", "wide_weight", "back_weight"}};

  explicit BlockTail(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  Args<TensorView> args;
  kernels::NarrowBlockParams params;  // without its output
  kernels::Finish hidden;
};

}  // namespace vicino::ops
