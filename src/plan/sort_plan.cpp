#include "plan/sort_plan.hpp"

#include "base/ball.hpp"
#include "plan/memory.hpp"

namespace vicino::plan {
namespace {

using namespace kernels;

void lay_out(SortPlan& plan, int point_buckets, const Batch& queries) {
  plan.order = query_order(queries);
  plan.queries = queries.rows;
  plan.first_query_bucket = point_buckets;
  // There is always a query bucket. Its start is the end of the points' last bucket.
  plan.tiles =
      ceil_div(point_buckets + static_cast<int>(plan.order.buckets(queries.rows)), prefix_tile);

  const std::size_t record =
      plan.config.types.scalar() == Type::float64 ? sizeof(Record<double>) : sizeof(Record<float>);
  append(plan.size, plan.tiles, (prefix_tile + 1) * sizeof(int));
  plan.tickets = append(plan.size, plan.points + plan.queries, sizeof(Ticket));
  plan.sorted_points = append(plan.size, plan.points, record);
  plan.sorted_queries = append(plan.size, plan.queries, record);
}

}  // namespace

SortPlan plan_sort(CoordinateTypes types, const GridShape& grid, const Batch* points,
                   const Batch& queries) {
  SortPlan plan{};
  plan.config = {types, false};
  plan.grid = grid;
  plan.points = points != nullptr ? points->rows : 0;
  lay_out(plan, points != nullptr ? static_cast<int>(grid.buckets()) : 0, queries);
  return plan;
}

SortPlan plan_curve_sort(CoordinateTypes types, const Batch& points) {
  // The table's prefix sum is quadratic in its tiles.
  constexpr i64 most_buckets = 1 << 24;
  SortPlan plan{};
  plan.config = {types, true};
  plan.points = points.rows;
  while (8 * i64{points.rows} >> plan.curve.shift > most_buckets) ++plan.curve.shift;
  lay_out(plan, plan.curve.before(points.rows) + 1, {});
  return plan;
}

}  // namespace vicino::plan
