// Shuffles and warp reductions of points and boxes.
#pragma once

#include "index/box.hpp"
#include "ptx/warp.cuh"

namespace vicino::kernels {

template <class Scalar>
VICINO_DEVICE Point<Scalar> from_lane(const Point<Scalar>& point, int lane) {
  return {from_lane(point.x, lane), from_lane(point.y, lane), from_lane(point.z, lane)};
}

template <class Scalar>
VICINO_DEVICE Neighbour<Scalar> from_lane(const Neighbour<Scalar>& neighbour, int lane) {
  return {from_lane(neighbour.distance, lane), from_lane(neighbour.index, lane)};
}

// The warp's maximum of squared distances or -1, taken on their bits by one integer reduction.
template <class Scalar>
VICINO_DEVICE Scalar greatest_distance(Scalar mine) {
  return bit_cast<Scalar>(warp_max(bit_cast<Bits<Scalar>>(mine)));
}

template <class Scalar>
VICINO_DEVICE Neighbour<Scalar> farthest_of_warp(const Neighbour<Scalar>& mine) {
  const Scalar distance = greatest_distance(mine.distance);
  return {distance, warp_min(mine.distance == distance ? mine.index : no_index)};
}

// The box round all the lanes' boxes.
template <class Scalar>
VICINO_DEVICE Box<Scalar> warp_box(Box<Scalar> box) {
  VICINO_UNROLL
  for (int step = 1; step < 32; step *= 2) {
    const int other = lane_id() ^ step;
    box.add(Box<Scalar>{from_lane(box.low, other), from_lane(box.high, other)});
  }
  return box;
}

}  // namespace vicino::kernels
