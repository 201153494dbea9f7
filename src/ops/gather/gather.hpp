// group, weighted sums of groups, their gradient, and interpolate.
#pragma once

#include "gather/gather_params.hpp"
#include "ops/knn/knn.hpp"
#include "points/reference.hpp"

namespace vicino {

struct GatherProblem {
  kernels::GatherParams params;
  kernels::Type type;
  kernels::Weighting weighting = kernels::Weighting::none;
  kernels::Type weight_type = kernels::Type::float32;

  std::int64_t output_rows() const {
    return std::int64_t{params.queries.rows} *
           (weighting == kernels::Weighting::none ? params.width : 1);
  }
};

namespace ops {

// A gather as a part of any call, of which `aligned_like` is the output's address, or null.
// `change(buffers, params)` sets what is known only when it runs.
void add_gather(Prepared& call, const GatherProblem& problem, const void* aligned_like,
                const std::function<void(const Buffers&, kernels::GatherParams&)>& change);

// A gather of every row, into contiguous memory.
GatherProblem copying(const kernels::Batch& batch, const kernels::Rows& rows, int channels,
                      kernels::Type type, void* to);

// Copies channel-first rows, padding included, into the workspace, at the offset that it returns.
std::size_t add_transposition(Prepared& call, const kernels::Batch& batch,
                              const kernels::Rows& rows, int channels, kernels::Type type);

// The strides of either copy.
kernels::Rows contiguous_rows(const kernels::Batch& batch, int channels);

// `group`, or with weights the sum over each query's group.
struct Gather final : Operator {
  // Weights are float32 or float64, contiguous, and shaped like the indices. With `by_distance`,
  // they are squared distances, weighted as by `interpolate`.
  Gather(const vicino::Clouds& features, const vicino::Clouds& indices,
         const std::optional<TensorView>& weights = {}, bool by_distance = false);

  template <class View>
  static std::vector<View> layouts(const View& features, const View& indices, bool weighted) {
    return {layout(indices, indices.rank - weighted, {size_from_end(features, 1)}, features.dtype)};
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GatherProblem problem;  // without its rows
};

// Its output is the features' gradient. `features` stand only for their shape and type.
struct GatherGradient final : Operator {
  GatherGradient(Gather forward, const TensorView& features, const TensorView& of_output,
                 bool deterministic);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;

  GatherProblem problem;  // its rows are the output's gradient
  bool deterministic;
};

struct Interpolate final : Operator {
  Interpolate(const CheckedPair& pair, const TensorView& features);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& /*limits*/) const override {
    return plan_as(needs_tree(nearest.problem));
  }
  std::vector<Prepared> every_plan(const Limits& /*limits*/) const override {
    return {plan_as(false), plan_as(true)};
  }

  Prepared plan_as(bool with_tree) const;

  Knn nearest;
  GatherProblem problem;  // without its indices, weights and rows
};

}  // namespace ops

namespace cpu {

void gather(const GatherProblem& problem);

// Each sum gets its terms in one order, whatever the number of threads.
void gather_backward(const GatherProblem& problem, const Gradients& gradients);

}  // namespace cpu

namespace reference {

std::vector<Sum> gather(const GatherProblem& problem);
std::vector<Sum> gather_backward(const GatherProblem& problem, const void* of_output);

}  // namespace reference
}  // namespace vicino
