#include "plan/pool_plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "base/ball.hpp"

namespace vicino::plan {
namespace {

using namespace kernels;

// The widest load, up to 16 bytes, for which every input and output row is aligned.
int vector_width(const PoolProblem& problem) {
  const Rows& features = problem.params.features;
  if (features.column_stride != 1) return 1;
  const auto element = static_cast<u64>(size_of(problem.feature_type));
  const u64 strides = problem.channels | features.cloud_stride | features.row_stride;
  const u64 bytes = std::bit_cast<u64>(features.data) | std::bit_cast<u64>(problem.params.values) |
                    strides * element | 16;
  return static_cast<int>((u64{1} << std::countr_zero(bytes)) / element);
}

RowConfig row_config(const PoolProblem& problem, int in_flight) {
  const Rows& features = problem.params.features;
  return {.type = problem.feature_type,
          .reduction = problem.reduction,
          .channels = problem.channels,
          .vector = vector_width(problem),
          .dense = features.column_stride == 1 && features.row_stride == problem.channels,
          .in_flight = in_flight};
}

// Loads in flight for a lane with 64 registers. Rows that take several loads get fewer.
int deep_loads(const PoolProblem& problem) {
  return row_config(problem, 1).vectors_per_lane() > 2 ? 4 : 8;
}

bool scan_is_faster(const PoolProblem& problem) {
  const Batch& points = problem.params.points.batch;
  const i64 queries = problem.params.queries.batch.rows;
  const i64 typical = points.rows / std::max(points.clouds, 1);
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  const bool worst_case_is_bearable = points.capacity * queries <= i64{1} << 30;
  if (points.packed && !worst_case_is_bearable) return false;
  return typical <= 1024 || (typical <= 2048 && typical * queries <= 32 << 20);
}

const SortPlan* sort_of(const PoolPlan& plan) {
  const auto* grid = std::get_if<GridPlan>(&plan);
  return grid != nullptr && grid->sort ? &*grid->sort : nullptr;
}

}  // namespace

ScanConfig plan_scan(const PoolProblem& problem, int multiprocessors) {
  const Rows& xyz = problem.params.points.xyz;
  const bool many = problem.params.queries.batch.rows >= 64 * multiprocessors;
  return {.coordinates = problem.coordinates,
          .rows = row_config(problem, 4),
          .dense_points = xyz.row_stride == 3 && xyz.column_stride == 1,
          .warps = many ? 32 : 2,
          .queries_per_warp = many ? 4 : 1,
          .in_flight = many ? 4 : 16};
}

GridPlan plan_grid(const PoolProblem& problem, const GridShape* index, int multiprocessors) {
  const PoolParams& params = problem.params;
  const int points = params.points.batch.rows;
  const int queries = params.queries.batch.rows;
  const bool many = queries >= 256 * multiprocessors;

  CapMethod cap = CapMethod::none;
  if (params.cap != no_cap) {
    cap = params.cap <= max_queued_cap ? CapMethod::in_queue : CapMethod::recounting;
  }
  GridPlan plan{};
  GridConfig& config = plan.config;
  config.coordinates = problem.coordinates;
  config.cap = cap;
  config.in_flight = 4;
  if (many) {
    // Time goes with the warps in flight: small blocks, and few registers where they suffice.
    config.rows = row_config(problem, 4);
    const bool lean = problem.coordinates.scalar() == Type::float32 &&
                      problem.feature_type == Type::float32 && config.rows.dense &&
                      config.rows.vectors_per_lane() == 1;
    config.warps = 8;
    config.resident_blocks = lean ? 6 : 4;
    if (lean && config.rows.lanes_per_row() == 32) {
      // A load covers only one of these rows, so each warp needs more of them in flight.
      config.rows.in_flight = 6;
      config.warps = 4;
      config.resident_blocks = 9;
    }
    plan.piece = 256;
  } else {
    // Time goes with the heaviest block: large blocks, and small pieces.
    config.rows = row_config(problem, deep_loads(problem));
    config.warps = 32;
    config.resident_blocks = 1;
    plan.piece = 128;
  }
  plan.queries_per_block = clamp(ceil_div(queries, multiprocessors), 1, 32);
  if (index == nullptr || many) {
    const GridShape shape =
        index != nullptr ? *index
                         : grid_shape(params.limit, problem.coordinates.scalar(), points, queries);
    plan.sort =
        plan_sort(problem.coordinates, shape, index == nullptr ? &params.points.batch : nullptr,
                  many ? params.queries.batch : Batch{});
  }
  return plan;
}

PoolPlan plan_pool(const PoolProblem& problem, const GridShape* index, int multiprocessors) {
  if (index == nullptr && std::isfinite(problem.params.limit) && scan_is_faster(problem)) {
    return plan_scan(problem, multiprocessors);
  }
  return plan_grid(problem, index, multiprocessors);
}

std::size_t workspace_size(const PoolPlan& plan) {
  const SortPlan* sort = sort_of(plan);
  return sort == nullptr ? 0 : sort->size;
}

int launches(const PoolPlan& plan) { return sort_of(plan) == nullptr ? 1 : sort_launches + 1; }

}  // namespace vicino::plan
