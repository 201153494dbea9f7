// Morton order (the Z curve), which puts points that are close in space close in memory. Results
// never depend on it; only speed does. docs/internals/nearest.md has a drawing.
#pragma once

#include "index/box.hpp"

namespace vicino::kernels {

// A half-open range of the sorted points.
struct Stretch {
  int begin;
  int end;
};

// Divides the sort's buckets among the clouds, in proportion to their rows.
struct CurveBuckets {
  int shift;  // a row brings 8 / 2^shift buckets

  VICINO_INLINE int before(int row) const { return static_cast<int>(i64{row} << 3 >> shift); }

  // A cloud has 2^bits buckets. A tiny one may share its only one with the next.
  VICINO_INLINE int bits(const Cloud& cloud) const {
    int bits = 0;
    for (int share = before(cloud.size); share > 1; share /= 2) ++bits;
    return bits;
  }

  // The range that holds all of a cloud's valid points, and perhaps some of other clouds.
  VICINO_INLINE Stretch stretch(const int* starts, const Cloud& cloud) const {
    const int first = before(cloud.first_row);
    return {starts[first], starts[first + (1 << bits(cloud))]};
  }
};

// A Morton code whose every bit halves the cells' longest side, so that cells stay nearly cubic.
// Points outside the box join the cells at its faces.
struct CurveFrame {
  double origin[3];
  double scale[3];  // from a length to 32-bit fixed point
  u64 cuts;         // the axis of each, two bits a cut, from the low end
  int bits;

  VICINO_INLINE static CurveFrame over(const Box<double>& box, int bits) {
    double x = box.high.x - box.low.x;
    double y = box.high.y - box.low.y;
    double z = box.high.z - box.low.z;
    const auto scale_of = [](double side) { return side > 0 ? 0x1p32 / side : 0; };
    CurveFrame frame{
        {box.low.x, box.low.y, box.low.z}, {scale_of(x), scale_of(y), scale_of(z)}, 0, bits};
    for (int cut = 0; cut < bits; ++cut) {
      const int axis = x >= y && x >= z ? 0 : 1 + static_cast<int>(z > y);
      frame.cuts |= static_cast<u64>(axis) << (2 * cut);
      x *= axis == 0 ? 0.5 : 1;
      y *= axis == 1 ? 0.5 : 1;
      z *= axis == 2 ? 0.5 : 1;
    }
    return frame;
  }

  template <class Scalar>
  VICINO_INLINE int cell(const Point<Scalar>& point) const {
    u32 x = fixed(point.x, 0);
    u32 y = fixed(point.y, 1);
    u32 z = fixed(point.z, 2);
    u32 cell = 0;
    u64 rest = cuts;
    for (int cut = 0; cut < bits; ++cut, rest >>= 2) {
      const u32 on_y = rest & 1;
      const u32 on_z = rest >> 1 & 1;
      const u32 on_x = 1 - on_y - on_z;
      cell = 2 * cell + ((x >> 31 & on_x) | (y >> 31 & on_y) | (z >> 31 & on_z));
      x <<= on_x;
      y <<= on_y;
      z <<= on_z;
    }
    return static_cast<int>(cell);
  }

  // fmax also turns the NaN of an overflow into 0.
  VICINO_INLINE u32 fixed(double coordinate, int axis) const {
    return static_cast<u32>(fmin(fmax((coordinate - origin[axis]) * scale[axis], 0.0), 0x1p32 - 1));
  }
};

}  // namespace vicino::kernels
