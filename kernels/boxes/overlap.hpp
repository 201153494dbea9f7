// The overlap of two boxes, without building their common polygon.
//
// In one box's frame, its footprint is a rectangle around the origin. Clamping x and y to that
// rectangle moves the other footprint's outline onto the outline of the intersection, plus pieces
// that run back and forth along the border and enclose nothing. So by Green's theorem the shared
// area is the integral of clamp(x) d clamp(y) along four edges. That is continuous in the corners,
// and has no case for parallel, touching or equal edges in which rounding could pick wrongly.
#pragma once

#include "boxes/cuboid.hpp"

namespace vicino::kernels {

template <class T>
VICINO_INLINE T within(T value, T half) {
  return lesser(greater(value, -half), half);
}

// The integral along the edge from (x0, y0) to (x1, y1).
template <class T>
VICINO_INLINE T edge_integral(T x0, T y0, T x1, T y1, T half_x, T half_y) {
  const T from = within(y0, half_y);
  const T to = within(y1, half_y);
  // Without a rise the edge adds nothing, and without a run it needs no mean.
  const T slope = (x1 - x0) / (from == to ? 1 : y1 - y0);
  const T start = x0 + (from - y0) * slope;
  const T end = x1 + (to - y1) * slope;
  const T low = lesser(start, end);
  const T high = greater(start, end);
  const T run = high - low;
  const T left = lesser(greater(-half_x - low, T(0)), run);
  const T right = lesser(greater(high - half_x, T(0)), run);
  const T middle = (within(low, half_x) + within(high, half_x)) / 2;
  const T outside = (half_x - middle) * right - (half_x + middle) * left;
  return (to - from) * (middle + outside / (run > 0 ? run : 1));
}

// Errors are least if `frame` is the smaller box.
template <class T>
VICINO_INLINE T shared_area(const Cuboid<T>& frame, const Cuboid<T>& other) {
  const BoxFrame<T> own = BoxFrame<T>::of(frame, 0);
  const Point<T> at = own.local({other.x, other.y, 0});
  const Turn<T> turn = turn_by(other.yaw);
  const T cos = frame.yaw == other.yaw ? 1 : turn.cos * own.turn.cos + turn.sin * own.turn.sin;
  const T sin = turn.sin * own.turn.cos - turn.cos * own.turn.sin;
  const T half_length = other.length / 2;
  const T half_width = other.width / 2;

  // A separating axis makes the area exactly 0, where the integral would leave its rounding.
  const T c = without_sign(cos);
  const T s = without_sign(sin);
  const bool apart =
      (without_sign(at.x) >= own.half.x + (c * half_length + s * half_width)) |
      (without_sign(at.y) >= own.half.y + (s * half_length + c * half_width)) |
      (without_sign(at.x * cos + at.y * sin) >= half_length + (c * own.half.x + s * own.half.y)) |
      (without_sign(at.y * cos - at.x * sin) >= half_width + (s * own.half.x + c * own.half.y));
  if (apart) return 0;

  T x[4];
  T y[4];
  VICINO_UNROLL
  for (int corner = 0; corner < 4; ++corner) {  // anticlockwise
    const T along = corner == 0 || corner == 3 ? half_length : -half_length;
    const T across = corner < 2 ? half_width : -half_width;
    x[corner] = at.x + (along * cos - across * sin);
    y[corner] = at.y + (along * sin + across * cos);
  }
  T area = 0;
  VICINO_UNROLL
  for (int corner = 0; corner < 4; ++corner) {
    const int next = (corner + 1) % 4;
    area += edge_integral(x[corner], y[corner], x[next], y[next], own.half.x, own.half.y);
  }
  return area > 0 ? lesser(area, frame.length * frame.width) : 0;
}

// What is measured of two boxes. It has the same bits if they are exchanged.
struct Overlap {
  bool bev;     // of the footprints
  bool shared;  // the common area or volume, which is not divided by the union

  template <class T>
  VICINO_INLINE bool counts(const Cuboid<T>& box) const {
    return box.has_area() && (bev || box.height > 0);
  }

  template <class T>
  VICINO_INLINE T of(const Cuboid<T>& a, const Cuboid<T>& b) const {
    if (!counts(a) || !counts(b)) return 0;
    const bool in_order = comes_first(a, b);
    const Cuboid<T> first = in_order ? a : b;
    const Cuboid<T> second = in_order ? b : a;
    if constexpr (same<T, float>) {
      if (suits_float(a) && suits_float(b)) return measure(first, second);
    }
    return static_cast<T>(measure(first.widened(), second.widened()));
  }

 private:
  // A corner's error follows a box's longer side, and the area's error over the union then follows
  // the ratio of its sides. Thin boxes need float64, which most GPUs run 32 or 64 times slower.
  VICINO_INLINE bool suits_float(const Cuboid<float>& box) const {
    constexpr float most_elongation = 8;
    const float longer = greater(box.length, box.width);
    const float shorter = lesser(box.length, box.width);
    return longer <= most_elongation * shorter && shorter > 1e-9F && longer < 1e9F &&
           (bev || (box.height > 1e-9F && box.height < 1e9F));
  }

  template <class T>
  VICINO_INLINE static bool comes_first(const Cuboid<T>& a, const Cuboid<T>& b) {
    const T of_a = a.length * a.width;
    const T of_b = b.length * b.width;
    if (of_a != of_b) return of_a < of_b;
    if (a.x != b.x) return a.x < b.x;
    if (a.y != b.y) return a.y < b.y;
    if (a.yaw != b.yaw) return a.yaw < b.yaw;
    return a.length != b.length ? a.length < b.length : a.width < b.width;
  }

  template <class T>
  VICINO_INLINE T measure(const Cuboid<T>& a, const Cuboid<T>& b) const {
    T common = 1;
    if (!bev) {
      common =
          lesser(lesser(a.height, b.height), (a.height + b.height) / 2 - without_sign(a.z - b.z));
      if (!(common > 0)) return 0;
    }
    common *= shared_area(a, b);
    if (shared || common == 0) return common;
    const T of_a = a.length * a.width * (bev ? 1 : a.height);
    const T of_b = b.length * b.width * (bev ? 1 : b.height);
    const T ratio = common / ((of_a + of_b) - common);
    return ratio > 0 ? lesser(ratio, T(1)) : 0;
  }
};

}  // namespace vicino::kernels
