#pragma once

#include "points/cpu_balls.hpp"
#include "points/gpu_balls.hpp"
#include "points/reference.hpp"

namespace vicino {

struct PoolProblem {
  SearchProblem search;
  kernels::PoolTensors tensors;
  kernels::Type feature_type;
  int channels;
  kernels::Reduction reduction;
};

namespace ops {

// Each includes those before it. A winner is the row of the whole batch that a maximum or a minimum
// came from, which its gradient needs.
enum class PoolResults { values, counts, winners };

struct BallPool final : BallOperator {
  BallPool(const Points& points, const vicino::Clouds& queries, const TensorView& features,
           double radius, const PoolOptions& options, PoolResults results = PoolResults::values);

  template <class View>
  static std::vector<View> layouts(const View& queries, const View& features, PoolResults results) {
    const auto& channels = size_from_end(features, 1);
    std::vector views{per_row(queries, {channels}, features.dtype)};
    if (results >= PoolResults::counts) views.push_back(per_row(queries, {}, DType::int32));
    if (results == PoolResults::winners)
      views.push_back(per_row(queries, {channels}, DType::int32));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan_as(const Limits& limits, BallChoice choice) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // On a GPU, channel-first features may first be copied into rows, in the workspace.
  bool copy_pays() const;
  Prepared plan_reading(const Limits& limits, BallChoice choice, bool a_copy) const;

  PoolProblem problem(const Buffers& buffers) const;

  // For reading `rows`, and writing as many channels to `result`.
  kernels::RowConfig row_config(const kernels::Rows& rows, const void* result) const;

  kernels::Rows features;
  kernels::Type feature_type;
  int channels;
  kernels::Reduction reduction;
  bool deterministic;
  bool may_copy = true;
};

// Its output is the features' gradient. A GPU's queries send that with atomics, or else its points
// fetch it, by a search among the queries.
struct PoolGradient final : Operator {
  // `forward` has the results that training keeps. Its features stand only for their shape and
  // type. A sum or a mean ignores `winners`. All three tensors are contiguous.
  PoolGradient(BallPool forward, const TensorView& features, const TensorView& of_values,
               const TensorView& counts, const TensorView& winners);

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  bool can_fetch(int cap) const;
  Prepared plan_sending(const Limits& limits, BallChoice choice) const;
  Prepared plan_fetching(const Limits& limits, BallChoice of_reversed) const;

  BallPool forward;     // with its outputs bound, and the values' gradient in place of the values
  PoolProblem problem;  // the same
  SearchProblem reversed;
};

}  // namespace ops

namespace cpu {

void ball_pool(const PoolProblem& problem, const BallSearch& search);

// For maxima and minima, and for sums and means. Each sum gets its terms in one order, whatever the
// number of threads.
void send_to_winners(const PoolProblem& problem, const Gradients& gradients);
void send_shares(const PoolProblem& problem, const Gradients& gradients, const BallSearch& search);

}  // namespace cpu

namespace reference {

// Sums are taken in long double.
void ball_pool(const PoolProblem& problem);
std::vector<Sum> ball_pool_backward(const PoolProblem& problem, const void* of_output);

}  // namespace reference
}  // namespace vicino
