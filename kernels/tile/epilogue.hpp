// What becomes of a sum before it is rounded. Activations have torch's meanings, and pass NaN on.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

VICINO_ENUM(Nonlinearity, none, relu, silu, gelu);

struct Finish {
  Nonlinearity activation;
  bool bias;
  bool residual;
  VICINO_FIELDS(Finish, activation, bias, residual)
};

VICINO_INLINE int activate(Nonlinearity activation, int value) {
  return activation == Nonlinearity::relu && value < 0 ? 0 : value;
}

VICINO_INLINE float activate(Nonlinearity activation, float value) {
  switch (activation) {
    case Nonlinearity::relu: return value < 0 ? 0 : value;
    case Nonlinearity::silu:
#ifdef __CUDA_ARCH__
      return __fdividef(value, 1 + __expf(-value));
#else
      return value / (1 + expf(-value));
#endif
    case Nonlinearity::gelu: return 0.5F * value * (1 + erff(value * 0.70710678F));
    default: return value;
  }
}

template <Finish parts, class Value>
VICINO_INLINE Value finish_sum(Value sum, Value bias, Value residual) {
  if constexpr (parts.bias) sum += bias;
  if constexpr (parts.residual) sum += residual;
  return activate(parts.activation, sum);
}

}  // namespace vicino::kernels
