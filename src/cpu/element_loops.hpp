// The inner loops of the general operators. They work on arrays of a few hundred values, of the
// four computed types, which stay in the first-level cache between one loop and the next.
#pragma once

#include "general/codes.hpp"

namespace vicino::cpu {

// Values in such an array, at most.
inline constexpr int block_values = 1024;

// Rows of a tensor's elements. Strides are in elements.
struct Patch {
  void* data;
  int rows, columns;
  kernels::i64 row_stride, column_stride;

  VICINO_INLINE bool is_dense() const {
    return (columns == 1 || column_stride == 1) && (rows == 1 || row_stride == columns);
  }
};

// Inputs that the instruction lacks are not read. `out` may be one of them.
using StepLoop = void (*)(const void* a, const void* b, const void* c, void* out, int count);

// One row of float32 or float64. `out` may be `x`.
struct RowValues {
  const void* x;
  void* out;
  int length;
  const void* weight;  // these three are for a layer norm
  const void* bias;
  double epsilon;
};

struct ElementLoops {
  // Between a patch and an array, which has one row after another.
  void (*load)(kernels::Type, const Patch&, void* values);
  void (*store)(kernels::Type, const Patch&, const void* values);

  // Each of these takes the computed type of its inputs.
  StepLoop (*step_for)(kernels::Code, kernels::Type);
  StepLoop (*cast_for)(kernels::Type, kernels::Type to);
  // For add, mul, maximum and minimum: the first of `out` becomes the result over all of `a`.
  StepLoop (*fold_for)(kernels::Code, kernels::Type);
  void (*softmax)(kernels::Type, const RowValues&, bool log);
  void (*layer_norm)(kernels::Type, const RowValues&);

  // Down each column of an array.
  void (*softmax_columns)(const float* x, float* out, int rows, int columns, bool log);

  // The patch's values: itself where it already is such an array, and otherwise `values`.
  VICINO_INLINE const void* read(kernels::Type type, const Patch& patch, void* values) const {
    if (type == computed_type(type) && patch.is_dense()) return patch.data;
    load(type, patch, values);
    return values;
  }
};

// The widest build that this processor can run.
const ElementLoops& element_loops();

// Calls `visit.template operator()<type>()`.
template <class Visit>
VICINO_INLINE decltype(auto) with_computed(kernels::Type type, Visit&& visit) {
  using kernels::Type;
  switch (type) {
    case Type::float32: return visit.template operator()<Type::float32>();
    case Type::float64: return visit.template operator()<Type::float64>();
    case Type::int64: return visit.template operator()<Type::int64>();
    default: return visit.template operator()<Type::int32>();
  }
}

template <class Visit>
VICINO_INLINE decltype(auto) with_type(kernels::Type type, Visit&& visit) {
  using kernels::Type;
  switch (type) {
    case Type::float16: return visit.template operator()<Type::float16>();
    case Type::bfloat16: return visit.template operator()<Type::bfloat16>();
    case Type::int8: return visit.template operator()<Type::int8>();
    case Type::uint16: return visit.template operator()<Type::uint16>();
    case Type::uint8: return visit.template operator()<Type::uint8>();
    case Type::boolean: return visit.template operator()<Type::boolean>();
    default: return with_computed(type, visit);
  }
}

}  // namespace vicino::cpu
