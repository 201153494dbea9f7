#include "ops/knn/knn.hpp"

#include "points/gpu_sort.hpp"

namespace vicino {
namespace {

using namespace kernels;

// On a GPU, the time grows with the square of k.
constexpr std::int64_t max_k = 1 << 16;

cuda::LaunchShape one_warp_each(int count) {
  return {ceil_div(count, tree_warps), 32 * tree_warps};
}

// Adds the launches that build a tree, and returns how to find it.
std::function<Tree(const Buffers&)> add_tree(Prepared& call, CoordinateTypes types,
                                             const kernels::Clouds& points) {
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

NearestParams with_results(NearestParams params, const Buffers& buffers) {
  params.indices = buffers.output<int>(0);
  params.distances = buffers.output(1);
  return params;
}

}  // namespace

ops::Knn::Knn(const CheckedPair& pair, std::int64_t k) : problem{{}, pair.types()} {
  problem.params.points = pair.points.clouds;
  problem.params.queries = pair.queries.clouds;
  problem.params.k = check_size(k, "k", 1, max_k);
  device = pair.points.xyz.device;
  outputs = layouts(pair.points.xyz, pair.queries.xyz, k);
}

NearestProblem ops::Knn::writing_to(const Buffers& buffers) const {
  return {with_results(problem.params, buffers), problem.coordinates};
}

void ops::Knn::on_cpu(Buffers& buffers) const { cpu::knn(writing_to(buffers)); }

bool ops::Knn::needs_tree() const {
  const Batch& points = problem.params.points.batch;
  const i64 queries = problem.params.queries.batch.rows;
  // A packed batch's sizes are on the device. One cloud might hold nearly all of its points.
  const i64 typical = points.rows / std::max(points.clouds, 1);
  const bool bearable = !points.packed || points.capacity * queries <= i64{1} << 30;
  const bool small = typical <= 512 || (typical <= 4096 && typical * queries <= 16 << 20);
  return !small || !bearable;
}

void ops::Knn::add_launches(Prepared& call, bool with_tree,
                            const std::function<Buffers(const Buffers&)>& results_for) const {
  const auto tree_for =
      with_tree ? add_tree(call, problem.coordinates, problem.params.points) : nullptr;
  call.launch({instantiate("nearest/nearest.cuh", NearestConfig{problem.coordinates, with_tree},
                           "NearestParams", {{"find_nearest", 32 * tree_warps, 8}})},
              one_warp_each(problem.params.queries.batch.rows),
              [=, given = problem.params](const Buffers& buffers) {
                NearestParams params = with_results(given, results_for(buffers));
                if (tree_for) params.tree = tree_for(buffers);
                return params;
              });
}

Prepared ops::Knn::plan_as(bool with_tree) const {
  Prepared call = blank();
  add_launches(call, with_tree, [](const Buffers& buffers) { return Buffers{buffers.outputs}; });
  return call;
}

std::size_t knn_workspace_size(const Points& points, const vicino::Clouds& queries) {
  return prepare(ops::Knn({points, queries}, 1)).workspace;
}

void knn(const Points& points, const vicino::Clouds& queries, const KnnOutputs& outputs,
         const Execution& execution) {
  ops::Knn call({points, queries}, ops::columns_of(outputs.indices));
  call.bind(0, outputs.indices, "outputs.indices");
  call.bind(1, outputs.squared_distances, "outputs.squared_distances");
  run(call, execution);
}

}  // namespace vicino
