// The k nearest of points with more than three coordinates, or by the L1 norm. A block measures
// every point for a few queries, once for each list of neighbours. Its warps share the points, and
// the first of them each keep one query's list.
#pragma once

#include "nearest/nearest.cuh"
#include "ptx/barrier.cuh"
#include "ptx/shared.cuh"

namespace vicino::kernels {

template <WideConfig config>
class WideSearch {
  using Scalar = Stored<config.coordinates.scalar()>;
  using List =
      Choose<(config.list_length > 32), LongList<Scalar, config.list_length>, NearestList<Scalar>>;
  static constexpr int n = config.queries();
  static constexpr int threads = 32 * config.warps;

  struct Shared {
    WideTile<config.coordinates, n, config.manhattan> tiles[config.warps];
    typename List::Queue queues[n];
    Scalar distances[2][n][threads];  // strips take turns, so each needs only one barrier
  };
  static_assert(sizeof(Shared) <= config.shared_bytes());

 public:
  VICINO_DEVICE explicit WideSearch(const NearestParams& params) : params_(params) {}

  VICINO_DEVICE void serve(const QueryGroup& group) {
    Neighbour<Scalar> floor = Neighbour<Scalar>::within_all();
    for (int done = 0; done < params_.k; done += List::length) {
      if (config.warps > n && warp_ >= n) {
        for_each_strip(group, [](int, const Scalar*) {});
        continue;
      }
      const int wanted = min(List::length, params_.k - done);
      List list(wanted, shared_.queues[warp_], static_cast<Scalar>(params_.limit));
      for_each_strip(group, [&](int first, const Scalar* distances) {
#pragma unroll 1
        for (int i = lane_id(); i < threads; i += 32) {
          const Neighbour<Scalar> point{distances[i], first + i};
          list.offer(floor.nearer_than(point), point);
        }
      });
      list.finish();
      for (int first = 0; first < wanted && warp_ < max(group.members, 1); first += 32)
        store_neighbour(params_, group.first_row + warp_, done + first + lane_id(),
                        list.mine(first));
      floor = list.last();
    }
  }

 private:
  // Calls `use(its first point, the distances to this warp's query)`.
  template <class Use>
  VICINO_DEVICE void for_each_strip(const QueryGroup& group, Use use) {
    const Cloud cloud = params_.points.batch.cloud(group.cloud.id);
    for (int first = 0; first < (group.members > 0 ? cloud.size : 0); first += threads) {
      Scalar distances[n];
      shared_.tiles[warp_].measure(
          params_.points, cloud, [&](int i) { return first + 32 * warp_ + i; }, params_.queries,
          group, distances);
      turn_ ^= 1;
      VICINO_UNROLL
      for (int q = 0; q < n; ++q) shared_.distances[turn_][q][threadIdx.x] = distances[q];
      sync_team<threads>(0);
      use(first, shared_.distances[turn_][warp_ % n]);
    }
  }

  const NearestParams& params_;
  Shared& shared_ = shared_at<Shared>(dynamic_shared());
  int warp_ = warp_id();
  int turn_ = 0;
};

template <WideConfig config>
VICINO_DEVICE void find_nearest_wide(const NearestParams& params) {
  follow_previous_kernel();
  int row = blockIdx.x * config.queries();
  const int end = min(row + config.queries(), params.queries.batch.rows);
  if constexpr (config.after_shortlists) {
    const i64 mine = i64{row} + threadIdx.x;
    if (!__syncthreads_or(mine < end && params.indices[mine * params.k] == no_index)) return;
  }
  for (WideSearch<config> search(params); row < end;) {
    const QueryGroup group(params.queries.batch, row, end - row);
    search.serve(group);
    row += max(group.members, 1);
  }
}

}  // namespace vicino::kernels
