// Only the GPU can tell whether balls are crowded. So a call launches both the grid's kernels and
// the tree's, after one that picks between them. The two ways share their workspace.
#include "balls/crowded_params.hpp"
#include "ops/ball_pool/ball_pool.hpp"
#include "points/gpu_tree.hpp"

namespace vicino::ops {

using namespace kernels;

static int total_bytes(Type type) { return std::max(size_of(type), 4); }

// The features' copy must fit into the workspace's 64 bytes a row.
bool BallPool::can_use_tree() const {
  return !search.params.points.wide() && !search.index && outputs.size() < 3 && !deterministic &&
         channels > 0 && channels * total_bytes(feature_type) <= 16;
}

Prepared BallPool::plan_with_tree(const Limits& limits, BallChoice choice, float least_size) const {
  Prepared call = blank();
  const cuda::Module& steps =
      instantiate("balls/crowded.cuh", CrowdedConfig{search.coordinates, feature_type, reduction},
                  "CrowdedParams",
                  {{"weigh_balls", crowded_threads},
                   {"summarize_nodes", crowded_threads},
                   {"pool_crowded", 32 * tree_warps, 8}});
  const std::size_t way = call.reserve(1, sizeof(int));
  const auto common = [=, *this](const Buffers& buffers) {
    return CrowdedParams{search.params, problem(buffers).tensors, channels, least_size,
                         buffers.scratch<int>(way)};
  };
  call.launch({steps, 0}, {1, crowded_threads}, common);

  const std::size_t shared_from = call.workspace;
  choice.gate = {way, by_grid};
  add_search(call, limits, choice, false);
  const std::size_t of_grid = std::exchange(call.workspace, shared_from);

  const int rows = search.params.points.batch.rows;
  // As for few queries: coarse buckets take less memory, and a ball spans many of them.
  const auto built =
      add_tree(call, search.coordinates, search.params.points, rows / 5, {way, by_tree});
  const int blocks = ceil_div(rows, crowded_threads);
  const std::size_t row_bytes = std::size_t(channels) * total_bytes(feature_type);
  const std::size_t values = call.reserve(rows, row_bytes);
  const std::array summaries{call.reserve(32 * blocks, 2 * row_bytes),
                             call.reserve(blocks, 2 * row_bytes)};
  const auto on_tree = [=](const Buffers& buffers) {
    CrowdedParams params = common(buffers);
    params.built = built(buffers);
    params.values = buffers.scratch(values);
    for (int level = 0; level < summary_levels; ++level)
      params.summaries[level] = buffers.scratch(summaries.at(level));
    return params;
  };
  call.launch({steps, 1}, {blocks, crowded_threads, channels}, on_tree);
  // Few blocks, so that a launch with nothing to do ends quickly.
  cuda::LaunchShape shape = one_warp_each(search.params.queries.batch.rows);
  call.launch({steps, 2},
              {std::min(shape.blocks, 32 * limits.multiprocessors), shape.threads, channels},
              on_tree);
  call.workspace = std::max(call.workspace, of_grid);
  return call;
}

}  // namespace vicino::ops
