// The k nearest points. One warp a query, and one walk for each 32 neighbours.
#pragma once

#include "points/sort_params.hpp"
#include "points/tree_params.hpp"
#include "points/warp_box.cuh"
#include "ptx/launch.cuh"

namespace vicino::kernels {

// The `wanted` nearest points beyond `floor`. Lane i holds the i-th.
template <class Scalar>
struct NearestList {
  Neighbour<Scalar> floor;
  int wanted;
  Neighbour<Scalar> mine = Neighbour<Scalar>::beyond_all();
  Neighbour<Scalar> last = mine;

  // Each lane brings a point.
  VICINO_DEVICE void offer(bool exists, const Neighbour<Scalar>& point) {
    u32 waiting = ballot(exists && point.nearer_than(last) && floor.nearer_than(point));
    if (waiting == 0) return;
    do {
      const Neighbour<Scalar> next = from_lane(point, __ffs(waiting) - 1);
      const Neighbour<Scalar> below = from_lane(mine, max(lane_id() - 1, 0));
      if (next.nearer_than(mine)) mine = lane_id() > 0 && next.nearer_than(below) ? below : next;
      last.distance = from_lane(mine.distance, wanted - 1);
      waiting &= (waiting - 1) & ballot(point.distance <= last.distance);
    } while (waiting != 0);
    last.index = from_lane(mine.index, wanted - 1);
  }
};

// Visits a cloud's nodes nearest first, as long as they could hold a point for the list.
template <class Scalar>
struct TreeWalk {
  const Tree& tree;
  Cloud cloud;
  Stretch stretch;
  Point<Scalar> query;
  NearestList<Scalar>& list;

  // The 32 nodes of `level` from `first` on. Level -1 is the points.
  template <int level>
  VICINO_DEVICE void visit(int first) const {
    const int node = first + lane_id();
    const int last = (stretch.end - 1) >> node_bits(level);
    const bool exists = node >= stretch.begin >> node_bits(level) && node <= last;
    if constexpr (level < 0) {
      const auto record = static_cast<const Record<Scalar>*>(tree.records)[min(node, last)];
      list.offer(exists && cloud.holds(record.row),
                 {squared_distance(record.point, query), record.row - cloud.first_row});
    } else {
      // Above the top level, one made-up node leads to the cloud's first real ones.
      const bool real = level < tree.levels;
      int key = real || lane_id() > 0 ? no_index : 0;
      if (real && exists) {
        key =
            coarse(static_cast<const Box<Scalar>*>(tree.boxes[level])[node].gap(query)) | lane_id();
      }
#pragma unroll 1
      for (int next = warp_min(key); next <= (coarse(list.last.distance) | 31);
           next = warp_min(key)) {
        if (key == next) key = no_index;
        visit<level - 1>(real ? 32 * (first + next % 32) : stretch.begin >> node_bits(level - 1));
      }
    }
  }

  // Keeps the order of distances, rounded down, and leaves five bits for a lane's number.
  VICINO_DEVICE static int coarse(Scalar distance) {
    return static_cast<int>(bit_cast<Bits<Scalar>>(distance) >> (8 * sizeof(Scalar) - 32)) & ~31;
  }
};

template <class T, class Scalar>
VICINO_DEVICE void offer_whole_cloud(const Clouds& clouds, const Cloud& cloud,
                                     const Point<Scalar>& query, NearestList<Scalar>& list) {
  constexpr int in_flight = 4;
  for (int first = lane_id(); first - lane_id() < cloud.size; first += 32 * in_flight) {
    Point<Scalar> points[in_flight];
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      points[i] = clouds.point<Scalar, T>(cloud, cloud.first_row + first + 32 * i);
    }
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      list.offer(points[i].valid(), {squared_distance(points[i], query), first + 32 * i});
    }
  }
}

template <NearestConfig config>
VICINO_DEVICE void find_nearest(const NearestParams& params) {
  using Scalar = Stored<config.coordinates.scalar()>;
  follow_previous_kernel();
  const int row = blockIdx.x * tree_warps + warp_id();
  if (row >= params.queries.batch.rows) return;
  const Cloud own = params.queries.batch.cloud_at(row);
  const auto query = params.queries.point<Scalar, Stored<config.coordinates.queries>>(own, row);
  const Cloud cloud = params.points.batch.cloud(own.id);

  Neighbour<Scalar> floor = Neighbour<Scalar>::within_all();
  bool more = query.valid();
  for (int done = 0; done < params.k; done += 32) {
    NearestList<Scalar> list{floor, min(32, params.k - done)};
    if constexpr (config.has_tree) {
      const TreeWalk<Scalar> walk{params.tree, cloud, params.tree.stretch_of(cloud), query, list};
      if (more && walk.stretch.begin < walk.stretch.end) {
        walk.template visit<tree_levels - 1>(walk.stretch.begin >> node_bits(tree_levels - 1));
      }
    } else if (more) {
      offer_whole_cloud<Stored<config.coordinates.points>>(params.points, cloud, query, list);
    }
    if (lane_id() < list.wanted) {
      const i64 at = i64{row} * params.k + done + lane_id();
      params.indices[at] = list.mine.index == no_index ? -1 : list.mine.index;
      static_cast<Scalar*>(params.distances)[at] = list.mine.distance;
    }
    floor = list.last;
    more = floor.index != no_index;
  }
}

}  // namespace vicino::kernels
