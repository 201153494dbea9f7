// A counting sort of points, by grid bucket or Morton code, and of queries, for the cache. Its
// launches clear, count, prefix-sum, place, and perhaps sort the crowded buckets.
#pragma once

#include "index/crowds.cuh"
#include "index/frame.cuh"
#include "index/grid_sum.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// One block clears each tile. For Morton order, further blocks find the clouds' frames meanwhile.
template <SortConfig config>
VICINO_DEVICE void clear_table(const SortParams& params) {
  follow_previous_kernel();
  if (params.gate.is_shut()) return;
  if constexpr (config.along_curve) {
    if (blockIdx.x >= params.tiles) return find_frame<config>(params, blockIdx.x - params.tiles);
  }
  auto* tile = reinterpret_cast<int4*>(params.table + blockIdx.x * prefix_tile);
  tile[threadIdx.x] = tile[threadIdx.x + prefix_threads] = int4{};
  for (int i = blockIdx.x * prefix_threads + threadIdx.x; i < params.zeros;
       i += params.tiles * prefix_threads) {
    params.table[params.tiles * prefix_tile + i] = 0;
  }
}

// The row that this thread sorts: the points' rows come first, then the queries'.
template <SortConfig config>
struct SortItem {
  using Scalar = Stored<config.types.scalar()>;

  int number = static_cast<int>(blockIdx.x * sort_threads + threadIdx.x);
  bool exists;
  bool is_query;
  Cloud cloud;
  Record<Scalar> record;

  VICINO_DEVICE explicit SortItem(const SortParams& params) {
    const int query_row = number - params.points.batch.rows;
    is_query = query_row >= 0;
    exists = query_row < params.queries.batch.rows;
    if (!is_query) {
      read<Stored<config.types.points>>(params.points, number);
    } else if (exists) {
      read<Stored<config.types.queries>>(params.queries, query_row);
    }
  }

  template <class T>
  VICINO_DEVICE void read(const Clouds& clouds, int row) {
    cloud = clouds.batch.cloud_at(row);
    record = {clouds.point<Scalar, T>(cloud, row), row};
  }

  VICINO_DEVICE int bucket(const SortParams& params) const {
    if (!exists) return -1;
    if (!record.point.valid()) {
      return is_query ? params.first_query_bucket + params.order.bucket_of_row(record.row) : -1;
    }
    if constexpr (config.along_curve) {
      return params.curve.before(cloud.first_row) + params.frames[cloud.id].cell(record.point);
    }
    const Position at = params.grid.position(record.point);
    return is_query ? params.first_query_bucket + params.order.bucket(cloud, at)
                    : params.grid.bucket(cloud.id, at);
  }
};

// Counts each bucket's rows, and gives each row its ticket. Sensors emit neighbours one after
// another, so adjacent lanes with the same bucket share one atomic.
template <SortConfig config>
VICINO_DEVICE void count_rows(const SortParams& params) {
  follow_previous_kernel();
  if (params.gate.is_shut()) return;
  const SortItem<config> item(params);
  const int bucket = item.bucket(params);

  const int lane = lane_id();
  const u32 leaders = ballot(__shfl_up_sync(all_lanes, bucket, 1) != bucket) | 1;
  const int leader = 31 - __clz(leaders & (lanes_below() * 2 + 1));
  int place = 0;
  if (lane == leader && bucket >= 0) {
    const u32 later = leaders >> lane >> 1;
    place = atomicAdd(params.table + bucket, later == 0 ? 32 - lane : __ffs(later));
  }
  place = from_lane(place, leader) + lane - leader;
  if (item.exists) params.tickets[item.number] = {bucket, place};
}

// Turns counts into starts, in place and in one pass.
template <SortConfig config>
VICINO_DEVICE void sum_counts(const SortParams& params) {
  __shared__ int scratch[2][prefix_threads / 32];
  follow_previous_kernel();
  if (params.gate.is_shut()) return;
  // A warp's two loads are 32 lanes apart, so that each store fills whole sectors.
  auto* mine = reinterpret_cast<int4*>(params.table + blockIdx.x * prefix_tile) + 2 * threadIdx.x -
               lane_id();
  const int4 a = mine[0];
  const int4 b = mine[32];
  const int in_a = a.x + a.y + a.z + a.w, in_b = b.x + b.y + b.z + b.w;
  const int running_a = warp_running_sum(in_a);
  const BlockSum tile = block_sum(in_a + in_b, scratch[0]);

  int* totals = params.table + params.tiles * prefix_tile;
  const int before = sum_of_earlier_blocks(tile.total, totals, scratch[1]) + tile.before;
  const auto starts = [](int start, const int4& n) {
    return int4{start, start + n.x, start + n.x + n.y, start + n.x + n.y + n.z};
  };
  mine[0] = starts(from_lane(before, 0) + running_a - in_a, a);
  mine[32] = starts(before + in_a + from_lane(running_a, 31) - running_a, b);
}

template <SortConfig config>
VICINO_DEVICE void place_rows(const SortParams& params) {
  using Sorted = Record<Stored<config.types.scalar()>>;
  follow_previous_kernel();
  if (params.gate.is_shut()) return;
  const SortItem<config> item(params);
  if (!item.exists) return;
  const Ticket ticket = params.tickets[item.number];
  if (ticket.bucket < 0) return;
  int place = params.table[ticket.bucket] + ticket.place;
  if (item.is_query) place -= params.table[params.first_query_bucket];
  static_cast<Sorted*>(item.is_query ? params.sorted_queries : params.sorted_points)[place] =
      item.record;
  if (ticket.place == params.crowds.most && !item.is_query) {
    push_crowd(params.crowds, params.table[ticket.bucket], params.table[ticket.bucket + 1]);
  }
}

}  // namespace vicino::kernels
