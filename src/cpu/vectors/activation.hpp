// tile/epilogue.hpp for whole vectors, with no branch on a value and no call to libm.
#pragma once

#include "conv/params.hpp"
#include "cpu/vectors/vector.hpp"

namespace vicino::cpu {
namespace {

using Floats = Vector<float, vector_bytes / 4>;
using Ints = Vector<int, vector_bytes / 4>;

// Lowest power first.
template <class... Rest>
Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first - Floats{};
  } else {
    return first + x * polynomial(x, rest...);
  }
}

inline Floats between(Floats x, float low, float high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

// x = n ln(2) + r, with |r| <= ln(2) / 2.
struct Halvings {
  Ints n;
  Floats r;

  explicit Halvings(Floats x) {
    // Floats near `rounder` are whole numbers, so the low bits of this sum are n.
    constexpr float rounder = 0x1.8p23F;
    const Floats rounded = x * 1.44269504F + rounder;
    const Floats whole = rounded - rounder;
    n = __builtin_bit_cast(Ints, rounded) - __builtin_bit_cast(int, rounder);
    // ln(2) in two parts, of which the first times n is exact.
    r = x - whole * 0x1.62e4p-1F - whole * 0x1.7f7d1cp-20F;
  }

  // e^r - 1
  Floats growth() const {
    return r * polynomial(r, 1.F, 1.F / 2, 1.F / 6, 1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040);
  }
};

// -127 and 128 give the bits of 0 and of infinity.
inline Floats power_of_two(Ints n) { return __builtin_bit_cast(Floats, ((n + 127) & 255) << 23); }

// e^x = 2^n e^r. It is 0 below -87.7 and infinite above 88.4, a little before it must be.
inline Floats exponential(Floats x) {
  const Halvings parts(between(x, -88, 89));
  return power_of_two(parts.n) * (1 + parts.growth());
}

// The standard normal distribution function, within 1e-7 before rounding. The tail is formula
// 26.2.17 of Abramowitz and Stegun.
inline Floats normal_share_below(Floats x) {
  const Floats t = 1 / (1 + 0.2316419F * (x < 0 ? -x : x));
  const Floats tail =
      exponential(-0.5F * x * x) * 0.39894228F * t *
      polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
  return x < 0 ? tail : 1 - tail;
}

inline Ints activate(kernels::Nonlinearity activation, Ints values, kernels::u32 /*slope*/) {
  if (activation == kernels::Nonlinearity::none) return values;
  return values < 0 ? 0 : values;
}

inline Floats activate(kernels::Nonlinearity activation, Floats values, kernels::u32 slope) {
  switch (activation) {
    case kernels::Nonlinearity::relu: return values < 0 ? 0 : values;
    case kernels::Nonlinearity::silu: return values / (1 + exponential(-values));
    case kernels::Nonlinearity::gelu: return values * normal_share_below(values);
    case kernels::Nonlinearity::relu6: return between(values, 0, 6);
    case kernels::Nonlinearity::leaky_relu:
      return values < 0 ? values * kernels::bit_cast<float>(slope) : values;
    case kernels::Nonlinearity::hardswish: return values * between((values + 3) * (1.F / 6), 0, 1);
    default: return values;
  }
}

}  // namespace
}  // namespace vicino::cpu
