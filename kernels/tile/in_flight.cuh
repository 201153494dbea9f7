// A short loop of loads. An unrolled loop would wait for each load of its last, partial turn.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// Calls `visit(load(i))` in order, for i from `first` up to `end` in steps, `count` loads at a
// time.
template <int count, class Load, class Visit>
VICINO_DEVICE void for_each_loaded(int first, int end, int step, Load load, Visit visit) {
#pragma unroll 1
  for (; first < end; first += count * step) {
    decltype(load(0)) values[count];
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) values[i] = load(min(first + i * step, end - 1));
    VICINO_UNROLL
    for (int i = 0; i < count; ++i) {
      if (first + i * step < end) visit(values[i]);
    }
  }
}

}  // namespace vicino::kernels
