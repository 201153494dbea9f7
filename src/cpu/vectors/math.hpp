// LibraryMath for whole vectors of float32, within a few units in the last place.
#pragma once

#include "cpu/vectors/activation.hpp"

namespace vicino::cpu {
namespace {

struct VectorMath {
  static constexpr int lanes = vector_bytes / 4;
  static constexpr int sign_bit = -0x7fffffff - 1;
  static constexpr float infinity = __builtin_inff();

  static Ints bits(Floats x) { return __builtin_bit_cast(Ints, x); }
  static Floats floats(Ints x) { return __builtin_bit_cast(Floats, x); }
  static Floats fabs(Floats x) { return floats(bits(x) & ~sign_bit); }

  // `magnitude` is not negative.
  static Floats with_sign(Floats magnitude, Floats of) {
    return floats(bits(magnitude) | (bits(of) & sign_bit));
  }

  // Floats from 2^23 on are whole numbers.
  static Floats rint(Floats x) {
    return fabs(x) < 0x1p23F ? with_sign(fabs(x) + 0x1p23F - 0x1p23F, x) : x;
  }
  static Floats floor(Floats x) { return rint(x) > x ? rint(x) - 1 : rint(x); }
  static Floats ceil(Floats x) { return -floor(-x); }
  static Floats trunc(Floats x) { return with_sign(floor(fabs(x)), x); }

  static Floats sqrt(Floats x) {
    Floats roots;
#pragma omp simd
    for (int i = 0; i < lanes; ++i) roots[i] = __builtin_sqrtf(x[i]);
    return roots;
  }

  // Two factors reach the subnormal numbers and the largest ones.
  static Floats exp(Floats x) {
    const Halvings parts(between(x, -104, 89));
    const Ints half = parts.n >> 1;
    return (1 + parts.growth()) * power_of_two(half) * power_of_two(parts.n - half);
  }

  static Floats expm1(Floats x) {
    const Halvings parts(between(x, -80, 89));
    const Floats half = power_of_two(parts.n - 1);
    return parts.n == 0 ? parts.growth() : 2 * (half * parts.growth() + (half - 0.5F));
  }

  // x = 2^n m, with m between sqrt(1/2) and sqrt(2), and ln(m) = 2 atanh((m - 1) / (m + 1)).
  static Floats logarithm(Floats x, float of_two, float of_e) {
    const auto subnormal = x < 0x1p-126F;
    const Ints normal = bits(subnormal ? x * 0x1p24F : x) & ~sign_bit;
    const Ints n = (normal - __builtin_bit_cast(int, 0.70710678F)) >> 23;
    const Floats m = floats(normal - n * (1 << 23));
    const Floats s = (m - 1) / (m + 1);
    const Floats rest = s * polynomial(s * s, 2.F, 2.F / 3, 2.F / 5, 2.F / 7, 2.F / 9);
    const Floats whole = __builtin_convertvector(subnormal ? n - 24 : n, Floats);
    const Floats result = x < infinity ? whole * of_two + rest * of_e : x;
    return x <= 0 ? (x == 0 ? -infinity - Floats{} : __builtin_nanf("")) : result;
  }
  static Floats log(Floats x) { return logarithm(x, 0.69314718F, 1); }
  static Floats log2(Floats x) { return logarithm(x, 1, 1.44269504F); }

  // The second term restores what the sum rounded away.
  static Floats log1p(Floats x) {
    const Floats sum = 1 + x;
    const Floats lost = (x - (sum - 1)) / sum;
    return lost == lost ? log(sum) + lost : log(sum);
  }

  // sin(x + quarters * pi / 2). Beyond 2^13, three parts of pi / 2 no longer give the remainder.
  static Floats sine(Floats x, int quarters) {
    if (at_most(0x1p13F - Floats{}, fabs(x)) != 0) {
      for (int i = 0; i < lanes; ++i)
        x[i] = quarters == 0 ? __builtin_sinf(x[i]) : __builtin_cosf(x[i]);
      return x;
    }
    const Floats rounded = x * 0.63661977F + 0x1.8p23F;
    const Floats n = rounded - 0x1.8p23F;
    const Floats r = x - n * 0x1.92p0F - n * 0x1.fb4p-12F - n * 0x1.4442d2p-24F;
    const Floats square = r * r;
    const Floats odd = r * polynomial(square, 1.F, -1.F / 6, 1.F / 120, -1.F / 5040, 1.F / 362880);
    const Floats even =
        polynomial(square, 1.F, -1.F / 2, 1.F / 24, -1.F / 720, 1.F / 40320, -1.F / 3628800);
    const Ints quadrant = (bits(rounded) & 3) + quarters;
    const Floats result = (quadrant & 1) == 0 ? odd : even;
    return (quadrant & 2) == 0 ? result : -result;
  }
  static Floats sin(Floats x) { return sine(x, 0); }
  static Floats cos(Floats x) { return sine(x, 1); }

  static Floats tanh(Floats x) {
    const Floats grown = expm1(2 * between(fabs(x), 0, 10));
    return with_sign(grown / (grown + 2), x);
  }

  // Near 0, where the difference would lose digits, it is the Taylor series.
  static Floats erf(Floats x) {
    const Floats series =
        1.12837917F * x *
        polynomial(x * x, 1.F, -1.F / 3, 1.F / 10, -1.F / 42, 1.F / 216, -1.F / 1320, 1.F / 9360);
    const Floats far = 1 - 2 * normal_share_below(-1.41421356F * fabs(x));
    return fabs(x) < 0.65F ? series : with_sign(far, x);
  }

  static Floats logistic(Floats x, Floats scale) { return scale / (1 + exponential(-x)); }
  static Floats normal_cdf(Floats x) { return normal_share_below(x); }
};

}  // namespace
}  // namespace vicino::cpu
