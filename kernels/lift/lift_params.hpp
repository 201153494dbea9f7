// From a depth image's pixel to its point, as every back end computes it.
#pragma once

#include "index/clouds.hpp"

namespace vicino::kernels {

inline constexpr int lift_threads = 256;

template <class Depth>
using Lifted = Choose<same<Depth, double>, double, float>;

struct LiftParams {
  const void* depth;
  i64 image_stride, row_stride, column_stride;
  int height, width;
  int pixels;  // in all images
  double fx, fy, cx, cy, scale;
  void* points;

  // `line` counts rows through all the images.
  template <class Depth>
  VICINO_INLINE void lift(int line, int u) const {
    using Scalar = Lifted<Depth>;
    const auto as = [](auto value) { return static_cast<Scalar>(value); };
    const int v = line % height;
    const i64 at = line / height * image_stride + v * row_stride + u * column_stride;
    Scalar z = as(widen(static_cast<const Depth*>(depth)[at])) / as(scale);
    if (!(z > 0 && is_finite(z))) z = not_a_number<Scalar>();
    static_cast<Point<Scalar>*>(points)[line * width + u] = {(as(u) - as(cx)) * z / as(fx),
                                                             (as(v) - as(cy)) * z / as(fy), z};
  }
};

}  // namespace vicino::kernels
