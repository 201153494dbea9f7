// The epilogue: a bias or an affine, a residual and an activation. Activations have torch's
// meanings, and pass NaN on.
#pragma once

#include "ptx/convert.hpp"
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
  bool affine = false;  // in place of a bias, each filter has a float32 scale and shift
  VICINO_FIELDS(Finish, activation, bias, residual, slope, affine)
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

// GELU for results of 16 bits, in a third of erff's instructions. The polynomial is a minimax fit
// of the logarithm of the normal distribution's tail. The result is within 5e-5 of its size, or
// within 3e-8: a tenth of float16's spacing, or half of its smallest step.
VICINO_INLINE float short_gelu(float value) {
  const float size = fabsf(value);
  float power = fmaf(size, -0.000372781944F, 0.00632584499F);
  power = fmaf(size, power, -0.0498993595F);
  power = fmaf(size, power, -0.461842571F);
  power = fmaf(size, power, -1.15031497F);
  power = fmaf(size, power, -1.0F);
#ifdef __CUDA_ARCH__
  const float tail = power_of_two(power);
#else
  const float tail = exp2f(power);
#endif
  return value * (value < 0 ? tail : 1 - tail);
}

// For a result that will be rounded to `Out`.
template <Finish finish, class Out>
VICINO_INLINE Widened<Out> activate_for(Widened<Out> value) {
  if constexpr (finish.activation == Nonlinearity::gelu && sizeof(Out) == 2) {
    return short_gelu(value);
  } else {
    return activate(finish.activation, value, finish.slope);
  }
}

template <Finish finish, class Out>
VICINO_INLINE Widened<Out> finish_sum(Widened<Out> sum, Widened<Out> bias, Widened<Out> residual) {
  if constexpr (finish.bias) sum += bias;
  if constexpr (finish.residual) sum += residual;
  return activate_for<finish, Out>(sum);
}

// The bias or the affine of `count` filters, in registers. They come from a matrix with a column
// for each filter: one row of `Out`, or float32 scales and shifts in rows that are aligned to 16
// bytes.
template <Finish finish, class Out, int count>
class FilterTerms {
  using Value = Widened<Out>;
  using Values = Pack<Value, count>;

 public:
  template <class Matrix>
  VICINO_INLINE void load(int i, const Matrix& terms, int filter) {
    if constexpr (finish.affine) {
      scales_.at[i] = (&terms.template at<Value>(0, 0))[filter];
      shifts_.at[i] = (&terms.template at<Value>(1, 0))[filter];
    } else if constexpr (finish.bias) {
      shifts_.at[i] = widen(terms.template at<Out>(0, filter));
    }
  }

  // Adjacent filters that all exist, from a multiple of `count`.
  template <class Matrix>
  VICINO_INLINE void load_run(const Matrix& terms, int first) {
    if constexpr (finish.affine) {
      scales_ = *reinterpret_cast<const Values*>(&terms.template at<Value>(0, 0) + first);
      shifts_ = *reinterpret_cast<const Values*>(&terms.template at<Value>(1, 0) + first);
    } else {
      VICINO_UNROLL
      for (int i = 0; i < count; ++i) load(i, terms, first + i);
    }
  }

  VICINO_INLINE Value finished(int i, Value sum, Out residual = {}) const {
    if constexpr (finish.affine) sum = fmaf(sum, scales_.at[i], shifts_.at[i]);
    return finish_sum<finish, Out>(sum, shifts_.at[i], widen(residual));
  }

 private:
  Values scales_{};
  Values shifts_{};
};

}  // namespace vicino::kernels
