// Activations, with torch's meanings. All pass NaN on.
#pragma once

#include "conv/params.hpp"

namespace vicino::kernels {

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

template <Layer layer, class Value>
VICINO_INLINE Value finish_sum(Value sum, Value bias, Value residual) {
  if constexpr (layer.bias) sum += bias;
  if constexpr (layer.residual) sum += residual;
  return activate(layer.activation, sum);
}

}  // namespace vicino::kernels
