#include "gpu/sort.hpp"

#include <algorithm>

#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"
#include "points/sort_params.hpp"

namespace vicino::gpu {

using namespace kernels;

Sorted sort(const plan::SortPlan& plan, const Clouds& points, const Clouds& queries,
            int* batch_copy, const cuda::Card& card, const Execution& execution) {
  auto* memory = static_cast<char*>(execution.workspace);
  SortParams params{.points = points,
                    .queries = queries,
                    .grid = plan.grid,
                    .order = plan.order,
                    .first_query_bucket = plan.first_query_bucket,
                    .tiles = plan.tiles,
                    .table = reinterpret_cast<int*>(memory),
                    .tickets = reinterpret_cast<Ticket*>(memory + plan.tickets),
                    .sorted_points = memory + plan.sorted_points,
                    .sorted_queries = memory + plan.sorted_queries,
                    .batch_copy = batch_copy};
  params.points.batch.rows = plan.points;
  params.queries.batch.rows = plan.queries;

  const cuda::ContextScope scope(card);
  static cuda::KernelCache<CoordinateTypes> cache(sort_program);
  const cuda::Kernels& steps = cache.get(plan.types, card);
  const cuda::LaunchShape by_tile{plan.tiles, prefix_threads};
  const cuda::LaunchShape by_row{std::max(1, ceil_div(plan.points + plan.queries, sort_threads)),
                                 sort_threads};
  for (int step = 0; step < plan::sort_launches; ++step) {
    cuda::launch(steps[step], step % 2 == 0 ? by_tile : by_row, &params, card, execution.stream);
  }
  return {{plan.grid, params.table, params.sorted_points},
          plan.queries > 0 ? params.sorted_queries : nullptr};
}

}  // namespace vicino::gpu
