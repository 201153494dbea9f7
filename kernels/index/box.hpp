// Axis-aligned bounding boxes, and the (distance, index) orders of knn and of sampling.
#pragma once

#include "index/clouds.hpp"

namespace vicino::kernels {

template <class Scalar>
struct Box {
  Point<Scalar> low, high;

  VICINO_INLINE static Box empty() {
    const Scalar far = infinity<Scalar>();
    return {{far, far, far}, {-far, -far, -far}};
  }

  VICINO_INLINE void add(const Box& box) {
    low = {lesser(low.x, box.low.x), lesser(low.y, box.low.y), lesser(low.z, box.low.z)};
    high = {greater(high.x, box.high.x), greater(high.y, box.high.y), greater(high.z, box.high.z)};
  }

  VICINO_INLINE void add(const Point<Scalar>& point) { add(Box{point, point}); }

  VICINO_INLINE Point<Scalar> nearest(const Point<Scalar>& point) const {
    return {lesser(greater(point.x, low.x), high.x), lesser(greater(point.y, low.y), high.y),
            lesser(greater(point.z, low.z), high.z)};
  }

  // Rounding is monotonic, so no point inside has a smaller squared_distance to `point`.
  VICINO_INLINE Scalar gap(const Point<Scalar>& point) const {
    return squared_distance(nearest(point), point);
  }

  // Nor has any a greater one than this.
  VICINO_INLINE Scalar reach(const Point<Scalar>& point) const {
    return squared_length(greater(point.x - low.x, high.x - point.x),
                          greater(point.y - low.y, high.y - point.y),
                          greater(point.z - low.z, high.z - point.z));
  }
};

// A point of a cloud, at a squared distance from something. Ties go to the lowest index.
template <class Scalar>
struct alignas(2 * sizeof(Scalar)) Neighbour {
  Scalar distance;
  int index;

  // With `||` and `&&` these become branches, which cost a GPU several times as much.
  VICINO_INLINE bool nearer_than(const Neighbour& other) const {
    return (distance < other.distance) | ((distance == other.distance) & (index < other.index));
  }

  VICINO_INLINE bool farther_than(const Neighbour& other) const {
    return (distance > other.distance) | ((distance == other.distance) & (index < other.index));
  }

  // Every point is nearer than the first, and farther than the second.
  VICINO_INLINE static Neighbour beyond_all() { return {infinity<Scalar>(), no_index}; }
  VICINO_INLINE static Neighbour within_all() { return {-1, no_index}; }
};

}  // namespace vicino::kernels
