// Resizing, as a filter of images.hpp. Both back ends run this. Each step rounds as torch's does,
// since that decides which pixel is the nearest.
#pragma once

#include "general/images.hpp"

namespace vicino::kernels {

VICINO_ENUM(UpsampleKind, nearest, nearest_exact, bilinear);

struct Upsample {
  template <class Value>
  struct Taps {
    int first, second;
    Value weight;  // of the second
  };

  struct Side {
    int input, output;
    float scale32;  // input pixels for one of the output
    double scale64;
    float centre;  // of a pixel: 0.5, or 0 where corners are aligned and for `nearest`

    template <ImageMethod method, class Value>
    VICINO_INLINE Taps<Value> taps(int at) const {
      if constexpr (method.kind == FilterKind::nearest) {
        return {clamp(static_cast<int>((static_cast<float>(at) + centre) * scale32), 0, input - 1),
                0, 0};
      } else {
        const Value scale = same<Value, double> ? static_cast<Value>(scale64) : scale32;
        const Value source = greater(scale * (static_cast<Value>(at) + centre) - centre, Value{});
        const int first = clamp(static_cast<int>(source), 0, input - 1);
        return {first, first + int{first < input - 1},
                lesser(source - static_cast<Value>(first), Value{1})};
      }
    }
  };

  Side y, x;

  template <ImageMethod method, Type type, class Value, int width>
  VICINO_INLINE void compute(const Plane<type>& plane, Taps<Value> rows, Taps<Value> columns,
                             Value (&values)[width]) const {
    const auto top_left = plane.template at<width>(rows.first, columns.first);
    if constexpr (method.kind == FilterKind::nearest) {
      VICINO_SIMD
      for (int i = 0; i < width; ++i) values[i] = top_left[i];
    } else {
      const auto top_right = plane.template at<width>(rows.first, columns.second);
      const auto bottom_left = plane.template at<width>(rows.second, columns.first);
      const auto bottom_right = plane.template at<width>(rows.second, columns.second);
      VICINO_SIMD
      for (int i = 0; i < width; ++i) {
        values[i] = blend(blend(top_left[i], top_right[i], columns.weight),
                          blend(bottom_left[i], bottom_right[i], columns.weight), rows.weight);
      }
    }
  }

  template <class Value>
  VICINO_INLINE static Value blend(Value first, Value second, Value weight) {
#ifdef __CUDA_ARCH__
    return fma(1 - weight, first, weight * second);
#else
    return (1 - weight) * first + weight * second;
#endif
  }
};

}  // namespace vicino::kernels
