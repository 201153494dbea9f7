// A whole sparse layer as one call in each direction: convolution, batch norm, residual and
// activation, of which all but the first may be missing.
#pragma once

#include "ops/sparse_block/sparse_norm.hpp"
#include "ops/sparse_conv/sparse_conv.hpp"

namespace vicino::ops {

template <class View>
struct SparseBlockInputs {
  View features;
  View weight;  // (F, taps, C) with any strides, or else contiguous (F, *kernel, C)
  Maybe<View> bias{}, residual{};
  PairTables<View> map;
  NormAndActivation<View> norm{};
  bool autocast = false;  // a float32 weight and bias are rounded to the features' type
  VICINO_FIELDS(SparseBlockInputs, features, weight, bias, residual, map, norm, autocast)
};

template <class View>
struct SparseBlockArgs {
  SparseBlockInputs<View> inputs;
  bool with_sums = false;  // the convolution's result, which a norm's gradient needs
  VICINO_FIELDS(SparseBlockArgs, inputs, with_sums)
};

struct SparseBlock final : Operator {
  template <class View>
  using Args = SparseBlockArgs<View>;
  static constexpr OpInfo info{
      .name = "sparse_block", .outputs = {"values", "statistics", "sums"}, .in_torch = false};

  explicit SparseBlock(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

 private:
  NormPasses::Bind bind_norm() const;

  SparseConv conv_;
  std::optional<NormPasses> norm_;
  int sums_output_ = 0;  // without one of their own, the sums are normalized in place
};

template <class View>
struct SparseBlockGradientArgs {
  View gradient;
  // The bias is not read. Nor is the residual, without an activation.
  SparseBlockInputs<View> inputs;
  Maybe<View> statistics{}, sums{};
  bool of_features = true, of_weight = true, of_bias = false, of_residual = false;
  Maybe<View> lists{};  // that an earlier call on the same tables has returned
  VICINO_FIELDS(SparseBlockGradientArgs, gradient, inputs, statistics, sums, of_features, of_weight,
                of_bias, of_residual, lists)
};

// A gradient that is not wanted is empty. Those of the weight and the bias have the weight's type.
// A GPU that lists the pairs for the weight's gradient returns those lists too.
struct SparseBlockGradient final : Operator {
  template <class View>
  using Args = SparseBlockGradientArgs<View>;
  static constexpr OpInfo info{.name = "sparse_block_backward",
                               .outputs = {"of_gain", "of_shift", "of_residual", "of_features",
                                           "of_weight", "of_bias", "lists"},
                               .in_torch = false,
                               .in_engine = false};

  explicit SparseBlockGradient(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

 private:
  enum Output { of_features = 3, of_weight, of_bias, new_lists };

  // `of_sums` finds the memory for the gradient of the convolution's result, if that is wanted.
  NormPasses::Bind bind_norm(std::function<void*(const Buffers&)> of_sums) const;

  bool has_norm_;  // the convolution's gradients then start from the norm's, not from `gradient`
  std::optional<NormPasses> norm_;
  std::optional<SparseConv> transposed_;
  std::optional<SparseWeightGradient> weight_gradient_;
  decltype(PartOfCall::lists) lists_;
};

}  // namespace vicino::ops
