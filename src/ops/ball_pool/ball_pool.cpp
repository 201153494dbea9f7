#include "ops/ball_pool/ball_pool.hpp"

#include "ops/ball_pool/cpu_crowded.hpp"
#include "ops/gather/gather.hpp"

namespace vicino {

using namespace kernels;

ops::Pooling<TensorView> ops::pooling_of(const Points& points, const vicino::Clouds& queries,
                                         double radius, const PoolOptions& options) {
  return {.search = search_of(points, queries),
          .radius = radius,
          .reduce = options.reduce,
          .max_neighbors = options.max_neighbors,
          .closed = options.closed,
          .deterministic = {options.deterministic}};
}

ops::BallPool::BallPool(const Args<TensorView>& args)
    : feature_type(kernel_type(args.features.dtype)),
      reduction(check_choice<Reduction>(args.pooling.reduce, Reduce::mean, "reduce", "Reduce")),
      deterministic(adds(reduction) && args.pooling.deterministic.is_on()) {
  const Pooling<TensorView>& pooling = args.pooling;
  const CheckedPair pair(pooling.search, *this);
  channels = check_features(args.features, pair.points.xyz);
  if (args.with_winners && adds(reduction)) fail_value("a sum or a mean has no winners");
  search = search_problem(pair, pooling.radius, pooling.closed, pooling.max_neighbors);
  features = rows_of(args.features, pair.points.clouds.batch.packed);
  with_stored(feature_type, [&]<class T>(T) {
    const T value =
        std::isnan(args.empty) ? not_a_number<T>() : narrow<T>(static_cast<Widened<T>>(args.empty));
    std::memcpy(&empty, &value, sizeof(value));
  });
  outputs = layouts(args);
}

static PoolTensors tensors_of(const Rows& features, u64 empty, const Buffers& buffers) {
  return {features, buffers.output(0), buffers.output<int>(1), buffers.output<int>(2), empty};
}

PoolProblem ops::BallPool::problem(const Buffers& buffers) const {
  return {search, tensors_of(features, empty, buffers), feature_type, channels, reduction};
}

void ops::BallPool::on_cpu(Buffers& buffers) const {
  const PoolProblem bound = problem(buffers);
  cpu::is_crowded(bound) ? cpu::pool_crowded(bound)
                         : cpu::ball_pool(bound, cpu::BallSearch(search));
}

RowConfig ops::BallPool::row_config(const Rows& rows, const void* result) const {
  return {.type = feature_type,
          .reduction = reduction,
          .channels = channels,
          .vector = vector_width(rows, feature_type, channels, result),
          .dense = rows.column_stride == 1 && rows.row_stride == channels,
          .in_flight = 4};
}

// A strided row costs a sector for each channel, so a copy pays unless few rows will be read.
bool ops::BallPool::copy_pays() const {
  const i64 rows = search.params.points.batch.rows;
  return may_copy && features.column_stride != 1 && channels >= 4 && rows * channels >= 1 << 18 &&
         i64{search.params.queries.batch.rows} * 128 >= rows;
}

// Only a large call can afford the launches of the way that is not taken.
Prepared ops::BallPool::plan(const Limits& limits) const {
  const BallChoice choice = choose_method(search, limits);
  const bool is_large = choice.many && search.params.points.batch.capacity >= 1 << 17;
  if (!is_large || choice.scan || choice.cap != no_cap || !can_use_tree())
    return plan_as(limits, choice);
  return plan_with_tree(limits, choice, 3000.0F * static_cast<float>(channels));
}

Prepared ops::BallPool::plan_as(const Limits& limits, BallChoice choice) const {
  return plan_reading(limits, choice, copy_pays());
}

std::vector<Prepared> ops::BallPool::every_plan(const Limits& limits) const {
  std::vector<Prepared> plans;
  for (const BallChoice& choice : every_method(search)) {
    plans.push_back(plan_reading(limits, choice, false));
    if (features.column_stride != 1) plans.push_back(plan_reading(limits, choice, true));
  }
  if (can_use_tree())
    plans.push_back(plan_with_tree(limits, {.scan = false, .many = true, .cap = no_cap}, 0));
  return plans;
}

Prepared ops::BallPool::plan_reading(const Limits& limits, BallChoice choice, bool a_copy) const {
  Prepared call = blank();
  add_search(call, limits, choice, a_copy);
  return call;
}

void ops::BallPool::add_search(Prepared& call, const Limits& limits, BallChoice choice,
                               bool a_copy) const {
  const Batch& points = search.params.points.batch;
  const std::size_t copy =
      a_copy ? add_transposition(call, points, features, channels, feature_type) : 0;
  const Rows rows = a_copy ? contiguous_rows(points, channels) : features;
  const auto tensors_for = [=, empty = empty](const Buffers& buffers) {
    PoolTensors tensors = tensors_of(rows, empty, buffers);
    if (a_copy) tensors.features.data = buffers.scratch(copy);
    return tensors;
  };
  const CollectorConfig collector{.what = outputs.size() == 3 ? Collect::winners : Collect::values,
                                  .rows = row_config(rows, outputs[0].data),
                                  .reproducible = false};
  if (choice.spread && collector.splits() && !deterministic) {
    add_spread_scan(call, search, limits, collector, tensors_for);
  } else {
    BallPlan(call, search, limits, choice, true).collect(collector, deterministic, tensors_for);
  }
}

std::size_t ball_pool_workspace_size(const Points& points, const vicino::Clouds& queries,
                                     const TensorView& features, double radius,
                                     const PoolOptions& options) {
  return prepare(ops::BallPool({ops::pooling_of(points, queries, radius, options), features}))
      .workspace;
}

void ball_pool(const Points& points, const vicino::Clouds& queries, const TensorView& features,
               double radius, const PoolOutputs& outputs, const PoolOptions& options,
               const Execution& execution) {
  ops::BallPool call({.pooling = ops::pooling_of(points, queries, radius, options),
                      .features = features,
                      .with_counts = true,
                      .empty = options.empty});
  call.bind(0, outputs.values, "outputs.values");
  if (outputs.counts) call.bind(1, *outputs.counts, "outputs.counts");
  // A workspace of 64 bytes a row serves every call, if more slowly.
  if (call.copy_pays()) call.may_copy = prepare(call).workspace <= execution.workspace_size;
  run(call, execution);
}

}  // namespace vicino
