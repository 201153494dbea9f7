// Pools crowded balls on the tree. A node inside the ball gives its summary, and only those that
// the ball's surface cuts are opened. A warp takes one channel of one query.
#pragma once

#include "balls/crowded_params.hpp"
#include "balls/reducer.cuh"
#include "nearest/walk.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// One block estimates the mean ball's size. Each warp tests a sample of points for one query.
template <CrowdedConfig config>
VICINO_DEVICE void weigh_balls(const CrowdedParams& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  __shared__ float sizes[32];
  follow_previous_kernel();
  const auto& [points, queries, limit, cap] = params.search;
  // The golden ratio's multiples are spread evenly, and keep step with no scanner's pattern.
  const auto spread = [](u32 number, int size) {
    return static_cast<int>(u64{(number + 1) * 0x9e3779b9U} * size >> 32);
  };
  const int warp = warp_id();
  const int row = spread(warp, queries.batch.rows);
  const Cloud query_cloud = queries.batch.cloud_at(row);
  const auto query = queries.point<Scalar, Stored<config.coordinates.queries>>(query_cloud, row);
  const Cloud cloud = points.batch.cloud(query_cloud.id);
  const int rounds = min(cloud.size / 65536 + 1, 256);
  int hits = 0;
#pragma unroll 4
  for (int round = 0; round < rounds; ++round) {
    const auto point = points.point<Scalar, Stored<config.coordinates.points>>(
        cloud, cloud.first_row + spread(32 + round * crowded_threads + threadIdx.x, cloud.size));
    hits += squared_distance(point, query) <= static_cast<Scalar>(limit);
  }
  hits = warp_sum(hits);
  if (lane_id() == 0) sizes[warp] = static_cast<float>(hits) * cloud.size / (32 * rounds);
  __syncthreads();
  if (threadIdx.x > 0) return;
  float total = 0;
  for (const float size : sizes) total += size;
  *params.way = total >= 32 * params.least_size ? by_tree : by_grid;
}

// Sums, or the Reducer's integer keys, of which the greatest wins.
template <CrowdedConfig config>
struct Totals {
  using Feature = Stored<config.type>;
  using Reduce = Reducer<config.reduction, Widened<Feature>>;
  using Total = typename Reduce::Shared;
  static constexpr Total none = Reduce::adds ? 0 : ~magnitude_mask<Total>;

  VICINO_DEVICE static Total combine(Total a, Total b) { return Reduce::adds ? a + b : max(a, b); }

  VICINO_DEVICE static Total of_lanes(Total total) {
    if constexpr (!Reduce::adds) return warp_max(total);
    VICINO_UNROLL
    for (int step = 16; step > 0; step /= 2) total += from_partner(total, step);
    return total;
  }

  VICINO_DEVICE static Total* values(const CrowdedParams& params, int channel) {
    return static_cast<Total*>(params.values) + i64{channel} * params.search.points.batch.rows;
  }

  VICINO_DEVICE static Summary<Total>& summary(const CrowdedParams& params, int level, int node,
                                               int channel) {
    return static_cast<Summary<Total>*>(params.summaries[level])[node * params.channels + channel];
  }
};

// A block copies one channel of 32 leaves into the tree's order, and sums up them and their parent.
template <CrowdedConfig config>
VICINO_DEVICE void summarize_nodes(const CrowdedParams& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using T = Totals<config>;
  using Node = Summary<typename T::Total>;
  __shared__ Node leaves[32];
  follow_previous_kernel();
  if (params.built.gate.is_shut()) return;
  const int channel = blockIdx.y;
  const int place = blockIdx.x * crowded_threads + threadIdx.x;
  Node mine{T::none, -1};
  if (place < *params.built.sorted) {
    const int row = static_cast<const Record<Scalar>*>(params.built.tree.records)[place].row;
    const Cloud cloud = params.search.points.batch.cloud_at(row);
    const Rows& features = params.tensors.features;
    const auto* start = features.start_of<typename T::Feature>(cloud);
    const i64 at = (row - cloud.first_row) * features.row_stride + channel * features.column_stride;
    mine = {T::Reduce::to_shared(widen(start[at])), row};
    T::values(params, channel)[place] = mine.value;
  }
  const auto parent_of_lanes = [](const Node& child) {
    return Node{T::of_lanes(child.value), warp_max(child.highest_row)};
  };
  const Node leaf = parent_of_lanes(mine);
  if (lane_id() == 0) leaves[threadIdx.x / 32] = T::summary(params, 0, place / 32, channel) = leaf;
  __syncthreads();
  if (warp_id() > 0) return;
  const Node parent = parent_of_lanes(leaves[lane_id()]);
  if (lane_id() == 0) T::summary(params, 1, blockIdx.x, channel) = parent;
}

