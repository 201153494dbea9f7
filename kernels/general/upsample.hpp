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
  template <class Value, int parts, int channels>
  struct Kept {
    bool is_empty = true;
    int row = 0;
    Value top[parts * channels], bottom[parts * channels];
  };

  template <ImageMethod method, Type type, class Value, int parts, int channels>
  VICINO_INLINE void compute(const Plane<type> (&planes)[parts], Taps<Value> rows,
                             const Taps<Value> (&columns)[parts],
                             Kept<Value, parts, channels>& kept,
                             Value (&values)[parts * channels]) const {
    constexpr bool blends = method.kind == FilterKind::bilinear;
    if (kept.is_empty || kept.row != rows.first) {
      kept.is_empty = false;
      kept.row = rows.first;
      VICINO_UNROLL
      for (int i = 0; i < parts; ++i) {
        read_row<blends, channels>(planes[i], rows.first, columns[i], kept.top + i * channels);
        if constexpr (blends)
          read_row<blends, channels>(planes[i], rows.second, columns[i],
                                     kept.bottom + i * channels);
      }
    }
    VICINO_SIMD
    for (int i = 0; i < parts * channels; ++i) {
      values[i] = kept.top[i];
      if constexpr (blends) values[i] = blend(kept.top[i], kept.bottom[i], rows.weight);
    }
  }

  template <bool blends, int channels, Type type, class Value>
  VICINO_INLINE static void read_row(const Plane<type>& plane, int row, Taps<Value> columns,
                                     Value* values) {
    const auto left = plane.template at<channels>(row, columns.first);
    const auto right = blends ? plane.template at<channels>(row, columns.second) : left;
    VICINO_SIMD
    for (int i = 0; i < channels; ++i) {
      values[i] = left[i];
      if constexpr (blends) values[i] = blend(left[i], right[i], columns.weight);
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
