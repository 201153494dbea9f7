// The epilogue: bias, residual and activation. Activations have torch's meanings, and pass NaN on.
#pragma once

#include "types.hpp"
#ifdef __CUDACC__
#include "ptx/math.cuh"
#endif

namespace vicino::kernels {

VICINO_ENUM(Nonlinearity, none, relu, silu, gelu, relu6, leaky_relu, hardswish);

// A leaky ReLU's slope is kept as the bits of a float32. This is 0.01.
inline constexpr u32 usual_slope = 0x3c23d70a;

struct Finish {
  Nonlinearity activation;
  bool bias;
  bool residual;
  u32 slope = usual_slope;
  VICINO_FIELDS(Finish, activation, bias, residual, slope)
};

VICINO_INLINE int activate(Nonlinearity activation, int value, u32 /*slope*/ = 0) {
  return activation == Nonlinearity::relu && value < 0 ? 0 : value;
}

VICINO_INLINE float activate(Nonlinearity activation, float value, u32 slope = usual_slope) {
  switch (activation) {
    case Nonlinearity::relu: return value < 0 ? 0 : value;
    case Nonlinearity::silu:
#ifdef __CUDA_ARCH__
      return __fdividef(value, 1 + __expf(-value));
#else
      return value / (1 + expf(-value));
#endif
    case Nonlinearity::gelu: return 0.5F * value * (1 + erff(value * 0.70710678F));
    case Nonlinearity::relu6:
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
      return min_or_nan(max_or_nan(value, 0.0F), 6.0F);
#else
      return clamp(value, 0.0F, 6.0F);
#endif
    case Nonlinearity::leaky_relu: return value < 0 ? value * bit_cast<float>(slope) : value;
    case Nonlinearity::hardswish:
      return value * lesser(greater(value + 3, 0.0F) * (1.0F / 6), 1.0F);
    default: return value;
  }
}

template <Finish finish, class Value>
VICINO_INLINE Value finish_sum(Value sum, Value bias, Value residual) {
  if constexpr (finish.bias) sum += bias;
  if constexpr (finish.residual) sum += residual;
  return activate(finish.activation, sum, finish.slope);
}

}  // namespace vicino::kernels
