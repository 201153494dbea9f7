#include "gpu/searcher.hpp"

#include "base/ball.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

template <class Config, cuda::Program (*program)(const Config&)>
void launch_search(const Config& config, int queries_per_block, const void* params,
                   const BallSearch& search) {
  static cuda::KernelCache<Config> cache(program);
  const int blocks = ceil_div(search.problem.params.queries.batch.rows, queries_per_block);
  cuda::launch(cache.get(config, search.card).front(),
               {blocks, 32 * config.warps, config.collector.rows.slices()}, params, search.card,
               search.execution.stream);
}

}  // namespace

Searcher::Searcher(const plan::BallPlan& plan, const BallSearch& search)
    : scope_(search.card), search_(search) {
  const SearchParams& params = search.problem.params;
  if (const plan::SortPlan* order = plan::sort_of(plan); order != nullptr && has_queries()) {
    const SortParams sorted =
        sort_params(*order, params.points, params.queries, search.execution.workspace);
    sort(*order, sorted, search.card, search.execution.stream);
    grid_ = grid_of(sorted);
    sorted_queries_ = sorted.sorted_queries;
  }
  if (search.index != nullptr) grid_ = *search.index;
}

GridAccess Searcher::access(const plan::GridPlan& plan) const {
  const SearchProblem& problem = search_.problem;
  return {
      grid_lookup(grid_.shape, grid_.starts, problem.params.limit, problem.coordinates.scalar()),
      grid_.points, sorted_queries_, plan.queries_per_block, plan.piece};
}

void Searcher::launch(const ScanConfig& config, const void* params) const {
  launch_search<ScanConfig, scan_program>(config, config.warps * config.queries_per_warp, params,
                                          search_);
}

void Searcher::launch(const plan::GridPlan& plan, const void* params) const {
  launch_search<GridConfig, grid_program>(plan.config, plan.queries_per_block, params, search_);
}

}  // namespace vicino::gpu
