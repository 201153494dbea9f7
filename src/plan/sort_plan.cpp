#include "plan/sort_plan.hpp"

#include <utility>

#include "base/ball.hpp"
#include "points/sort_params.hpp"

namespace vicino::plan {

using namespace kernels;

SortPlan plan_sort(CoordinateTypes types, const GridShape& grid, const Batch* points,
                   const Batch& queries) {
  SortPlan plan{};
  plan.types = types;
  plan.grid = grid;
  plan.order = query_order(queries);
  plan.points = points != nullptr ? points->rows : 0;
  plan.queries = queries.rows;
  plan.first_query_bucket = points != nullptr ? static_cast<int>(grid.buckets()) : 0;
  // There is always a query bucket. Its start is the end of the points' last bucket.
  plan.tiles = ceil_div(
      plan.first_query_bucket + static_cast<int>(plan.order.buckets(queries.rows)), prefix_tile);

  const auto take = [&](std::size_t count, std::size_t item_size) {
    return std::exchange(plan.size, plan.size + round_up<std::size_t>(count * item_size, 128));
  };
  const std::size_t record =
      types.scalar() == Type::float64 ? sizeof(Record<double>) : sizeof(Record<float>);
  take(plan.tiles, (prefix_tile + 1) * sizeof(int));
  plan.tickets = take(plan.points + plan.queries, sizeof(Ticket));
  plan.sorted_points = take(plan.points, record);
  plan.sorted_queries = take(plan.queries, record);
  return plan;
}

}  // namespace vicino::plan
