// The maximum or the mean over a window, as a filter of images.hpp. Both back ends run this.
#pragma once

#include "general/images.hpp"

namespace vicino::kernels {

VICINO_ENUM(PoolKind, max, mean);

struct WindowPool {
  // Those that are inside the image.
  struct Taps {
    int first, count;
    int weight;  // this side's factor of a mean's divisor
  };

  struct Side {
    int input, output;
    int size, stride, padding, dilation;  // an adaptive window has size 0
    bool counts_padding;

    template <ImageMethod method, class Value>
    VICINO_INLINE Taps taps(int at) const {
      if (method.height == 0 && size == 0) {
        const auto first = static_cast<int>(i64{at} * input / output);
        const auto count = static_cast<int>(ceil_div<i64>(i64{at + 1} * input, output)) - first;
        return {first, count, count};
      }
      const int start = at * stride - padding;
      const auto taps_before = [&](int end) {
        return clamp(dilation == 1 ? end - start : ceil_div(end - start, dilation), 0, size);
      };
      const int skipped = taps_before(0), count = taps_before(input) - skipped;
      return {start + skipped * dilation, count,
              counts_padding ? taps_before(input + padding) : count};
    }
  };

  Side y, x;
  int divisor;  // 0 for the number of taps

  template <class Value, int parts, int channels>
  struct Kept {};

  // An unrolled window's taps outside the image repeat its last one, so no load is conditional.
  template <ImageMethod method, Type type, int width>
  VICINO_INLINE void compute(const Plane<type> (&planes)[1], Taps rows, const Taps (&parts)[1],
                             Kept<Computed<type>, 1, width>& /*kept*/,
                             Computed<type> (&values)[width]) const {
    using Value = Computed<type>;
    const Plane<type>& plane = planes[0];
    const Taps columns = parts[0];
    constexpr bool sums = method.kind == FilterKind::mean;
    VICINO_UNROLL
    for (int i = 0; i < width; ++i) values[i] = sums ? 0 : extreme_value<Value>(false);
    if (rows.count == 0 || columns.count == 0) return;
    const auto add = [&](int down, int across, bool is_inside) {
      const auto run = plane.template at<width>(rows.first + down * y.dilation,
                                                columns.first + across * x.dilation);
      VICINO_SIMD
      for (int i = 0; i < width; ++i) {
        if constexpr (sums) {
          values[i] += is_inside ? run[i] : 0;
        } else {
          values[i] = extremum<true>(values[i], run[i]);
        }
      }
    };
    if constexpr (method.height > 0) {
      VICINO_UNROLL
      for (int tap = 0; tap < method.height * method.width; ++tap) {
        const int down = tap / method.width, across = tap % method.width;
        add(clamp(down, 0, rows.count - 1), clamp(across, 0, columns.count - 1),
            down < rows.count && across < columns.count);
      }
    } else {
      for (int down = 0; down < rows.count; ++down) {
        for (int across = 0; across < columns.count; ++across) add(down, across, true);
      }
    }
    if constexpr (sums) {
      const Value taps = static_cast<Value>(rows.weight) * static_cast<Value>(columns.weight);
      const Value share = 1 / (divisor != 0 ? static_cast<Value>(divisor) : taps);
      VICINO_UNROLL
      for (int i = 0; i < width; ++i) values[i] *= share;
    }
  }
};

}  // namespace vicino::kernels
