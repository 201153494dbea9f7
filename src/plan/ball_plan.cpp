#include "plan/ball_plan.hpp"

#include <algorithm>
#include <cmath>

#include "base/ball.hpp"
#include "plan/memory.hpp"

namespace vicino::plan {
namespace {

using namespace kernels;

RowConfig row_config(const PoolProblem& problem, const Rows& features, const void* contiguous) {
  return {.type = problem.feature_type,
          .reduction = problem.reduction,
          .channels = problem.channels,
          .vector = vector_width(features, problem.feature_type, problem.channels, {contiguous}),
          .dense = features.column_stride == 1 && features.row_stride == problem.channels,
          .in_flight = 4};
}

RowConfig gradient_rows(const PoolProblem& problem, const Gradients& gradients) {
  return row_config(problem, {gradients.of_output, 0, 0, problem.channels, 1},
                    gradients.of_features);
}

bool scan_is_faster(const SearchParams& params) {
  const Batch& points = params.points.batch;
  const i64 queries = params.queries.batch.rows;
  const i64 typical = points.rows / std::max(points.clouds, 1);
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  const bool worst_case_is_bearable = points.capacity * queries <= i64{1} << 30;
  if (points.packed && !worst_case_is_bearable) return false;
  return typical <= 1024 || (typical <= 2048 && typical * queries <= 32 << 20);
}

CapMethod cap_method(const BallWork& work) {
  const int cap = work.search.params.cap;
  if (work.in_order) return CapMethod::in_order;
  if (cap == no_cap) return CapMethod::none;
  return cap <= max_queued_cap ? CapMethod::in_queue : CapMethod::recounting;
}

}  // namespace

BallWork pool_work(const PoolProblem& problem) {
  const PoolJob& job = problem.job;
  return {problem.search,
          {job.winners == nullptr ? Collect::values : Collect::winners,
           row_config(problem, job.features, job.values), false},
          problem.deterministic && adds(problem.reduction)};
}

// Fetching needs no atomics, but costs a search for every point. A cap cannot be reversed.
bool fetches_shares(const PoolProblem& problem, const Gradients& gradients) {
  const SearchParams& params = problem.search.params;
  return adds(problem.reduction) && !gradients.deterministic && params.cap == no_cap &&
         params.points.batch.rows <= 8 * i64{params.queries.batch.rows};
}

SearchProblem reversed(const SearchProblem& search) {
  SearchProblem result = search;
  std::swap(result.params.points, result.params.queries);
  std::swap(result.coordinates.points, result.coordinates.queries);
  return result;
}

BallWork sending_work(const PoolProblem& problem, const Gradients& gradients) {
  return {problem.search,
          {Collect::sent_shares, gradient_rows(problem, gradients), gradients.deterministic},
          false};
}

BallWork fetching_work(const SearchProblem& reversed, const PoolProblem& problem,
                       const Gradients& gradients) {
  return {reversed, {Collect::fetched_shares, gradient_rows(problem, gradients), false}, false};
}

BallWork count_work(const SearchProblem& search) {
  constexpr RowConfig unused{Type::float32, Reduction::max, 1, 1, true, 4};
  return {search, {Collect::indices, unused, false}, false};
}

BallWork list_work(const SearchProblem& search) {
  return {search, count_work(search).collector, true};
}

ScanConfig plan_scan(const BallWork& work, int multiprocessors) {
  const SearchParams& params = work.search.params;
  const Rows& xyz = params.points.xyz;
  const bool many = params.queries.batch.rows >= 64 * multiprocessors;
  // These collectors take twice the registers.
  const Collect what = work.collector.what;
  const bool light = what != Collect::winners && what != Collect::sent_shares;
  return {.coordinates = work.search.coordinates,
          .collector = work.collector,
          .dense_points = xyz.row_stride == 3 && xyz.column_stride == 1,
          .warps = many ? (light ? 32 : 16) : 2,
          .queries_per_warp = many ? 4 : 1,
          .in_flight = many ? 4 : 16};
}

GridPlan plan_grid(const BallWork& work, const GridShape* index, int multiprocessors) {
  const SearchParams& params = work.search.params;
  const CoordinateTypes coordinates = work.search.coordinates;
  const int points = params.points.batch.rows;
  const int queries = params.queries.batch.rows;
  const bool many = queries >= 256 * multiprocessors;
  const Collect what = work.collector.what;
  const bool pools = what == Collect::values || what == Collect::fetched_shares;

  GridPlan plan{};
  GridConfig& config = plan.config;
  config.coordinates = coordinates;
  config.collector = work.collector;
  config.cap = cap_method(work);
  config.in_flight = 4;
  RowConfig& rows = config.collector.rows;
  if (many) {
    // Time goes with the warps in flight: small blocks, and few registers where they suffice.
    const bool lean = pools && !work.in_order && coordinates.scalar() == Type::float32 &&
                      rows.type == Type::float32 && rows.dense && rows.vectors_per_lane() == 1;
    config.warps = 8;
    config.resident_blocks = lean ? 6 : 4;
    if (lean && rows.lanes_per_row() == 32) {
      // A load covers only one of these rows, so each warp needs more of them in flight.
      rows.in_flight = 6;
      config.warps = 4;
      config.resident_blocks = 9;
    }
    plan.piece = 256;
  } else {
    // Time goes with the heaviest block: large blocks, and small pieces. A lane has 64 registers,
    // which allow more loads in flight unless a row takes several.
    if (pools && rows.vectors_per_lane() <= 2) rows.in_flight = 8;
    config.warps = 32;
    config.resident_blocks = 1;
    plan.piece = 128;
  }
  plan.queries_per_block = clamp(ceil_div(queries, multiprocessors), 1, 32);
  if (index == nullptr || many) {
    const GridShape shape =
        index != nullptr ? *index : grid_shape(params.limit, coordinates.scalar(), points, queries);
    plan.sort = plan_sort(coordinates, shape, index == nullptr ? &params.points.batch : nullptr,
                          many ? params.queries.batch : Batch{});
  }
  return plan;
}

BallPlan plan_balls(const BallWork& work, const GridShape* index, int multiprocessors) {
  const SearchParams& params = work.search.params;
  if (index == nullptr && std::isfinite(params.limit) && scan_is_faster(params)) {
    return plan_scan(work, multiprocessors);
  }
  return plan_grid(work, index, multiprocessors);
}

const SortPlan* sort_of(const BallPlan& plan) {
  const auto* grid = std::get_if<GridPlan>(&plan);
  return grid != nullptr && grid->sort ? &*grid->sort : nullptr;
}

std::size_t workspace_size(const BallPlan& plan) {
  const SortPlan* sort = sort_of(plan);
  return sort == nullptr ? 0 : sort->size;
}

int launches(const BallPlan& plan) { return sort_of(plan) == nullptr ? 1 : sort_launches + 1; }

}  // namespace vicino::plan
