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

// What pooling and its gradient both need to know.
template <class View>
struct Pooling {
  Search<View> search;
  double radius;
  Reduce reduce = Reduce::max;
  Maybe<SizeOf<View>> max_neighbors{};
  bool closed = true;
  Deterministic deterministic{};
  VICINO_FIELDS(Pooling, search, radius, reduce, max_neighbors, closed, deterministic)
};

template <class View>
struct PoolArgs {
  Pooling<View> pooling;
  View features;
  bool with_counts = false;
  // A winner is the row of the whole batch that a maximum or a minimum came from. The gradient
  // needs them, and the counts, which come with them.
  bool with_winners = false;
  double empty = 0;
  VICINO_FIELDS(PoolArgs, pooling, features, with_counts, with_winners, empty)
};

Pooling<TensorView> pooling_of(const Points& points, const vicino::Clouds& queries, double radius,
                               const PoolOptions& options);

struct BallPool final : BallOperator {
  template <class View>
  using Args = PoolArgs<View>;
  static constexpr OpInfo info{.name = "ball_pool", .outputs = {"values", "counts", "winners"}};

  explicit BallPool(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    const View& queries = args.pooling.search.queries;
    const auto& channels = size_from_end(args.features, 1);
    std::vector views{per_row(queries, {channels}, args.features.dtype)};
    if (args.with_counts || args.with_winners) views.push_back(per_row(queries, {}, DType::int32));
    if (args.with_winners) views.push_back(per_row(queries, {channels}, DType::int32));
    return views;
  }

  void on_cpu(Buffers& buffers) const override;
  Prepared plan(const Limits& limits) const override;
  Prepared plan_as(const Limits& limits, BallChoice choice) const override;
  std::vector<Prepared> every_plan(const Limits& limits) const override;

  // On a GPU, channel-first features may first be copied into rows, in the workspace.
  bool copy_pays() const;
  Prepared plan_reading(const Limits& limits, BallChoice choice, bool a_copy) const;
  void add_search(Prepared& call, const Limits& limits, BallChoice choice, bool a_copy) const;

  // A grid without a cap, or the tree if the GPU finds that the mean ball has `least_size` points.
  bool can_use_tree() const;
  Prepared plan_with_tree(const Limits& limits, BallChoice choice, float least_size) const;

  PoolProblem problem(const Buffers& buffers) const;

  // For reading `rows`, and writing as many channels to `result`.
  kernels::RowConfig row_config(const kernels::Rows& rows, const void* result) const;

  kernels::Rows features;
  kernels::Type feature_type;
  int channels;
  kernels::Reduction reduction;
  kernels::u64 empty = 0;  // as PoolTensors has it
  bool deterministic;
  bool may_copy = true;
};

template <class View>
struct PoolGradientArgs {
  Pooling<View> pooling;
  View gradient;  // of the values
  View counts;
  Maybe<View> winners{};  // of a maximum or a minimum
  VICINO_FIELDS(PoolGradientArgs, pooling, gradient, counts, winners)
};

// On a GPU, either the queries send the features' gradient with atomics, or the points fetch it, by
// a search among the queries.
struct PoolGradient final : Operator {
  template <class View>
  using Args = PoolGradientArgs<View>;
  static constexpr OpInfo info{.name = "ball_pool_backward",
                               .outputs = {"of_features"},
                               .contiguous = {"gradient", "counts", "winners"}};

  explicit PoolGradient(const Args<TensorView>& args);

  template <class View>
  static std::vector<View> layouts(const Args<View>& args) {
    return {per_row(args.pooling.search.among.points, {size_from_end(args.gradient, 1)},
                    args.gradient.dtype)};
  }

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
