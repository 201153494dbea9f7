// activation(batch norm(x) + residual) on the rows of a sparse tensor, and its gradients.
#pragma once

#include "call/prepared.hpp"
#include "sparse/norm.hpp"

namespace vicino {
namespace ops {

// All that follows a layer's product, but the residual. It has torch's meanings.
template <class View>
struct NormAndActivation {
  Maybe<View> gain{}, shift{}, running_mean{}, running_variance{};
  bool takes_batch = false;  // its statistics; the forward pass then updates the running ones
  double epsilon = 1e-5;
  Maybe<View> batches{};     // num_batches_tracked
  Maybe<double> momentum{};  // without it, all batches count alike
  Activation activation = Activation::none;
  double negative_slope = 0.01;
  VICINO_FIELDS(NormAndActivation, gain, shift, running_mean, running_variance, takes_batch,
                epsilon, batches, momentum, activation, negative_slope)

  bool has_norm() const { return takes_batch || running_mean; }
};

// The checked arguments of either direction, for an operator of which these passes are a part.
class NormPasses {
 public:
  // Gives the parameters the memory that a call gets only when it runs.
  using Bind = std::function<void(kernels::SparseNormParams&, const Buffers&)>;

  // `rows` has the type and shape of x, which may not exist yet.
  NormPasses(const TensorView& rows, const Maybe<TensorView>& residual,
             const NormAndActivation<TensorView>& norm, kernels::PaddingMarks padding);

  // For the backward pass. `x` and `statistics` are the forward pass's.
  void take_gradient(const TensorView& gradient, const Maybe<TensorView>& x,
                     const Maybe<TensorView>& statistics, bool of_residual);

  // The batch's mean and variance. Without them it is empty.
  TensorView statistics_layout() const;

  // The gradients of the gain, the shift and the residual. One that is not wanted is empty.
  std::array<TensorView, 3> gradient_layouts() const;

  // These two take the data of those layouts.
  static void bind_statistics(kernels::SparseNormParams& params, void* statistics);
  static void bind_gradients(kernels::SparseNormParams& params, std::span<void* const, 3> data);

  void forward_on_cpu(const Bind& bind, const Buffers& buffers) const;
  void backward_on_cpu(const Bind& bind, const Buffers& buffers) const;
  void plan_forward(Prepared& call, const Limits& limits, const Bind& bind) const;
  void plan_backward(Prepared& call, const Limits& limits, const Bind& bind,
                     bool writes_rows = true) const;

  kernels::NormConfig config;
  kernels::SparseNormParams params;

 private:
  void add_passes(Prepared& call, const cuda::Module& module, const Limits& limits,
                  const Bind& bind, bool sums, bool writes_rows) const;

  TensorView rows_;
};

template <class View>
struct SparseNormArgs {
  View x;
  Maybe<View> sites{}, residual{};  // of the sites, only the clouds are read, to find padding
  NormAndActivation<View> norm{};
  VICINO_FIELDS(SparseNormArgs, x, sites, residual, norm)
};

// It changes its arguments, which an operator of torch's with a gradient may not.
struct SparseNorm final : Operator {
  template <class View>
  using Args = SparseNormArgs<View>;
  static constexpr OpInfo info{
      .name = "sparse_norm", .outputs = {"values", "statistics"}, .in_torch = false};

  explicit SparseNorm(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  NormPasses passes;
};

template <class View>
struct SparseNormGradientArgs {
  View gradient;
  SparseNormArgs<View> forward;
  Maybe<View> statistics{};
  bool of_residual = false;
  VICINO_FIELDS(SparseNormGradientArgs, gradient, forward, statistics, of_residual)
};

struct SparseNormGradient final : Operator {
  template <class View>
  using Args = SparseNormGradientArgs<View>;
  static constexpr OpInfo info{.name = "sparse_norm_backward",
                               .outputs = {"of_gain", "of_shift", "of_residual", "of_x"},
                               .in_torch = false,
                               .in_engine = false};

  explicit SparseNormGradient(const Args<TensorView>& args);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  NormPasses passes;
};

}  // namespace ops

namespace cpu {
void sparse_norm(const kernels::NormConfig& config, kernels::SparseNormParams params);
void sparse_norm_gradient(const kernels::NormConfig& config, kernels::SparseNormParams params);
}  // namespace cpu

}  // namespace vicino
