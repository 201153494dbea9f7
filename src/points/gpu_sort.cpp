#include "points/gpu_sort.hpp"

#include "points/ball.hpp"

namespace vicino {

using namespace kernels;

SortPlan::SortPlan(Prepared& call, CoordinateTypes types, const GridShape& grid,
                   const kernels::Clouds* points, const kernels::Clouds& queries)
    : config_{types, false} {
  params_.grid = grid;
  params_.queries = queries;
  if (points != nullptr) params_.points = *points;
  reserve(call, points != nullptr ? static_cast<int>(grid.buckets()) : 0);
}

SortPlan::SortPlan(Prepared& call, CoordinateTypes types, const kernels::Clouds& points)
    : config_{types, true} {
  // The table's prefix sum is quadratic in its tiles.
  constexpr i64 most_buckets = 1 << 24;
  params_.points = points;
  while (8 * i64{points.batch.rows} >> params_.curve.shift > most_buckets) ++params_.curve.shift;
  reserve(call, params_.curve.before(points.batch.rows) + 1);
}

void SortPlan::reserve(Prepared& call, int point_buckets) {
  const int points = params_.points.batch.rows;
  const int queries = params_.queries.batch.rows;
  params_.order = query_order(params_.queries.batch);
  params_.first_query_bucket = point_buckets;
  // There is always a query bucket. Its start is the end of the points' last bucket.
  params_.tiles =
      ceil_div(point_buckets + static_cast<int>(params_.order.buckets(queries)), prefix_tile);

  const std::size_t record =
      config_.types.scalar() == Type::float64 ? sizeof(Record<double>) : sizeof(Record<float>);
  table_ = call.reserve(params_.tiles, (prefix_tile + 1) * sizeof(int));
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
  if (frames) params.frames = buffers.scratch<CurveFrame>(*frames);
  return params;
}

void SortPlan::add_launches(Prepared& call) const {
  const cuda::Module& steps = instantiate("index/sort.cuh", config_, "SortParams",
                                          {{"clear_table", prefix_threads},
                                           {"count_rows", sort_threads},
                                           {"sum_counts", prefix_threads},
                                           {"place_rows", sort_threads}});
  const int rows = params_.points.batch.rows + params_.queries.batch.rows;
  const cuda::LaunchShape by_tile{params_.tiles, prefix_threads};
  const cuda::LaunchShape by_row{std::max(1, ceil_div(rows, sort_threads)), sort_threads};
  for (int step = 0; step < 4; ++step) {
    call.launch({steps, step}, step % 2 == 0 ? by_tile : by_row,
                [*this](const Buffers& buffers) { return params(buffers); });
  }
}

}  // namespace vicino
