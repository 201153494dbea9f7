#include "gpu/tree.hpp"

#include "cuda/launch.hpp"
#include "gpu/point_programs.hpp"
#include "gpu/sort.hpp"

namespace vicino::gpu {
namespace {

using namespace kernels;

cuda::LaunchShape one_warp_each(int jobs) { return {ceil_div(jobs, tree_warps), 32 * tree_warps}; }

Tree build_tree(const plan::TreePlan& plan, const kernels::Clouds& points, const cuda::Card& card,
                const Execution& execution) {
  auto* memory = static_cast<char*>(execution.workspace);
  SortParams sorted = sort_params(plan.sort, points, {}, memory);
  auto* frames = reinterpret_cast<CurveFrame*>(memory + plan.frames);
  TreeParams params{
      .points = points,
      .tree = {plan.sort.curve, frames, sorted.table, sorted.sorted_points, plan.levels, {}},
      .sorted = sorted.table + sorted.first_query_bucket,
      .level = 0};
  sorted.frames = frames;

  static cuda::KernelCache<CoordinateTypes> cache(tree_program);
  const cuda::Kernels& steps = cache.get(plan.sort.config.types, card);
  cuda::launch(steps[0], one_warp_each(points.batch.clouds), &params, card, execution.stream);
  sort(plan.sort, sorted, card, execution.stream);
  for (int& level = params.level; level < plan.levels; ++level) {
    params.tree.boxes[level] = memory + plan.boxes.at(level);
    cuda::launch(steps[1], one_warp_each((points.batch.rows >> node_bits(level)) + 1), &params,
                 card, execution.stream);
  }
  return params.tree;
}

}  // namespace

void knn(const NearestProblem& problem, const plan::NearestPlan& plan, const cuda::Card& card,
         const Execution& execution) {
  const cuda::ContextScope scope(card);
  NearestParams params = problem.params;
  if (plan.tree) params.tree = build_tree(*plan.tree, params.points, card, execution);
  static cuda::KernelCache<NearestConfig> cache(nearest_program);
  cuda::launch(cache.get(plan.config, card).front(), one_warp_each(params.queries.batch.rows),
               &params, card, execution.stream);
}

}  // namespace vicino::gpu
