// Instructions that involve a whole warp. All 32 lanes must reach each call.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr u32 all_lanes = 0xffffffff;

VICINO_DEVICE int lane_id() { return static_cast<int>(threadIdx.x % 32); }
VICINO_DEVICE u32 lanes_below() { return (1U << lane_id()) - 1; }
VICINO_DEVICE u32 ballot(bool vote) { return __ballot_sync(all_lanes, vote); }

VICINO_DEVICE u32 lanes_with(int value) { return __match_any_sync(all_lanes, value); }

template <class T>
VICINO_DEVICE T from_lane(T value, int lane) {
  return __shfl_sync(all_lanes, value, lane);
}

// From the lane whose number differs in the bits `flip`.
template <class T>
VICINO_DEVICE T from_partner(T value, int flip) {
  return __shfl_xor_sync(all_lanes, value, flip);
}

// Going through a shuffle tells the compiler that the result is the same in every lane.
VICINO_DEVICE int warp_id() { return from_lane(static_cast<int>(threadIdx.x / 32), 0); }

VICINO_DEVICE int warp_sum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(all_lanes, value);
#else
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) value += from_partner(value, step);
  return value;
#endif
}

VICINO_DEVICE u32 warp_or(u32 bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(all_lanes, bits);
#else
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) bits |= from_partner(bits, step);
  return bits;
#endif
}

template <class T>
VICINO_DEVICE T warp_min(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, int>) return __reduce_min_sync(all_lanes, value);
#endif
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) value = min(value, from_partner(value, step));
  return value;
}

template <class T>
VICINO_DEVICE T warp_max(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, int>) return __reduce_max_sync(all_lanes, value);
#endif
  VICINO_UNROLL
  for (int step = 16; step > 0; step /= 2) value = max(value, from_partner(value, step));
  return value;
}

}  // namespace vicino::kernels
