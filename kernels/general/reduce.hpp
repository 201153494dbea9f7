// Reductions over any axes, as every back end sees them.
#pragma once

#include "general/codes.hpp"
#include "general/walk.hpp"

namespace vicino::kernels {

VICINO_ENUM(ReduceKind, sum, mean, max, min, argmax, argmin, prod);

inline constexpr int reduce_threads = 256;
inline constexpr int reduce_loads = 8;  // that a thread has in flight

VICINO_INLINE constexpr bool finds_index(ReduceKind kind) {
  return kind == ReduceKind::argmax || kind == ReduceKind::argmin;
}

VICINO_INLINE constexpr Code code_of(ReduceKind kind) {
  if (kind <= ReduceKind::mean) return Code::add;
  if (kind == ReduceKind::prod) return Code::mul;
  return kind == ReduceKind::max || kind == ReduceKind::argmax ? Code::maximum : Code::minimum;
}

// What each element is cast to before it is reduced.
VICINO_INLINE constexpr Type term_type(ReduceKind kind, Type x, Type out) {
  if (finds_index(kind)) return computed_type(x);
  return out == Type::boolean ? out : computed_type(out);
}

template <class Value>
VICINO_INLINE Value identity_of(Code code) {
  if (code == Code::add || code == Code::mul) return code == Code::mul;
  return extreme_value<Value>(code == Code::minimum);
}

// For argmax and argmin, in which NaN wins.
template <class Value>
VICINO_INLINE bool beats(Value a, Value b, bool largest) {
  // NOLINTNEXTLINE(misc-redundant-expression)
  return (largest ? a > b : a < b) | ((a != a) & (b == b));
}

struct ReduceConfig {
  Type type, out;
  ReduceKind kind;
  int width;          // adjacent elements in one load
  bool along_rows;    // they go into one result, and not each into its own
  bool stores_whole;  // a thread's results are adjacent and aligned
  VICINO_FIELDS(ReduceConfig, type, out, kind, width, along_rows, stores_whole)
};

// A block's threads are 2^kept_bits results, or runs of them, by the threads that share each.
// blockIdx.y is a slice of the terms.
struct ReduceParams {
  const void* from;  // x, or in the second launch the slices' results
  void* out;
  void* slices;  // where their results go, if there are several
  u32 results, terms, slice_terms;
  int kept_bits;
  int count;  // of the elements in a mean
  int out_stride;
  Walk<2> kept;  // x and the output
  Walk<1> reduced;
};

}  // namespace vicino::kernels
