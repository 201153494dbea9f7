#include "points/gpu_tree.hpp"

#include "points/kept_trees.hpp"

namespace vicino {

using namespace kernels;

cuda::LaunchShape one_warp_each(int count) {
  return {ceil_div(count, tree_warps), 32 * tree_warps};
}

std::function<TreeParams(const Buffers&)> add_tree(Prepared& call, CoordinateTypes types,
                                                   const kernels::Clouds& points, int queries,
                                                   const PlannedGate& gate) {
  const Batch& batch = points.batch;
  // Few queries can afford to search larger buckets and crowds, and would not repay a finer sort.
  const int crowd = 128 * std::clamp(batch.rows / std::max(queries, 1), 1, 32);
  const SortPlan sort(call, types, points,
                      {.crowd = crowd, .shift = batch.rows > 4 * i64{queries} ? 2 : 0});

  // A warp must cover a cloud's top nodes at once, wherever it starts among them.
  const bool clouds_share_buckets = sort.curve().before(1) == 0;
  const int stretch = clouds_share_buckets ? batch.rows : batch.capacity;
  const std::size_t node =
      types.scalar() == Type::float64 ? sizeof(Node<double>) : sizeof(Node<float>);
  std::array<std::size_t, tree_levels> nodes{};
  int levels = 0;
  for (bool covered = false; !covered; ++levels) {
    const int bits = node_bits(levels);
    nodes.at(levels) = call.reserve((batch.rows >> bits) + 1, node);
    covered = (stretch >> bits) + 2 <= 32;
  }

  const auto at_level = [=](int level) {
    return [=](const Buffers& buffers) {
      const SortParams sorted = sort.params(buffers);
      Tree tree{sorted.curve, sorted.frames, sorted.table, sorted.sorted_points, levels, {}};
      for (int i = 0; i < levels; ++i) tree.nodes[i] = buffers.scratch(nodes[i]);
      return TreeParams{tree, sorted.table + sorted.first_query_bucket, level, gate.in(buffers)};
    };
  };
  sort.add_launches(call, gate);
  for (int level = 0; level < levels; level += 2) {
    call.launch(
        {instantiate("nearest/tree.cuh", types, "TreeParams", {{"bound_nodes", node_threads}})},
        {(batch.rows >> node_bits(level + 1)) + 1, node_threads}, at_level(level));
  }
  return at_level(0);
}

bool needs_tree(const NearestProblem& problem) {
  return !brute_force_wins(problem.params.points.batch, problem.params.queries.batch.rows,
                           {.always_points = 512, .at_most_points = 4096, .pairs = 16 << 20});
}

TreeFor tree_of(Prepared& call, const NearestProblem& problem) {
  const CoordinateTypes types = problem.coordinates;
  if (problem.trees && problem.trees->on_gpu &&
      CoordinateTypes{types.points, types.points}.scalar() == types.scalar()) {
    return [tree = *problem.trees->on_gpu](const Buffers&) { return tree; };
  }
  const auto built =
      add_tree(call, types, problem.params.points, problem.params.queries.batch.rows);
  return [built](const Buffers& buffers) { return built(buffers).tree; };
}

}  // namespace vicino
