#include "gpu/ball_pool.hpp"

#include "base/ball.hpp"
#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

void scan_pool(const PoolParams& params, const ScanConfig& config, const cuda::Card& card,
               void* stream) {
  static cuda::KernelCache<ScanConfig> cache(scan_pool_program);
  const int blocks = ceil_div(params.queries.batch.rows, config.warps * config.queries_per_warp);
  cuda::launch(cache.get(config, card).front(), {blocks, 32 * config.warps, config.rows.slices()},
               &params, card, stream);
}

void grid_pool(const PoolParams& pool, const plan::GridPlan& plan, const Grid* index,
               const cuda::Card& card, const Execution& execution) {
  static cuda::KernelCache<GridConfig> cache(grid_pool_program);
  const GridConfig& config = plan.config;
  CUfunction kernel = cache.get(config, card).front();

  Sorted sorted{};
  if (plan.sort) sorted = sort(*plan.sort, pool.points, pool.queries, nullptr, card, execution);
  const Grid& grid = index != nullptr ? *index : sorted.grid;
  const GridPoolParams params{
      .pool = pool,
      .grid = grid_lookup(grid.shape, grid.starts, pool.limit, config.coordinates.scalar()),
      .sorted_points = grid.points,
      .sorted_queries = sorted.queries,
      .queries_per_block = plan.queries_per_block,
      .piece = plan.piece};
  const int blocks = ceil_div(pool.queries.batch.rows, plan.queries_per_block);
  cuda::launch(kernel, {blocks, 32 * config.warps, config.rows.slices()}, &params, card,
               execution.stream);
}

}  // namespace

void ball_pool(const PoolProblem& problem, const plan::PoolPlan& plan, const Grid* index,
               const cuda::Card& card, const Execution& execution) {
  const cuda::ContextScope scope(card);
  if (const auto* scan = std::get_if<ScanConfig>(&plan)) {
    scan_pool(problem.params, *scan, card, execution.stream);
  } else {
    grid_pool(problem.params, std::get<plan::GridPlan>(plan), index, card, execution);
  }
}

}  // namespace vicino::gpu
