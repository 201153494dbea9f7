// Sums that many threads add to at once, as gradients need, and a way to make them reproducible.
//
// A sum depends on the order of its terms only through rounding. So one pass finds the largest term
// of each sum, and a second rounds each term to a spacing at which every partial sum is exact.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int finish_threads = 256;

struct ScatterConfig {
  Type type;  // of the result
  bool reproducible;
  VICINO_FIELDS(ScatterConfig, type, reproducible)

  // float64 needs a second double, for what the first rounded away.
  VICINO_INLINE constexpr int parts() const {
    return reproducible && type == Type::float64 ? 2 : 1;
  }
};

struct ScatterParams {
  void* sums;      // in the widened type, or reproducible parts; they start at zero
  int* exponents;  // of each sum's largest term
  int headroom;    // bits that hold twice the number of terms
  bool measuring;  // the first of the two passes
  void* out;       // may be `sums` itself
  i64 elements;
};

// Biased, as a double stores it.
VICINO_INLINE int exponent_of(double term) {
  return static_cast<int>(bit_cast<u64>(term) >> 52 & 0x7ff);
}

// Rounds a term of a sum whose largest has `exponent`. Terms near overflow are left as they are.
VICINO_INLINE double round_term(double term, int exponent, int headroom) {
  const int raised = clamp(exponent + 1 + headroom, 1, 0x7ff);
  if (raised >= 0x7fe) return term;
  const auto anchor = bit_cast<double>(static_cast<u64>(raised) << 52 | u64{1} << 51);
  return (term + anchor) - anchor;
}

// Bounds the exponent of what `round_term` rounds away.
VICINO_INLINE int exponent_of_rest(int exponent, int headroom) { return exponent + headroom - 52; }

}  // namespace vicino::kernels
