#include "points/gpu_sort.hpp"

#include "points/ball.hpp"

namespace vicino {

using namespace kernels;

SortPlan::SortPlan(Prepared& call, CoordinateTypes types, const GridShape& grid,
                   const kernels::Clouds* points, const kernels::Clouds& queries, int crowd,
                   int spare_zeros)
    : config_{types, false} {
  params_.grid = grid;
  params_.queries = queries;
  if (points != nullptr) params_.points = *points;
  reserve(call, points != nullptr ? static_cast<int>(grid.buckets()) : 0, crowd, spare_zeros);
}

SortPlan::SortPlan(Prepared& call, CoordinateTypes types, const kernels::Clouds& points,
                   const CurveOptions& options)
    : config_{types, true} {
  // The table's prefix sum is quadratic in its tiles.
  constexpr i64 most_buckets = 1 << 24;
  params_.points = points;
  // Doubles have fewer buckets, which keeps the workspace within 64 bytes a row.
  params_.curve.shift = options.shift + (types.scalar() == Type::float64 ? 1 : 0);
  while (8 * i64{points.batch.rows} >> params_.curve.shift > most_buckets) ++params_.curve.shift;
  frames_ = call.reserve(points.batch.clouds, sizeof(CurveFrame));
  reserve(call, params_.curve.before(points.batch.rows) + 1, options.crowd, options.spare_zeros);
}

void SortPlan::reserve(Prepared& call, int point_buckets, int crowd, int spare_zeros) {
  const int points = params_.points.batch.rows;
  const int queries = params_.queries.batch.rows;
  params_.order = query_order(params_.queries.batch);
  params_.first_query_bucket = point_buckets;
  // There is always a query bucket. Its start is the end of the points' last bucket.
  params_.tiles =
      ceil_div(point_buckets + static_cast<int>(params_.order.buckets(queries)), prefix_tile);

  const std::size_t record =
      config_.types.scalar() == Type::float64 ? sizeof(Record<double>) : sizeof(Record<float>);
  // Rows take three cuts at most, so a grid's crowds always fit. The room does not depend on
  // `crowd`, since one workspace serves searches with and without a cap.
  params_.crowds.most = crowd;
  params_.crowds.capacity = 3 * (points / unsorted_limit);
  table_ = call.reserve(params_.tiles, (prefix_tile + 1) * sizeof(int));
  spare_ = call.reserve(spare_zeros, sizeof(int));
  const std::size_t always_cleared = call.workspace;
  counters_ = call.reserve(1, sizeof(Crowds::Counters));
  queue_ = call.reserve(params_.crowds.capacity, sizeof(Stretch));
  const std::size_t cleared = (crowd == no_index ? always_cleared : call.workspace) - table_;
  params_.zeros = static_cast<int>(cleared / sizeof(int)) - params_.tiles * prefix_tile;
  tickets_ = call.reserve(points + queries, sizeof(Ticket));
  sorted_points_ = call.reserve(points, record);
  sorted_queries_ = call.reserve(queries, record);
}

SortParams SortPlan::params(const Buffers& buffers) const {
  SortParams params = params_;
  params.table = buffers.scratch<int>(table_);
  params.tickets = buffers.scratch<Ticket>(tickets_);
  params.sorted_points = buffers.scratch(sorted_points_);
  if (params.queries.batch.rows > 0) params.sorted_queries = buffers.scratch(sorted_queries_);
  params.frames = buffers.scratch<CurveFrame>(frames_);
  params.crowds.counters = buffers.scratch<Crowds::Counters>(counters_);
  params.crowds.queue = buffers.scratch<Stretch>(queue_);
  return params;
}

int* SortPlan::spare_zeros(const Buffers& buffers) const { return buffers.scratch<int>(spare_); }

void SortPlan::add_launches(Prepared& call, const PlannedGate& gate) const {
  const cuda::Module& steps = instantiate("index/sort.cuh", config_, "SortParams",
                                          {{"clear_table", prefix_threads},
                                           {"count_rows", sort_threads},
                                           {"sum_counts", prefix_threads},
                                           {"place_rows", sort_threads},
                                           {"sort_crowds", crowd_threads}});
  const Batch& points = params_.points.batch;
  const int rows = points.rows + params_.queries.batch.rows;
  const cuda::LaunchShape by_row{std::max(1, ceil_div(rows, sort_threads)), sort_threads};
  const std::array<cuda::LaunchShape, 5> shapes{{
      {params_.tiles + (config_.along_curve ? points.clouds : 0), prefix_threads},
      by_row,
      {params_.tiles, prefix_threads},
      by_row,
      {std::min(points.rows / params_.crowds.most, 128), crowd_threads},
  }};
  for (int step = 0; step < (params_.crowds.most == no_index ? 4 : 5); ++step) {
    call.launch({steps, step}, shapes[step], [gate, *this](const Buffers& buffers) {
      SortParams gated = params(buffers);
      gated.gate = gate.in(buffers);
      return gated;
    });
  }
}

bool brute_force_wins(const Batch& points, i64 queries, BruteForceLimits limits) {
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  if (points.packed && points.capacity * queries > i64{1} << 30) return false;
  const i64 typical = points.rows / std::max(points.clouds, 1);
  return typical <= limits.always_points ||
         (typical <= limits.at_most_points && typical * queries <= limits.pairs);
}

}  // namespace vicino
