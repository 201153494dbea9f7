// Offers a cloud's points to one warp's search, which has a `cloud`, a `query`, a `bound()` that
// every wanted point is nearer than, and `offer(exists, point, index)`.
#pragma once

#include "index/sort_params.hpp"
#include "index/warp_box.cuh"
#include "nearest/tree_params.hpp"

namespace vicino::kernels {

// CurveFrame::cell, with a lane for each cut.
template <class Scalar>
VICINO_DEVICE int cell_by_warp(const CurveFrame& frame, const Point<Scalar>& point) {
  const int axis = frame.cuts >> (2 * lane_id()) & 3;
  const u32 on_y = ballot(axis == 1);
  const u32 on_z = ballot(axis == 2);
  const u32 alike = axis == 0 ? ~(on_y | on_z) : (axis == 1 ? on_y : on_z);
  const u32 fixed = frame.fixed(axis == 0 ? point.x : (axis == 1 ? point.y : point.z), axis);
  const u32 sides = ballot(fixed << __popc(alike & lanes_below()) >> 31);
  return static_cast<int>(__brev(sides) >> 1 >> (31 - frame.bits));
}

// Visits a cloud's nodes nearest first, as long as they can beat the search's bound. Boxes
// overlap, so it begins with the leaf that the query would be sorted into: that rules out most.
template <class Scalar, class Search>
struct TreeWalk {
  const Tree& tree;
  Search& search;
  Stretch stretch = tree.buckets.stretch(tree.starts, search.cloud);
  int home_leaf = 0;

  VICINO_DEVICE void run() {
    if (stretch.begin >= stretch.end) return;
    const int bucket = tree.buckets.before(search.cloud.first_row) +
                       cell_by_warp(tree.frames[search.cloud.id], search.query);
    home_leaf = clamp(tree.starts[bucket], stretch.begin, stretch.end - 1) / 32;
    visit<-1>(32 * home_leaf);
    visit<tree_levels - 1>(stretch.begin >> node_bits(tree_levels - 1));
  }

  // The 32 nodes of `level` from `first` on. Level -1 is the points.
  template <int level>
  VICINO_DEVICE void visit(int first) const {
    const int node = first + lane_id();
    const bool exists = meets(stretch, level, node);
    if constexpr (level < 0) {
      const auto record =
          static_cast<const Record<Scalar>*>(tree.records)[min(node, stretch.end - 1)];
      search.offer(exists && search.cloud.holds(record.row), record.point,
                   record.row - search.cloud.first_row);
    } else {
      // Above the top level, one made-up node leads to the cloud's first real ones.
      const bool real = level < tree.levels;
      int key = real || lane_id() > 0 ? no_index : 0;
      Neighbour<Scalar> best_case = Neighbour<Scalar>::within_all();
      if (real && exists && (level > 0 || node != home_leaf)) {
        const auto [box, lowest_row] = static_cast<const Node<Scalar>*>(tree.nodes[level])[node];
        best_case = {box.gap(search.query), lowest_row - search.cloud.first_row};
        key = coarse(level > 0 ? best_case.distance + off_centre(box) : best_case.distance) |
              lane_id();
      }
#pragma unroll 1
      while (true) {
        const int next = warp_min(best_case.nearer_than(search.bound()) ? key : no_index);
        if (next == no_index) break;
        if (key == next) key = no_index;
        visit<level - 1>(real ? 32 * (first + next % 32) : stretch.begin >> node_bits(level - 1));
      }
    }
  }

  // Breaks ties between boxes that hold the query: the one whose centre is nearest comes first.
  VICINO_DEVICE Scalar off_centre(const Box<Scalar>& box) const {
    const Point<Scalar> centre{box.low.x / 2 + box.high.x / 2, box.low.y / 2 + box.high.y / 2,
                               box.low.z / 2 + box.high.z / 2};
    return squared_distance(centre, search.query) / 1024;
  }

  // Keeps the order of distances, rounded down, and leaves five bits for a lane's number.
  VICINO_DEVICE static int coarse(Scalar distance) {
    return static_cast<int>(bit_cast<Bits<Scalar>>(distance) >> (8 * sizeof(Scalar) - 32)) & ~31;
  }
};

// Each lane offers its points of a batch nearest first, which soon rules out the rest.
template <class T, class Scalar, class Search>
VICINO_DEVICE void offer_whole_cloud(const Clouds& clouds, Search& search) {
  constexpr int in_flight = 8;
  const Cloud& cloud = search.cloud;
  const T* start = clouds.xyz.start_of<T>(cloud);
  const auto point_at = [&](int index) {
    return load_point<Scalar>(start + min(index, cloud.size - 1) * clouds.xyz.row_stride,
                              clouds.xyz.column_stride, clouds.axes);
  };
#pragma unroll 1
  for (int first = lane_id(); first - lane_id() < cloud.size; first += 32 * in_flight) {
    Scalar distances[in_flight];  // NaN if there is nothing to offer
    VICINO_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const Point<Scalar> point = point_at(first + 32 * i);
      // It is NaN unless the point is valid.
      const Scalar zero = (point.x - point.x) + (point.y - point.y) + (point.z - point.z);
      const Scalar distance = squared_distance(point, search.query) + zero;
      distances[i] = first + 32 * i < cloud.size ? distance : not_a_number<Scalar>();
    }
#pragma unroll 1
    while (true) {
      Neighbour<Scalar> nearest = Neighbour<Scalar>::beyond_all();
      VICINO_UNROLL
      for (int i = in_flight - 1; i >= 0; --i) {
        if (distances[i] <= nearest.distance) nearest = {distances[i], first + 32 * i};
      }
      const bool wanted = nearest.nearer_than(search.bound());
      if (ballot(wanted) == 0) break;
      VICINO_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        if (nearest.index == first + 32 * i) distances[i] = not_a_number<Scalar>();
      }
      search.offer(wanted, point_at(nearest.index), nearest.index);
    }
  }
}

template <NearestConfig config, class Search>
VICINO_DEVICE void offer_points(const NearestParams& params, Search& search) {
  using Scalar = Stored<config.coordinates.scalar()>;
  if constexpr (config.has_tree) {
    TreeWalk<Scalar, Search>{params.tree, search}.run();
  } else {
    offer_whole_cloud<Stored<config.coordinates.points>, Scalar>(params.points, search);
  }
}

}  // namespace vicino::kernels
