// Minima and maxima that pass NaN on, and order -0 below +0.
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

}  // namespace vicino::kernels
