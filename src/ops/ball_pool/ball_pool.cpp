#include "ops/ball_pool/ball_pool.hpp"

namespace vicino {

using namespace kernels;

ops::BallPool::BallPool(const Points& points, const vicino::Clouds& queries,
                        const TensorView& features, double radius, const PoolOptions& options,
                        PoolResults results)
    : feature_type(kernel_type(features.dtype)),
      reduction(check_choice<Reduction>(options.reduce, Reduce::mean, "reduce", "Reduce")),
      deterministic(options.deterministic) {
  const CheckedPair pair(points, queries);
  channels = check_features(features, pair.points.xyz);
  if (results == PoolResults::winners && adds(reduction))
    fail_value("a sum or a mean has no winners");
  search = search_problem(points, pair, radius, options.closed, options.max_neighbors);
  this->features = rows_of(features, pair.points.clouds.batch.packed);
  device = features.device;
  outputs = layouts(pair.queries.xyz, features, results);
}

static PoolTensors tensors_of(const Rows& features, const Buffers& buffers) {
  return {features, buffers.output(0), buffers.output<int>(1), buffers.output<int>(2)};
}

PoolProblem ops::BallPool::problem(const Buffers& buffers) const {
  return {search, tensors_of(features, buffers), feature_type, channels, reduction};
}

void ops::BallPool::on_cpu(Buffers& buffers) const {
  cpu::ball_pool(problem(buffers), cpu::BallSearch(search));
}

RowConfig ops::BallPool::row_config(const Rows& rows, const void* result) const {
  return {.type = feature_type,
          .reduction = reduction,
          .channels = channels,
          .vector = vector_width(rows, feature_type, channels, result),
          .dense = rows.column_stride == 1 && rows.row_stride == channels,
          .in_flight = 4};
}

Prepared ops::BallPool::plan_as(const Limits& limits, BallChoice choice) const {
  Prepared call = blank();
  const CollectorConfig collector{.what = outputs.size() == 3 ? Collect::winners : Collect::values,
                                  .rows = row_config(features, outputs[0].data),
                                  .reproducible = false};
  BallPlan(call, search, limits, choice)
      .collect(collector, deterministic && adds(reduction),
               [rows = features](const Buffers& buffers) { return tensors_of(rows, buffers); });
  return call;
}

std::size_t ball_pool_workspace_size(const Points& points, const vicino::Clouds& queries,
                                     const TensorView& features, double radius,
                                     const PoolOptions& options) {
  return prepare(ops::BallPool(points, queries, features, radius, options)).workspace;
}

void ball_pool(const Points& points, const vicino::Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options,
               const Execution& execution) {
  ops::BallPool call(points, queries, features, radius, options, ops::PoolResults::counts);
  call.bind(0, outputs.values, "outputs.values");
  if (outputs.counts) call.bind(1, *outputs.counts, "outputs.counts");
  run(call, execution);
}

}  // namespace vicino
