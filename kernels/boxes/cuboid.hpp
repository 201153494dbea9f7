// Upright boxes, as every back end sees them.
#pragma once

#include "index/clouds.hpp"
#include "sparse/matrix.hpp"

namespace vicino::kernels {

// On the host, `fabs` would widen a float, and the steps after it would round differently.
VICINO_INLINE float without_sign(float value) { return fabsf(value); }
VICINO_INLINE double without_sign(double value) { return fabs(value); }

template <class T>
struct Turn {
  T cos, sin;
};

// The cosine and sine, with the same bits on every back end, which libm and CUDA do not give. Cody
// and Waite's reduction leaves at most an eighth of a turn, for which Taylor series are enough.
template <class T>
VICINO_INLINE Turn<T> turn_by(T angle) {
  constexpr bool wide = same<T, double>;
  if constexpr (!wide) {
    if (!(fabsf(angle) <= 256)) {
      const Turn<double> turn = turn_by<double>(angle);
      return {static_cast<float>(turn.cos), static_cast<float>(turn.sin)};
    }
  }
  // A quarter turn is the sum of these two. The first is so short that its multiples are exact.
  constexpr T high = wide ? 1.57079632673412561417 : 1.5703125;
  constexpr T low = wide ? 6.07710050650619224932e-11 : 4.83826794896619e-4;
  constexpr T to_integer = wide ? 0x1.8p52 : 0x1.8p23;  // adding it rounds to a whole number
  const T shifted = angle * T(0.63661977236758134308) + to_integer;
  const T quarters = shifted - to_integer;
  const T rest = clamp<T>((angle - quarters * high) - quarters * low, -1, 1);
  const T square = rest * rest;
  T cos = 1;
  T sin = 1;
  VICINO_UNROLL
  for (int power = wide ? 16 : 10; power > 0; power -= 2) {
    cos = 1 - square * T(1.0 / (power * (power - 1))) * cos;
    sin = 1 - square * T(1.0 / (power * (power + 1))) * sin;
  }
  sin *= rest;
  const auto quadrant = static_cast<int>(bit_cast<Bits<T>>(shifted) & 3);
  const Turn<T> turn = quadrant % 2 == 0 ? Turn<T>{cos, sin} : Turn<T>{-sin, cos};
  return quadrant < 2 ? turn : Turn<T>{-turn.cos, -turn.sin};
}

// A disc that holds a box's footprint with room for all rounding. Most pairs of boxes are so far
// apart that their discs settle the matter. One with a radius of NaN meets nothing.
struct alignas(16) Disc {
  float x, y, radius;
  int tag;  // for the owner's use

  VICINO_INLINE bool meets(const Disc& other) const {
    const float dx = x - other.x;
    const float dy = y - other.y;
    const float reach = radius + other.radius;
    return dx * dx + dy * dy <= reach * reach;
  }
};

template <class T>
VICINO_INLINE float nearest_float(T value) {
  return static_cast<float>(clamp<T>(value, T(-1e38), T(1e38)));
}

template <class T>
struct Cuboid {
  T x, y, z, length, width, height, yaw;

  VICINO_INLINE bool all_finite() const {
    return is_finite(x) & is_finite(y) & is_finite(z) & is_finite(length) & is_finite(width) &
           is_finite(height) & is_finite(yaw);
  }

  VICINO_INLINE bool has_area() const { return all_finite() && length > 0 && width > 0; }

  VICINO_INLINE Disc disc(bool exists, int tag = 0) const {
    const float centre_x = nearest_float(x);
    const float centre_y = nearest_float(y);
    const float diagonal = sqrtf(static_cast<float>(length * length + width * width));
    const float rounding = (fabsf(centre_x) + fabsf(centre_y)) * 0x1p-22F + 1e-18F;
    return {centre_x, centre_y, exists ? 0.501F * diagonal + rounding : not_a_number<float>(), tag};
  }

  VICINO_INLINE Cuboid<double> widened() const { return {x, y, z, length, width, height, yaw}; }
};

// An (N,7) tensor of any floating type. Kernels pass the type as a constant.
struct CuboidRows {
  Strided rows;
  Type type;

  VICINO_INLINE static CuboidRows of(const Clouds& batch, Type type, const Cloud& cloud) {
    const auto* data = static_cast<const char*>(batch.xyz.data);
    return {{data + batch.xyz.offset_of(cloud) * size_of(type), batch.xyz.row_stride,
             batch.xyz.column_stride},
            type};
  }

  template <class T>
  VICINO_INLINE Cuboid<T> at(int row) const {
    T values[7];
    VICINO_UNROLL
    for (int column = 0; column < 7; ++column) values[column] = number<T>(rows, type, row, column);
    return bit_cast<Cuboid<T>>(values);
  }

  // An element of any other floating tensor.
  template <class T>
  VICINO_INLINE static T number(const Strided& rows, Type type, int row, int column) {
    switch (type) {
      case Type::float32: return rows.at<float>(row, column);
      case Type::float64: return static_cast<T>(rows.at<double>(row, column));
      case Type::float16: return widen(rows.at<Float16>(row, column));
      default: return widen(rows.at<BFloat16>(row, column));
    }
  }
};

// A box as a frame of coordinates, in which it reaches from -half to +half on each axis.
template <class T>
struct alignas(16) BoxFrame {
  Point<T> centre;
  Point<T> half;
  Turn<T> turn;

  // The footprint grows by `margin` on each side. A box with a NaN holds nothing.
  VICINO_INLINE static BoxFrame of(const Cuboid<T>& box, T margin) {
    return {{box.x, box.y, box.z},
            {box.length / 2 + margin, box.width / 2 + margin,
             box.all_finite() ? box.height / 2 : T(-1)},
            turn_by(box.yaw)};
  }

  VICINO_INLINE Point<T> local(const Point<T>& point) const {
    const T dx = point.x - centre.x;
    const T dy = point.y - centre.y;
    return {dx * turn.cos + dy * turn.sin, dy * turn.cos - dx * turn.sin, point.z - centre.z};
  }

  VICINO_INLINE bool holds(const Point<T>& at) const {
    return (without_sign(at.x) <= half.x) & (without_sign(at.y) <= half.y) &
           (without_sign(at.z) <= half.z);
  }

  VICINO_INLINE Disc disc() const {
    return Cuboid<T>{centre.x, centre.y, 0, 2 * half.x, 2 * half.y, 0, 0}.disc(
        half.x >= 0 && half.y >= 0 && half.z >= 0);
  }
};

}  // namespace vicino::kernels
