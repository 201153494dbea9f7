#include "ops/ball_pool.hpp"

#include <algorithm>

#include "base/ball.hpp"
#include "base/fail.hpp"
#include "cpu/ball_pool.hpp"
#include "gpu/ball_pool.hpp"
#include "ops/point_index.hpp"
#include "reference/ball_pool.hpp"
#include "vicino/detail/tools.hpp"

namespace vicino {
namespace {

bool same_rows(const TensorView& tensor, const TensorView& xyz) {
  return std::equal(xyz.shape.begin(), xyz.shape.begin() + xyz.rank - 1, tensor.shape.begin());
}

int check_features(const TensorView& features, const TensorView& points) {
  ops::check_tensor(features, "features", points.device, "points");
  ops::check_floating(features, "features");
  if (features.rank != points.rank || !same_rows(features, points)) {
    fail_value("features has shape ", shape_of(features), ", but points has shape ",
               shape_of(points), "; it needs one row of channels for each point");
  }
  const std::int64_t channels = features.shape[features.rank - 1];
  if (channels < 1 || channels > ops::max_channels) {
    fail_value("features has ", channels, " channels; it must have from 1 to ", ops::max_channels);
  }
  return static_cast<int>(channels);
}

void check_output(const TensorView& output, const char* name, const TensorView& needed) {
  ops::check_like(output, name, needed, "points");
  if (!is_contiguous(output)) fail_value(name, " has gaps or another order; it must be contiguous");
}

void add_outputs(PoolProblem& problem, const PoolOutputs& outputs, const TensorView& queries) {
  TensorView needed = queries;
  needed.dtype = public_type(problem.feature_type);
  needed.shape[needed.rank - 1] = problem.channels;
  check_output(outputs.values, "outputs.values", needed);
  problem.params.values = outputs.values.data;
  if (!outputs.counts) return;
  needed.dtype = DType::int32;
  --needed.rank;
  check_output(*outputs.counts, "outputs.counts", needed);
  problem.params.counts = static_cast<int*>(outputs.counts->data);
}

// A cap that no cloud can reach is no cap.
int check_cap(const PoolOptions& options, const kernels::Batch& points) {
  if (!options.max_neighbors) return kernels::no_cap;
  const std::int64_t cap = *options.max_neighbors;
  if (cap < 1) fail_value("max_neighbors is ", cap, "; it must be 1 or more");
  return cap < points.capacity ? static_cast<int>(cap) : kernels::no_cap;
}

void check_index(const PointIndex::Data& index, double radius, const TensorView& queries) {
  if (radius > index.radius) {
    fail_value("radius is ", radius, ", but the PointIndex was built for at most ", index.radius);
  }
  if (queries.dtype == DType::float64 && index.points.xyz.dtype != DType::float64) {
    fail_type("queries is float64, but the PointIndex holds ", index.points.xyz.dtype,
              " points; build it from float64 points, or pass float32 queries");
  }
}

template <class Grid>
const Grid* grid_of(const Points& points) {
  const auto* index = std::get_if<PointIndex>(&points);
  return index == nullptr ? nullptr : &std::get<Grid>(index->data().grid);
}

plan::PoolPlan plan_for(const PoolProblem& problem, const Points& points) {
  const auto* index = grid_of<gpu::Grid>(points);
  return plan::plan_pool(problem, index == nullptr ? nullptr : &index->shape,
                         cuda::card(problem.device).multiprocessors);
}

bool has_queries(const PoolProblem& problem) { return problem.params.queries.batch.rows > 0; }

}  // namespace

PoolProblem ops::pool_problem(const Points& points, const Clouds& queries,
                              const TensorView& features, double radius, const PoolOptions& options,
                              const PoolOutputs* outputs) {
  check_radius(radius);
  const auto* index = std::get_if<PointIndex>(&points);
  const CheckedClouds source =
      index != nullptr ? index->data().points : check_clouds(std::get<Clouds>(points), point_names);
  const CheckedClouds centres = check_clouds(queries, query_names);
  check_same_batch(source, centres);
  if (index != nullptr) check_index(index->data(), radius, centres.xyz);
  const int channels = check_features(features, source.xyz);
  if (options.reduce < Reduce::max || options.reduce > Reduce::mean) {
    fail_value("reduce is ", static_cast<int>(options.reduce),
               "; it must be one of Reduce's values");
  }

  const kernels::CoordinateTypes types{kernel_type(source.xyz.dtype),
                                       kernel_type(centres.xyz.dtype)};
  PoolProblem problem{.params = {.points = source.clouds,
                                 .queries = centres.clouds,
                                 .features = rows_of(features, source.clouds.batch.packed),
                                 .limit = ball_limit(radius, options.closed, types.scalar()),
                                 .cap = check_cap(options, source.clouds.batch),
                                 .values = nullptr,
                                 .counts = nullptr},
                      .coordinates = types,
                      .feature_type = kernel_type(features.dtype),
                      .channels = channels,
                      .reduction = static_cast<kernels::Reduction>(options.reduce),
                      .device = features.device};
  if (outputs != nullptr) add_outputs(problem, *outputs, centres.xyz);
  return problem;
}

std::size_t ball_pool_workspace_size(const Points& points, const Clouds& queries,
                                     const TensorView& features, double radius,
                                     const PoolOptions& options) {
  return detail::explain_ball_pool(points, queries, features, radius, options).workspace_size;
}

void ball_pool(const Points& points, const Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options,
               const Execution& execution) {
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, &outputs);
  if (!has_queries(problem)) return;
  if (!problem.device.is_cuda()) return cpu::ball_pool(problem, grid_of<cpu::Grid>(points));
  const plan::PoolPlan plan = plan_for(problem, points);
  ops::check_workspace(execution, plan::workspace_size(plan));
  gpu::ball_pool(problem, plan, grid_of<gpu::Grid>(points), cuda::card(problem.device), execution);
}

detail::PoolReport detail::explain_ball_pool(const Points& points, const Clouds& queries,
                                             const TensorView& features, double radius,
                                             const PoolOptions& options) {
  const PoolProblem problem =
      ops::pool_problem(points, queries, features, radius, options, nullptr);
  if (!has_queries(problem)) return {"scan", 0, 0};
  if (!problem.device.is_cuda()) {
    const bool indexed = std::holds_alternative<PointIndex>(points);
    return {indexed || cpu::choose_grid(problem) ? "grid" : "scan", 0, 0};
  }
  const plan::PoolPlan plan = plan_for(problem, points);
  return {std::holds_alternative<plan::GridPlan>(plan) ? "grid" : "scan", plan::launches(plan),
          plan::workspace_size(plan)};
}

void detail::reference_ball_pool(const Clouds& points, const Clouds& queries,
                                 const TensorView& features, double radius,
                                 const PoolOutputs& outputs, const PoolOptions& options) {
  ops::check_tensor(features, "features", Device::cpu(), "the reference");
  reference::ball_pool(ops::pool_problem(points, queries, features, radius, options, &outputs));
}

}  // namespace vicino
