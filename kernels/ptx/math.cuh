// Scalar arithmetic. Minima and maxima pass NaN on, and order -0 below +0.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

VICINO_DEVICE double max_or_nan(double a, double b) {
  return a != a || b != b ? not_a_number<double>() : fmax(a, b);
}

VICINO_DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a != a || b != b ? not_a_number<float>() : fmaxf(a, b);
#endif
}

VICINO_DEVICE double min_or_nan(double a, double b) {
  return a != a || b != b ? not_a_number<double>() : fmin(a, b);
}

VICINO_DEVICE float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
#else
  return a != a || b != b ? not_a_number<float>() : fminf(a, b);
#endif
}

// Clamps it to [-most, most]. A NaN becomes one of those two.
VICINO_DEVICE float within_size(float value, float most) {
#if __CUDA_ARCH__ >= 900
  asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(most));
  return value;
#else
  return fmaxf(fminf(value, most), -most);
#endif
}

// `sum` plus the products of the four signed bytes of `a` and `b`.
VICINO_DEVICE int dp4a(u32 a, u32 b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

VICINO_DEVICE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
VICINO_DEVICE int multiply_add(u32 a, u32 b, int sum) { return dp4a(a, b, sum); }
VICINO_DEVICE int multiply_add(int a, int b, int sum) { return a * b + sum; }

// One instruction, within two units in the last place. A subnormal result is zero.
VICINO_DEVICE float power_of_two(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// One instruction, within 2^-22 or two units in the last place. A subnormal value counts as zero.
VICINO_DEVICE float logarithm_to_base_two(float value) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Clamps it to [0, 1], and turns NaN into 0. After a multiply-add it costs nothing.
VICINO_DEVICE float to_unit_range(float value) { return fminf(fmaxf(value, 0.0F), 1.0F); }

// Of a normal number. For a float it is one instruction, and within one unit in the last place.
template <class T>
VICINO_DEVICE T reciprocal(T value) {
  if constexpr (same<T, float>) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
  } else {
    return 1 / value;
  }
}

}  // namespace vicino::kernels