template <CrowdedConfig config>
struct CrowdedWalk {
  using Scalar = Stored<config.coordinates.scalar()>;
  using T = Totals<config>;
  using Total = typename T::Total;

  const CrowdedParams& params;
  Cloud cloud;
  Point<Scalar> query;
  int channel;
  bool counts;  // if not, a node that cannot raise a maximum is skipped

  const Tree& tree = params.built.tree;
  Stretch stretch = tree.buckets.stretch(tree.starts, cloud);
  Scalar limit = static_cast<Scalar>(params.search.limit);
  Total total = T::none;  // this lane's share, as is the count
  int count = 0;

  VICINO_DEVICE void run() {
    if (query.valid() && stretch.begin < stretch.end)
      visit<tree_levels - 1>(stretch.begin >> node_bits(tree_levels - 1));
  }

  // The 32 nodes of `level` from `first` on. Level -1 is the points.
  template <int level>
  VICINO_DEVICE void visit(int first) {
    const int node = first + lane_id();
    const bool exists = meets(stretch, level, node);
    if constexpr (level < 0) {
      if (!exists) return;
      const auto [point, row] = static_cast<const Record<Scalar>*>(tree.records)[node];
      const Total value = T::values(params, channel)[node];
      if (cloud.holds(row) && squared_distance(point, query) <= limit) add(value, 1);
    } else {
      // Above the top level, one made-up node leads to the cloud's first real ones.
      const bool real = level < tree.levels;
      Total best_case = magnitude_mask<Total>;
      bool open = real ? exists && must_open<level>(node, best_case) : lane_id() == 0;
#pragma unroll 1
      while (true) {
        u32 next = 0;
        if (T::Reduce::adds || counts) {
          next = ballot(open);
        } else {
          const Total highest = T::of_lanes(open ? best_case : T::none);
          if (highest > T::of_lanes(total)) next = ballot(open && best_case == highest);
        }
        if (next == 0) break;
        const int lane = __ffs(next) - 1;
        if (lane == lane_id()) open = false;
        visit<level - 1>(real ? 32 * (first + lane) : stretch.begin >> node_bits(level - 1));
      }
    }
  }

  // Takes the summary of a node that is inside the ball, and holds no other cloud's points.
  template <int level>
  VICINO_DEVICE bool must_open(int node, Total& best_case) {
    const auto [box, lowest_row] = static_cast<const Node<Scalar>*>(tree.nodes[level])[node];
    if (box.gap(query) > limit) return false;
    if constexpr (level < summary_levels) {
      const auto [value, highest_row] = T::summary(params, level, node, channel);
      best_case = value;
      if (box.reach(query) <= limit && cloud.holds(lowest_row) && cloud.holds(highest_row)) {
        add(value, min(stretch.end - (node << node_bits(level)), 1 << node_bits(level)));
        return false;
      }
    }
    return true;
  }

  VICINO_DEVICE void add(Total value, int points) {
    total = T::combine(total, value);
    count += points;
  }
};

template <CrowdedConfig config>
VICINO_DEVICE void pool_crowded(const CrowdedParams& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  using T = Totals<config>;
  using Feature = typename T::Feature;
  follow_previous_kernel();
  if (params.built.gate.is_shut()) return;
  const Clouds& queries = params.search.queries;
  const PoolTensors& tensors = params.tensors;
  const int channel = blockIdx.y;
  const bool counts = channel == 0 && tensors.counts != nullptr;
  for (int row = blockIdx.x * tree_warps + warp_id(); row < queries.batch.rows;
       row += gridDim.x * tree_warps) {
    const Cloud query_cloud = queries.batch.cloud_at(row);
    CrowdedWalk<config> walk{
        params, params.search.points.batch.cloud(query_cloud.id),
        queries.point<Scalar, Stored<config.coordinates.queries>>(query_cloud, row), channel,
        counts};
    walk.run();
    const int count = warp_sum(walk.count);
    const auto value = T::Reduce::finish(T::Reduce::from_shared(T::of_lanes(walk.total)), count);
    if (lane_id() > 0) continue;
    const Feature result = value != value ? not_a_number<Feature>() : narrow<Feature>(value);
    static_cast<Feature*>(tensors.values)[i64{row} * params.channels + channel] =
        count > 0 ? result : tensors.empty_value<Feature>();
    if (counts) tensors.counts[row] = count;
  }
}

}  // namespace vicino::kernels
