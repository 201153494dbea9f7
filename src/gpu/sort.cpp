#include "gpu/sort.hpp"

#include <algorithm>

#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {

using namespace kernels;

SortParams sort_params(const plan::SortPlan& plan, const kernels::Clouds& points,
                       const kernels::Clouds& queries, void* workspace) {
  auto* memory = static_cast<char*>(workspace);
  SortParams params{.points = points,
                    .queries = queries,
                    .grid = plan.grid,
                    .order = plan.order,
                    .first_query_bucket = plan.first_query_bucket,
                    .tiles = plan.tiles,
                    .table = reinterpret_cast<int*>(memory),
                    .tickets = reinterpret_cast<Ticket*>(memory + plan.tickets),
                    .sorted_points = memory + plan.sorted_points,
                    .sorted_queries = plan.queries > 0 ? memory + plan.sorted_queries : nullptr,
                    .batch_copy = nullptr,
                    .curve = plan.curve,
                    .frames = nullptr};
  params.points.batch.rows = plan.points;
  params.queries.batch.rows = plan.queries;
  return params;
}

void sort(const plan::SortPlan& plan, const SortParams& params, const cuda::Card& card,
          void* stream) {
  static cuda::KernelCache<SortConfig> cache(sort_program);
  const cuda::Kernels& steps = cache.get(plan.config, card);
  const cuda::LaunchShape by_tile{plan.tiles, prefix_threads};
  const cuda::LaunchShape by_row{std::max(1, ceil_div(plan.points + plan.queries, sort_threads)),
                                 sort_threads};
  for (int step = 0; step < plan::sort_launches; ++step) {
    cuda::launch(steps[step], step % 2 == 0 ? by_tile : by_row, &params, card, stream);
  }
}

}  // namespace vicino::gpu
