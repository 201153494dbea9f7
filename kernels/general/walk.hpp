// From an element's number to its offsets in several strided tensors at once.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

// A tensor's six, and one more for an axis that is split into tiles.
inline constexpr int max_walk_axes = 7;

// Divides numbers under 2^31 by multiplying: Granlund and Montgomery, "Division by Invariant
// Integers using Multiplication" (1994).
struct Divisor {
  u32 value, multiplier, shift;

  VICINO_INLINE static constexpr Divisor of(u32 value) {
    u32 shift = 0;
    while (u64{1} << shift < value) ++shift;
    return {value, static_cast<u32>((((u64{1} << shift) - value) << 32) / value + 1), shift};
  }

  // Divides `number` in place, and returns the remainder.
  VICINO_INLINE constexpr u32 divide(u32& number) const {
    const u32 whole = number;
    number = (static_cast<u32>(u64{whole} * multiplier >> 32) + whole) >> shift;
    return whole - number * value;
  }
};

// A track is anything that is linear in the coordinates: a tensor's offset, or a coordinate itself.
// The rank is a run-time value, so shapes that merge differently still share a kernel.
template <int tracks>
struct Walk {
  struct Level {
    Divisor size;
    int strides[tracks];
  };

  int rank;
  Level axes[max_walk_axes];  // fastest first

  // Adds the offsets of `count` elements, on the first `used` tracks. It overwrites `numbers`.
  template <int count, int used>
  VICINO_INLINE void locate(u32 (&numbers)[count], int (&offsets)[count][used]) const {
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis < rank; ++axis) {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) {
        const auto coordinate = static_cast<int>(axes[axis].size.divide(numbers[i]));
        VICINO_UNROLL
        for (int t = 0; t < used; ++t) offsets[i][t] += coordinate * axes[axis].strides[t];
      }
    }
  }

  struct Offsets {
    int of[tracks];
  };

  VICINO_INLINE Offsets locate(u32 number) const {
    u32 numbers[1] = {number};
    int offsets[1][tracks] = {};
    locate(numbers, offsets);
    Offsets result;
    VICINO_UNROLL
    for (int t = 0; t < tracks; ++t) result.of[t] = offsets[0][t];
    return result;
  }
};

}  // namespace vicino::kernels
