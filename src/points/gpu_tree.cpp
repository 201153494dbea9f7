#include "points/gpu_tree.hpp"

#include "points/gpu_sort.hpp"
#include "points/kept_trees.hpp"

namespace vicino {

using namespace kernels;

cuda::LaunchShape one_warp_each(int count) {
  return {ceil_div(count, tree_warps), 32 * tree_warps};
}

TreeFor add_tree(Prepared& call, CoordinateTypes types, const kernels::Clouds& points) {
  const Batch& batch = points.batch;
  SortPlan sort(call, types, points);
  sort.frames = call.reserve(batch.clouds, sizeof(CurveFrame));

  // A warp must cover a cloud's top nodes at once, wherever it starts among them.
  const bool clouds_share_buckets = sort.curve().before(1) == 0;
  const int stretch = clouds_share_buckets ? batch.rows : batch.capacity;
  std::array<std::size_t, tree_levels> boxes{};
  int levels = 0;
  for (bool covered = false; !covered; ++levels) {
    const int bits = node_bits(levels);
    boxes.at(levels) =
        call.reserve((batch.rows >> bits) + 1, std::size_t{6} * size_of(types.scalar()));
    covered = (stretch >> bits) + 2 <= 32;
  }

  const auto at_level = [=](int level) {
    return [=](const Buffers& buffers) {
      const SortParams sorted = sort.params(buffers);
      Tree tree{sorted.curve, buffers.scratch<CurveFrame>(*sort.frames),
                sorted.table, sorted.sorted_points,
                levels,       {}};
      for (int i = 0; i < levels; ++i) tree.boxes[i] = buffers.scratch(boxes[i]);
      return TreeParams{points, tree, sorted.table + sorted.first_query_bucket, level};
    };
  };
  const cuda::Module& steps =
      instantiate("nearest/tree.cuh", types, "TreeParams",
                  {{"find_frames", 32 * tree_warps}, {"bound_nodes", 32 * tree_warps}});
  call.launch({steps, 0}, one_warp_each(batch.clouds), at_level(0));
  sort.add_launches(call);
  for (int level = 0; level < levels; ++level) {
    call.launch({steps, 1}, one_warp_each((batch.rows >> node_bits(level)) + 1), at_level(level));
  }
  return [params_for = at_level(0)](const Buffers& buffers) { return params_for(buffers).tree; };
}

bool needs_tree(const NearestProblem& problem) {
  const Batch& points = problem.params.points.batch;
  const i64 queries = problem.params.queries.batch.rows;
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  const i64 typical = points.rows / std::max(points.clouds, 1);
  const bool bearable = !points.packed || points.capacity * queries <= i64{1} << 30;
  const bool small = typical <= 512 || (typical <= 4096 && typical * queries <= 16 << 20);
  return !small || !bearable;
}

TreeFor tree_of(Prepared& call, const NearestProblem& problem) {
  const CoordinateTypes types = problem.coordinates;
  if (problem.trees && problem.trees->on_card &&
      CoordinateTypes{types.points, types.points}.scalar() == types.scalar()) {
    return [tree = *problem.trees->on_card](const Buffers&) { return tree; };
  }
  return add_tree(call, types, problem.params.points);
}

}  // namespace vicino
