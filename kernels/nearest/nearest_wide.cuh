// The k nearest of points with more than three coordinates, or by the L1 norm. A warp measures
// every point for four queries, once for each 32 neighbours.
#pragma once

#include "nearest/nearest.cuh"

namespace vicino::kernels {

template <WideConfig config>
VICINO_DEVICE void find_nearest_wide(const NearestParams& params) {
  constexpr CoordinateTypes types = config.coordinates;
  using Scalar = Stored<types.scalar()>;
  using List = NearestList<Scalar>;
  constexpr int n = wide_queries;
  __shared__ WideTile<types, n, config.manhattan> tiles[wide_warps];
  __shared__ typename List::Queue queues[wide_warps][n];
  follow_previous_kernel();
  const int warp = warp_id();
  const auto limit = static_cast<Scalar>(params.limit);
  int row = (blockIdx.x * wide_warps + warp) * n;
  const int end = min(row + n, params.queries.batch.rows);
  if constexpr (config.after_shortlists) {
    const i64 mine = row + lane_id();
    if (ballot(mine < end && params.indices[mine * params.k] == no_index) == 0) return;
  }
  while (row < end) {
    const QueryGroup group(params.queries.batch, row, end - row);
    const Cloud cloud = params.points.batch.cloud(group.cloud.id);
    const int served = max(group.members, 1);
    Neighbour<Scalar> floors[n];
    VICINO_UNROLL
    for (int q = 0; q < n; ++q) floors[q] = Neighbour<Scalar>::within_all();

    for (int done = 0; done < params.k; done += 32) {
      const auto list = [&](int q) {
        return List(min(32, params.k - done), queues[warp][q], limit);
      };
      List lists[n]{list(0), list(1), list(2), list(3)};
      for (int first = 0; first < (group.members > 0 ? cloud.size : 0); first += 32) {
        Scalar distances[n];
        tiles[warp].measure(
            params.points, cloud, [&](int i) { return first + i; }, params.queries, group,
            distances);
        VICINO_UNROLL
        for (int q = 0; q < n; ++q) {
          const Neighbour<Scalar> point{distances[q], first + lane_id()};
          lists[q].offer(floors[q].nearer_than(point), point);
        }
      }
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) {
        lists[q].finish();
        if (q < served) store_neighbour(params, row + q, done + lane_id(), lists[q].mine());
        floors[q] = lists[q].last();
      }
    }
    row += served;
  }
}

}  // namespace vicino::kernels
