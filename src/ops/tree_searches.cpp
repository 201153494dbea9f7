#include "ops/tree_searches.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "cpu/tree_searches.hpp"
#include "gpu/recording.hpp"
#include "gpu/sample.hpp"
#include "gpu/tree.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino {

NearestProblem ops::nearest_problem(const CheckedPair& pair, const KnnOutputs* outputs) {
  NearestProblem problem{{}, pair.types(), pair.points.xyz.device};
  kernels::NearestParams& params = problem.params;
  params.points = pair.points.clouds;
  params.queries = pair.queries.clouds;
  if (outputs == nullptr) return problem;
  params.k = check_width(columns_of(outputs->indices), detail::Width::k);
  params.indices = check_output<int>(outputs->indices, "outputs.indices",
                                     pair.per_query(DType::int32, params.k));
  params.distances = check_output(outputs->squared_distances, "outputs.squared_distances",
                                  pair.per_query(public_type(pair.types().scalar()), params.k));
  return problem;
}

SampleProblem ops::sample_problem(const Points& points, const TensorView* indices,
                                  const detail::SampleOptions& options) {
  const CheckedClouds source = check_points(points);
  const kernels::Batch& batch = source.clouds.batch;
  SampleProblem problem{{}, kernel_type(source.xyz.dtype), source.xyz.device};
  kernels::SampleParams& params = problem.params;
  params.points = source.clouds;
  params.start = check_size(options.start, "start", 0, std::max(batch.capacity - 1, 0));
  params.ceiling = options.ceiling;
  params.floor = options.ends_at_duplicates ? 0 : -1;
  if (!(options.ceiling > 0))
    fail_value("the ceiling is ", options.ceiling, "; it must be above 0");
  if (options.starts) {
    const TensorView& starts = *options.starts;
    check_like(starts, "starts", {nullptr, DType::int64, {batch.clouds}, problem.device}, "points");
    params.starts = {starts.data, starts.strides[0], batch.clouds, 0, batch.capacity, false, true};
  }
  if (indices == nullptr) return problem;
  params.count = check_width(columns_of(*indices), detail::Width::count);
  const std::array<std::int64_t, 2> shape{batch.clouds, params.count};
  const bool batched = batch.packed || source.xyz.rank == 3;
  params.indices = check_output<int>(
      *indices, "indices",
      {nullptr, DType::int32, std::span(shape).last(batched ? 2 : 1), problem.device});
  return problem;
}

std::size_t knn_workspace_size(const Points& points, const Clouds& queries) {
  const NearestProblem problem = ops::nearest_problem({points, queries}, nullptr);
  return problem.device.is_cuda() ? plan::plan_nearest(problem).size() : 0;
}

void knn(const Points& points, const Clouds& queries, const KnnOutputs& outputs,
         const Execution& execution) {
  const NearestProblem problem = ops::nearest_problem({points, queries}, &outputs);
  gpu::record(problem);
  if (is_empty(outputs.indices)) return;
  if (!problem.device.is_cuda()) return cpu::knn(problem);
  const plan::NearestPlan plan = plan::plan_nearest(problem);
  ops::check_workspace(execution, plan.size());
  gpu::knn(problem, plan, cuda::card(problem.device), execution);
}

std::size_t farthest_points_workspace_size(const Points& points) {
  const SampleProblem problem = ops::sample_problem(points, nullptr, {});
  return problem.device.is_cuda() ? plan::plan_sample(problem, 1).size() : 0;
}

void farthest_points(const Points& points, const TensorView& indices, std::int64_t start,
                     const Execution& execution) {
  detail::sample_farthest(points, indices, {.start = start}, execution);
}

void detail::sample_farthest(const Points& points, const TensorView& indices,
                             const SampleOptions& options, const Execution& execution) {
  const SampleProblem problem = ops::sample_problem(points, &indices, options);
  gpu::record(problem);
  if (is_empty(indices)) return;
  if (!problem.device.is_cuda()) return cpu::farthest_points(problem);
  const cuda::Card& card = cuda::card(problem.device);
  const plan::SamplePlan plan = plan::plan_sample(problem, card.multiprocessors);
  ops::check_workspace(execution, plan.size());
  gpu::farthest_points(problem, plan, card, execution);
}

}  // namespace vicino
