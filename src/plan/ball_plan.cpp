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

struct BlockShape {
  int warps;
  int resident;  // on one multiprocessor
  int rows_in_flight;
};

// It loads a row of winners beside each row of the gradient.
bool fetches_wins(const CollectorConfig& collector) {
  return collector.what == Collect::fetched_shares && !adds(collector.rows.reduction);
}

// With many queries, time goes with the warps in flight: small blocks, and few registers where they
// suffice.
BlockShape shape_for_many(const BallWork& work) {
  const auto& [what, rows, reproducible] = work.collector;
  const bool lean = what != Collect::sent_shares && what != Collect::indices && !work.in_order &&
                    work.search.coordinates.scalar() == Type::float32 &&
                    rows.type == Type::float32 && rows.dense && rows.vectors_per_lane() == 1;
  if (fetches_wins(work.collector)) return {8, lean ? 5 : 4, 2};
  if (!lean) return {8, 4, 4};
  // A load covers only one of these rows, so each warp needs more of them in flight.
  if (rows.lanes_per_row() == 32) return {4, 9, 6};
  if (what == Collect::fetched_shares) return {4, 12, 2};
  return {8, what == Collect::values ? 6 : 4, 4};
}

// With few, it goes with the heaviest block: large blocks, and small pieces. A lane has 64
// registers, which allow more loads in flight unless a row takes several.
BlockShape shape_for_few(const BallWork& work) {
  const auto& [what, rows, reproducible] = work.collector;
  if (what == Collect::sent_shares) return {16, 2, 4};
  if (fetches_wins(work.collector)) return {32, 1, 2};
  return {32, 1, what == Collect::values && rows.vectors_per_lane() <= 2 ? 8 : 4};
}

}  // namespace

BallWork pool_work(const PoolProblem& problem) {
  const PoolJob& job = problem.job;
  return {problem.search,
          {job.winners == nullptr ? Collect::values : Collect::winners,
           row_config(problem, job.features, job.values), false},
          problem.deterministic && adds(problem.reduction)};
}

// A cap cannot be reversed, and the order of a ball's points varies. A maximum may yet be sent,
// into a result that must then be wide enough for sums.
bool can_fetch(const PoolProblem& problem, const Gradients& gradients) {
  return !gradients.deterministic && problem.search.params.cap == no_cap &&
         (adds(problem.reduction) || size_of(problem.feature_type) >= 4);
}

// Fetching costs a search for every point. Sending costs an atomic for each term, of which a
// maximum has few.
Delivery choose_delivery(const PoolProblem& problem, const Gradients& gradients) {
  const SearchParams& params = problem.search.params;
  const i64 points = params.points.batch.rows;
  const i64 queries = params.queries.batch.rows;
  const bool large = queries * problem.channels >= 1 << 22 && !scan_is_faster(params);
  const bool pays = adds(problem.reduction) ? points <= 32 * queries : large && points <= queries;
  return pays && can_fetch(problem, gradients) ? Delivery::fetched : Delivery::sent;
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
  // The others take twice the registers.
  const auto& [what, rows, reproducible] = work.collector;
  const bool light = what != Collect::sent_shares && !fetches_wins(work.collector) &&
                     (what != Collect::winners || rows.type == Type::float32);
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
  const BlockShape block = many ? shape_for_many(work) : shape_for_few(work);

  GridPlan plan{};
  plan.config = {.coordinates = coordinates,
                 .collector = work.collector,
                 .cap = cap_method(work),
                 .warps = block.warps,
                 .resident_blocks = block.resident,
                 .in_flight = 4};
  plan.config.collector.rows.in_flight = block.rows_in_flight;
  plan.piece = many ? 256 : 128;
  // Smaller blocks even out the atomics.
  const int waves = !many && work.collector.what == Collect::sent_shares ? 4 : 1;
  plan.queries_per_block = clamp(ceil_div(queries, waves * multiprocessors), 1, 32);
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
