// ball_query and radius_search.
#include "cpu/ball_lists.hpp"

#include "base/fail.hpp"
#include "gpu/recording.hpp"
#include "ops/search.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino {

std::size_t ball_search_workspace_size(const Points& points, const Clouds& queries, double radius,
                                       const BallOptions& options) {
  const SearchProblem problem =
      ops::search_problem(points, {points, queries}, radius, options.closed, {});
  return problem.device.is_cuda() ? gpu::workspace_size(ops::on_gpu(problem, points)) : 0;
}

void ball_query(const Points& points, const Clouds& queries, double radius,
                const BallQueryOutputs& outputs, const BallOptions& options,
                const Execution& execution) {
  const ops::CheckedPair pair(points, queries);
  const int width = check_width(ops::columns_of(outputs.indices), detail::Width::max_neighbors);
  const SearchProblem problem = ops::search_problem(points, pair, radius, options.closed, width);
  kernels::ListJob job{ops::check_output<int>(outputs.indices, "outputs.indices",
                                              pair.per_query(DType::int32, width)),
                       width, nullptr, nullptr};
  if (outputs.counts) {
    job.counts =
        ops::check_output<int>(*outputs.counts, "outputs.counts", pair.per_query(DType::int32));
  }
  gpu::record_lists(problem, false);
  if (is_empty(outputs.indices)) return;
  if (!problem.device.is_cuda()) return cpu::ball_query(job, ops::on_cpu(problem, points));
  const gpu::BallSearch search = ops::on_gpu(problem, points, execution);
  ops::check_workspace(execution, gpu::workspace_size(search));
  gpu::ball_query(job, search);
}

void radius_search(const Points& points, const Clouds& queries, double radius,
                   const RadiusSearchOutputs& outputs, const BallOptions& options,
                   const Execution& execution) {
  const SearchProblem problem =
      ops::search_problem(points, {points, queries}, radius, options.closed, {});
  const TensorView needed(nullptr, DType::int64, {problem.params.queries.batch.rows + 1},
                          problem.device);
  auto* offsets = ops::check_output<kernels::i64>(outputs.offsets, "outputs.offsets", needed);
  if (!outputs.allocate_indices)
    fail_value("outputs.allocate_indices is empty; it must be a function");
  const Allocate allocate = [&](std::int64_t count) {
    const TensorView indices(outputs.allocate_indices(count), DType::int32, {count},
                             problem.device);
    return ops::check_output<int>(indices, "the memory for the indices", indices);
  };
  gpu::record_lists(problem, true);
  if (!problem.device.is_cuda()) {
    return cpu::radius_search(offsets, allocate, ops::on_cpu(problem, points));
  }
  const gpu::BallSearch search = ops::on_gpu(problem, points, execution);
  ops::check_workspace(execution, gpu::workspace_size(search));
  gpu::radius_search(offsets, allocate, search);
}

}  // namespace vicino
