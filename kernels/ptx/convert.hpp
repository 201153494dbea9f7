// Conversions between stored elements and the types that arithmetic is done in.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

VICINO_INLINE int widen(int value) { return value; }
VICINO_INLINE i64 widen(i64 value) { return value; }
VICINO_INLINE int widen(u16 value) { return value; }
VICINO_INLINE int widen(i8 value) { return value; }
VICINO_INLINE float widen(float value) { return value; }
VICINO_INLINE double widen(double value) { return value; }
VICINO_INLINE float widen(BFloat16 value) { return bit_cast<float>(u32{value.bits} << 16); }

VICINO_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  // Selects by mask rather than by branch, so that loops over it vectorise.
  const int magnitude = value.bits & 0x7fff;
  const int tiny = -static_cast<int>(magnitude < 0x400);
  const int special = -static_cast<int>(magnitude >= 0x7c00);
  const int normal = ((magnitude << 13) + (112 << 23)) | (special & infinity_bits<float>);
  const int subnormal = bit_cast<int>(static_cast<float>(magnitude) * 0x1p-24F);
  return bit_cast<float>(((value.bits & 0x8000U) << 16) | (subnormal & tiny) | (normal & ~tiny));
#endif
}

// Exact agreement. Zeros may have either sign, and a NaN is the same as itself.
template <class T>
VICINO_INLINE bool same_value(T a, T b) {
  if constexpr (sizeof(T) == 1) {
    return a == b;
  } else {
    return bit_cast<Bits<T>>(a) == bit_cast<Bits<T>>(b) || widen(a) == widen(b);
  }
}

// Drops the low `count` bits, rounding to nearest with ties to even.
VICINO_INLINE constexpr u32 round_off(u32 bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

// Rounds to nearest, ties to even.
template <class T>
VICINO_INLINE T narrow(Widened<T> value) {
  return value;
}

template <>
VICINO_INLINE BFloat16 narrow<BFloat16>(float value) {
  if (value != value) return not_a_number<BFloat16>();
  return {static_cast<u16>(round_off(bit_cast<u32>(value), 16))};
}

template <>
VICINO_INLINE Float16 narrow<Float16>(float value) {
#ifdef __CUDA_ARCH__
  Float16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
#else
  // By mask too.
  const int magnitude = bit_cast<int>(value) & magnitude_mask<float>;
  const int tiny = -static_cast<int>(magnitude < 113 << 23);
  const int huge = -static_cast<int>(magnitude >= 143 << 23);
  const int is_nan = -static_cast<int>(magnitude > infinity_bits<float>);
  // Floats just above one half are spaced like float16's subnormals, so the sum rounds for us.
  const int subnormal = bit_cast<int>(bit_cast<float>(magnitude) + 0.5F) - bit_cast<int>(0.5F);
  const auto normal = static_cast<int>(round_off(magnitude - (112U << 23), 13));
  const int bits = (subnormal & tiny) | (normal & ~(tiny | huge)) | (infinity_bits<Float16> & huge);
  const int sign = bit_cast<int>(value) >> 16 & 0x8000 & ~is_nan;
  return {static_cast<u16>(bits | sign | (magnitude_mask<Float16> & is_nan))};
#endif
}

// Rounds two values at once, where the GPU can.
template <class T>
VICINO_INLINE Pack<T, 2> narrow_pair(Widened<T> first, Widened<T> second) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == 2) {
    u32 pair;
    if constexpr (same<T, Float16>) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    } else {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    }
    return bit_cast<Pack<T, 2>>(pair);
  }
#endif
  return {narrow<T>(first), narrow<T>(second)};
}

}  // namespace vicino::kernels
