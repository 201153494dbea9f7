#include "ops/ball_pool.hpp"

#include <bit>

#include "base/fail.hpp"
#include "cpu/ball_pool.hpp"
#include "cpu/pool_gradient.hpp"
#include "gpu/pool_gradient.hpp"
#include "gpu/recording.hpp"
#include "reference/points.hpp"
#include "vicino/detail/tools.hpp"
#include "vicino/detail/training.hpp"

namespace vicino {
namespace {

int* check_winners(const TensorView& winners, TensorView values) {
  values.dtype = DType::int32;
  int* data = ops::check_output<int>(winners, "winners", values);
  if (std::bit_cast<std::uintptr_t>(data) % 16 != 0)
    fail_value("winners must be aligned to 16 bytes");
  return data;
}

void run(const PoolProblem& problem, const Points& points, const PoolOptions& options,
         const Execution& execution) {
  gpu::record(problem, options.max_neighbors);
  if (problem.search.params.queries.batch.rows == 0) return;
  if (!problem.search.device.is_cuda()) {
    return cpu::ball_pool(problem, ops::on_cpu(problem.search, points));
  }
  const gpu::BallSearch search = ops::on_gpu(problem.search, points, execution);
  ops::check_workspace(execution, gpu::workspace_size(search));
  gpu::ball_pool(problem, search);
}

// The two gradients have the features' and the values' shapes, and stand in for them.
std::pair<PoolProblem, Gradients> backward_problem(const Points& points, const Clouds& queries,
                                                   double radius,
                                                   const detail::GradientTensors& tensors,
                                                   const PoolOptions& options) {
  const PoolOutputs results{tensors.of_output, tensors.counts};
  PoolProblem problem =
      ops::pool_problem(points, queries, tensors.of_features, radius, options, &results);
  if (!adds(problem.reduction)) {
    problem.job.winners = check_winners(tensors.winners, tensors.of_output);
  }
  void* result = ops::check_output(tensors.of_features, "the result", tensors.of_features);
  return {problem, {tensors.of_output.data, result, options.deterministic}};
}

}  // namespace

PoolProblem ops::pool_problem(const Points& points, const Clouds& queries,
                              const TensorView& features, double radius, const PoolOptions& options,
                              const PoolOutputs* outputs) {
  const CheckedPair pair(points, queries);
  const int channels = check_features(features, pair.points.xyz);
  if (options.reduce < Reduce::max || options.reduce > Reduce::mean) {
    fail_value("reduce is ", static_cast<int>(options.reduce),
               "; it must be one of Reduce's values");
  }
  PoolProblem problem{
      .search = search_problem(points, pair, radius, options.closed, options.max_neighbors),
      .job = {rows_of(features, pair.points.clouds.batch.packed), nullptr, nullptr, nullptr},
      .feature_type = kernel_type(features.dtype),
      .channels = channels,
      .reduction = static_cast<kernels::Reduction>(options.reduce),
      .deterministic = options.deterministic};
  if (outputs == nullptr) return problem;
  problem.job.values =
      check_output(outputs->values, "outputs.values", pair.per_query(features.dtype, channels));
  if (outputs->counts) {
    problem.job.counts =
        check_output<int>(*outputs->counts, "outputs.counts", pair.per_query(DType::int32));
  }
  return problem;
}

std::size_t ball_pool_workspace_size(const Points& points, const Clouds& queries,
                                     const TensorView& features, double radius,
                                     const PoolOptions& options) {
  const SearchProblem search =
      ops::pool_problem(points, queries, features, radius, options, nullptr).search;
  return search.device.is_cuda() ? gpu::workspace_size(ops::on_gpu(search, points)) : 0;
}

void ball_pool(const Points& points, const Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options,
               const Execution& execution) {
  run(ops::pool_problem(points, queries, features, radius, options, &outputs), points, options,
      execution);
}

void detail::ball_pool_with_winners(const Points& points, const Clouds& queries,
                                    const TensorView& features, double radius,
                                    const PoolOutputs& outputs, const TensorView& winners,
                                    const PoolOptions& options, const Execution& execution) {
  PoolProblem problem = ops::pool_problem(points, queries, features, radius, options, &outputs);
  if (adds(problem.reduction)) fail_value("a sum or a mean has no winners");
  problem.job.winners = check_winners(winners, outputs.values);
  run(problem, points, options, execution);
}

std::size_t detail::ball_pool_backward_workspace_size(const Points& points, const Clouds& queries,
                                                      double radius, const GradientTensors& tensors,
                                                      const PoolOptions& options) {
  const auto [problem, gradients] = backward_problem(points, queries, radius, tensors, options);
  if (!problem.search.device.is_cuda()) return 0;
  return gpu::workspace_size(problem, gradients, ops::on_gpu(problem.search, points),
                             plan::choose_delivery(problem, gradients));
}

void detail::ball_pool_backward(const Points& points, const Clouds& queries, double radius,
                                const GradientTensors& tensors, const PoolOptions& options,
                                const Execution& execution) {
  const auto [problem, gradients] = backward_problem(points, queries, radius, tensors, options);
  gpu::record(problem, options.max_neighbors, &gradients);
  if (!problem.search.device.is_cuda()) {
    if (!adds(problem.reduction)) return cpu::send_to_winners(problem, gradients);
    return cpu::send_shares(problem, gradients, ops::on_cpu(problem.search, points));
  }
  const gpu::BallSearch search = ops::on_gpu(problem.search, points, execution);
  const plan::Delivery delivery = plan::choose_delivery(problem, gradients);
  ops::check_workspace(execution, gpu::workspace_size(problem, gradients, search, delivery));
  gpu::ball_pool_backward(problem, gradients, search, delivery);
}

int detail::ball_pool_launches(const Points& points, const Clouds& queries,
                               const TensorView& features, double radius,
                               const PoolOptions& options) {
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, nullptr);
  if (!features.device.is_cuda() || problem.search.params.queries.batch.rows == 0) return 0;
  return plan::launches(ops::on_gpu(problem.search, points).plan(plan::pool_work(problem)));
}

void detail::reference_ball_pool(const Clouds& points, const Clouds& queries,
                                 const TensorView& features, double radius,
                                 const PoolOutputs& outputs, const PoolOptions& options) {
  ops::check_tensor(features, "features", Device::cpu(), "the reference");
  reference::ball_pool(ops::pool_problem(points, queries, features, radius, options, &outputs));
}

}  // namespace vicino
