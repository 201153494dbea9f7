#include "ops/ball_pool.hpp"

#include "base/fail.hpp"
#include "cpu/ball_pool.hpp"
#include "gpu/recording.hpp"
#include "reference/points.hpp"
#include "vicino/detail/tools.hpp"
#include "vicino/detail/training.hpp"

namespace vicino {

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
      .job = {rows_of(features, pair.points.clouds.batch.packed), nullptr, nullptr},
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
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, &outputs);
  gpu::record(problem, options.max_neighbors);
  if (is_empty(outputs.values)) return;
  if (!features.device.is_cuda())
    return cpu::ball_pool(problem, ops::on_cpu(problem.search, points));
  const gpu::BallSearch search = ops::on_gpu(problem.search, points, execution);
  ops::check_workspace(execution, gpu::workspace_size(search));
  gpu::ball_pool(problem, search);
}

std::size_t detail::ball_pool_backward_workspace_size(const Points& points, const Clouds& queries,
                                                      const TensorView& features, double radius,
                                                      const PoolOptions& options) {
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, nullptr);
  if (!features.device.is_cuda()) return 0;
  return gpu::workspace_size(problem, {nullptr, nullptr, options.deterministic},
                             ops::on_gpu(problem.search, points));
}

void detail::ball_pool_backward(const Points& points, const Clouds& queries,
                                const TensorView& features, double radius,
                                const PoolOutputs& results, const GradientTensors& tensors,
                                const PoolOptions& options, const Execution& execution) {
  if (!results.counts) fail_value("the gradient of ball_pool needs its counts");
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, &results);
  const Gradients gradients{ops::check_output(tensors.of_output, "the gradient", results.values),
                            ops::check_output(tensors.of_features, "the result", features),
                            options.deterministic};
  gpu::record(problem, options.max_neighbors, &gradients);
  if (!features.device.is_cuda()) {
    return cpu::ball_pool_backward(problem, gradients, ops::on_cpu(problem.search, points));
  }
  const gpu::BallSearch search = ops::on_gpu(problem.search, points, execution);
  ops::check_workspace(execution, gpu::workspace_size(problem, gradients, search));
  gpu::ball_pool_backward(problem, gradients, search);
}

detail::PoolReport detail::explain_ball_pool(const Points& points, const Clouds& queries,
                                             const TensorView& features, double radius,
                                             const PoolOptions& options) {
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, nullptr);
  if (problem.search.params.queries.batch.rows == 0) return {"scan", 0};
  if (!features.device.is_cuda()) {
    const bool indexed = std::holds_alternative<PointIndex>(points);
    return {indexed || cpu::choose_grid(problem.search) ? "grid" : "scan", 0};
  }
  const plan::BallPlan plan = ops::on_gpu(problem.search, points).plan(plan::pool_work(problem));
  return {std::holds_alternative<plan::GridPlan>(plan) ? "grid" : "scan", plan::launches(plan)};
}

void detail::reference_ball_pool(const Clouds& points, const Clouds& queries,
                                 const TensorView& features, double radius,
                                 const PoolOutputs& outputs, const PoolOptions& options) {
  ops::check_tensor(features, "features", Device::cpu(), "the reference");
  reference::ball_pool(ops::pool_problem(points, queries, features, radius, options, &outputs));
}

}  // namespace vicino
