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

  // Two rows of the input at an output's column. The next row of the output may need the same.
  template <class Value, int width>
  struct Kept {
    int row = -1;
    Value top[width]{}, bottom[width]{};
  };

  template <ImageMethod method, Type type, class Value, int width>
  VICINO_INLINE void compute(const Plane<type>& plane, Taps<Value> rows, Taps<Value> columns,
                             Kept<Value, width>& kept, Value (&values)[width]) const {
    if constexpr (method.kind == FilterKind::nearest) {
      const auto nearest = plane.template at<width>(rows.first, columns.first);
      VICINO_SIMD
      for (int i = 0; i < width; ++i) values[i] = nearest[i];
    } else {
      if (kept.row != rows.first) {
        kept.row = rows.first;
        blend_row(plane, rows.first, columns, kept.top);
        blend_row(plane, rows.second, columns, kept.bottom);
      }
      VICINO_SIMD
      for (int i = 0; i < width; ++i) values[i] = blend(kept.top[i], kept.bottom[i], rows.weight);
    }
  }

  template <Type type, class Value, int width>
  VICINO_INLINE static void blend_row(const Plane<type>& plane, int row, Taps<Value> columns,
                                      Value (&values)[width]) {
    const auto left = plane.template at<width>(row, columns.first);
    const auto right = plane.template at<width>(row, columns.second);
    VICINO_SIMD
    for (int i = 0; i < width; ++i) values[i] = blend(left[i], right[i], columns.weight);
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
