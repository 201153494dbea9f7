// The instructions of a pointwise expression, with torch's meanings. Both back ends run this.
#pragma once

#include "general/values.hpp"
#ifdef __CUDACC__
#include "ptx/math.cuh"
#endif

namespace vicino::kernels {

// In groups, which the functions below rely on: leaves, and then by their number of inputs.
VICINO_ENUM(Code, operand, number, size, index, where, add, sub, mul, div, floor_div, trunc_div,
            remainder, fmod, pow, atan2, maximum, minimum, equal, not_equal, less, less_equal,
            bit_and, bit_or, bit_xor, shift_left, shift_right, cast, bit_not, logical_not, neg, abs,
            sign, relu, floor, ceil, round, trunc, sqrt, rsqrt, exp, expm1, log, log1p, log2, sin,
            cos, tanh, erf, sigmoid, silu, gelu, gelu_tanh, hardswish, hardsigmoid);

inline constexpr int code_count = static_cast<int>(Code::hardsigmoid) + 1;

VICINO_INLINE constexpr int input_count(Code code) {
  if (code <= Code::where) return code == Code::where ? 3 : 0;
  return code < Code::cast ? 2 : 1;
}

VICINO_INLINE constexpr bool compares(Code code) {
  return code >= Code::equal && code <= Code::less_equal;
}

VICINO_INLINE constexpr bool accepts(Code code, Type input) {
  if (code == Code::div || code == Code::atan2 || code >= Code::sqrt) return is_float(input);
  const bool on_bits = code >= Code::bit_and && code <= Code::logical_not && code != Code::cast;
  return !on_bits || !is_float(input);
}

inline constexpr float log2_of_e = 1.44269504F;

// The functions that an instruction may call, from the C library. The CPU also has them for
// vectors.
struct LibraryMath {
#define VICINO_FROM_LIBRARY(name)                                   \
  VICINO_INLINE static float name(float x) { return ::name##f(x); } \
  VICINO_INLINE static double name(double x) { return ::name(x); }
  VICINO_FROM_LIBRARY(ceil)
  VICINO_FROM_LIBRARY(cos)
  VICINO_FROM_LIBRARY(erf)
  VICINO_FROM_LIBRARY(exp)
  VICINO_FROM_LIBRARY(expm1)
  VICINO_FROM_LIBRARY(fabs)
  VICINO_FROM_LIBRARY(floor)
  VICINO_FROM_LIBRARY(log)
  VICINO_FROM_LIBRARY(log1p)
  VICINO_FROM_LIBRARY(log2)
  VICINO_FROM_LIBRARY(rint)
  VICINO_FROM_LIBRARY(sin)
  VICINO_FROM_LIBRARY(sqrt)
  VICINO_FROM_LIBRARY(tanh)
  VICINO_FROM_LIBRARY(trunc)
#undef VICINO_FROM_LIBRARY

  // scale / (1 + e^-x)
  template <class T>
  VICINO_INLINE static T logistic(T x, T scale) {
#ifdef __CUDA_ARCH__
    if constexpr (same<T, float>) return scale * reciprocal(1 + power_of_two(-log2_of_e * x));
#endif
    return scale / (1 + exp(-x));
  }

  template <class T>
  VICINO_INLINE static T normal_cdf(T x) {
    return T{0.5} * (1 + erf(x * static_cast<T>(0.70710678118654752)));
  }
};

// `V` is the float `T`, or a vector of them.
template <Code code, class Math, class T, class V>
VICINO_INLINE V apply_function(V x) {
  if constexpr (code == Code::floor) return Math::floor(x);
  if constexpr (code == Code::ceil) return Math::ceil(x);
  if constexpr (code == Code::round) return Math::rint(x);
  if constexpr (code == Code::trunc) return Math::trunc(x);
  if constexpr (code == Code::sqrt) return Math::sqrt(x);
  if constexpr (code == Code::rsqrt) return 1 / Math::sqrt(x);
  if constexpr (code == Code::exp) return Math::exp(x);
  if constexpr (code == Code::expm1) return Math::expm1(x);
  if constexpr (code == Code::log) return Math::log(x);
  if constexpr (code == Code::log1p) return Math::log1p(x);
  if constexpr (code == Code::log2) return Math::log2(x);
  if constexpr (code == Code::sin) return Math::sin(x);
  if constexpr (code == Code::cos) return Math::cos(x);
  if constexpr (code == Code::tanh) return Math::tanh(x);
  if constexpr (code == Code::erf) return Math::erf(x);
  if constexpr (code == Code::sigmoid) return Math::logistic(x, 1 - V{});
  if constexpr (code == Code::silu) return Math::logistic(x, x);
  if constexpr (code == Code::gelu) return x * Math::normal_cdf(x);
  if constexpr (code == Code::gelu_tanh) {
    // (1 + tanh(y)) / 2 is the logistic function of 2y. The factor is 2 sqrt(2 / pi).
    const V cubic = x * (1 + static_cast<T>(0.044715) * x * x);
    return Math::logistic(static_cast<T>(1.5957691216057308) * cubic, x);
  }
  if constexpr (code == Code::hardswish || code == Code::hardsigmoid) {
    V share = (x + 3) * static_cast<T>(1.0 / 6);
    share = share < 0 ? 0 : share;
    share = share > 1 ? 1 : share;
    return code == Code::hardswish ? x * share : share;
  }
}

// The quotient towards zero, and its remainder. Integers give 0 where the hardware would trap.
template <class T>
VICINO_INLINE T truncated_quotient(T a, T b) {
  if constexpr (is_real<T>) {
    return LibraryMath::trunc(a / b);
  } else {
    if (b == -1) return static_cast<T>(0 - static_cast<u64>(a));
    return b == 0 ? 0 : a / b;
  }
}

template <class T>
VICINO_INLINE T truncated_remainder(T a, T b) {
  if constexpr (is_real<T>) {
    return static_cast<T>(::fmod(a, b));
  } else {
    return b == 0 || b == -1 ? 0 : a % b;
  }
}

// Python's `//` and `%`: the remainder has the divisor's sign.
template <Code code, class T>
VICINO_INLINE T floored_division(T a, T b) {
  const T rest = truncated_remainder(a, b);
  const bool steps_down = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (code == Code::remainder) {
    return steps_down ? rest + b : rest;
  } else if constexpr (is_real<T>) {
    if (b == 0) return a / b;
    const T whole = LibraryMath::rint((a - rest) / b - steps_down);
    return whole == 0 ? static_cast<T>(::copysign(T{}, a / b)) : whole;
  } else {
    return truncated_quotient(a, b) - steps_down;
  }
}

template <class T>
VICINO_INLINE T raise_to(T base, T exponent) {
  if constexpr (is_real<T>) {
    return static_cast<T>(::pow(base, exponent));
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    u64 result = 1;
    u64 square = base;
    for (u64 rest = exponent < 0 ? exponent & 1 : exponent; rest != 0; rest /= 2) {
      if (rest % 2 != 0) result *= square;
      square *= square;
    }
    return static_cast<T>(result);
  }
}

// NaN wins, and -0 is below +0, so the result has the same bits in any order.
template <bool largest, class T>
VICINO_INLINE T extremum(T a, T b) {
  if constexpr (!is_real<T>) {
    return largest == (a > b) ? a : b;
  } else {
#ifdef __CUDA_ARCH__
    return largest ? max_or_nan(a, b) : min_or_nan(a, b);
#else
    const auto one = bit_cast<Bits<T>>(largest ? greater(a, b) : lesser(a, b));
    const auto other = bit_cast<Bits<T>>(largest ? greater(b, a) : lesser(b, a));
    const Bits<T> both = largest ? one & other : one | other;
    return bit_cast<T>(__builtin_isunordered(a, b) ? magnitude_mask<T> : both);
#endif
  }
}

// Any instruction of one or two inputs but a cast. `T` is one of the four computed types.
template <Code code, class T>
VICINO_INLINE auto apply(T a, [[maybe_unused]] T b) {
  using Wrapping = Choose<is_real<T>, T, Choose<sizeof(T) == 8, u64, u32>>;
  [[maybe_unused]] const auto x = static_cast<Wrapping>(a), y = static_cast<Wrapping>(b);
  [[maybe_unused]] constexpr unsigned bits = 8 * sizeof(T);
  if constexpr (code == Code::add) return static_cast<T>(x + y);
  if constexpr (code == Code::sub) return static_cast<T>(x - y);
  if constexpr (code == Code::mul) return static_cast<T>(x * y);
  if constexpr (code == Code::div) return a / b;
  if constexpr (code == Code::floor_div || code == Code::remainder)
    return floored_division<code>(a, b);
  if constexpr (code == Code::trunc_div) return truncated_quotient(a, b);
  if constexpr (code == Code::fmod) return truncated_remainder(a, b);
  if constexpr (code == Code::pow) return raise_to(a, b);
  if constexpr (code == Code::atan2) return static_cast<T>(::atan2(a, b));
  if constexpr (code == Code::maximum || code == Code::minimum)
    return extremum<code == Code::maximum>(a, b);
  if constexpr (code == Code::equal) return int{a == b};
  if constexpr (code == Code::not_equal) return int{a != b};
  if constexpr (code == Code::less) return int{a < b};
  if constexpr (code == Code::less_equal) return int{a <= b};
  if constexpr (code == Code::bit_and) return a & b;
  if constexpr (code == Code::bit_or) return a | b;
  if constexpr (code == Code::bit_xor) return a ^ b;
  if constexpr (code == Code::shift_left) return static_cast<T>(y < bits ? x << y : 0);
  if constexpr (code == Code::shift_right) return a >> (y < bits ? y : bits - 1);
  if constexpr (code == Code::bit_not) return ~a;
  if constexpr (code == Code::logical_not) return T{a == 0};
  if constexpr (code == Code::neg) return static_cast<T>(-x);
  if constexpr (code == Code::abs && is_real<T>) return LibraryMath::fabs(a);
  if constexpr (code == Code::abs && !is_real<T>) return static_cast<T>(a < 0 ? -x : x);
  if constexpr (code == Code::sign) return static_cast<T>(int{a > 0} - int{a < 0});
  if constexpr (code == Code::relu) return a < 0 ? 0 : a;
  if constexpr (code >= Code::floor && is_real<T>) return apply_function<code, LibraryMath, T>(a);
  if constexpr (code >= Code::floor && !is_real<T>) return a;
}

}  // namespace vicino::kernels
