// The shapes and types of outputs. Each rule is a template, which reads a TensorView for a real
// call, and a view of symbolic sizes while torch traces one.
#pragma once

#include <initializer_list>

#include "vicino/tensor.hpp"

namespace vicino::ops {

template <class View>
using SizeOf = typename decltype(View::shape)::value_type;

// Contiguous, and beside `like`. It has the first `kept` axes of that, and then `more`.
template <class View, class Sizes>
View layout_of(const View& like, int kept, const Sizes& more, DType dtype) {
  View out;
  out.dtype = dtype;
  out.device = like.device;
  for (; out.rank < kept; ++out.rank) out.shape.at(out.rank) = like.shape.at(out.rank);
  for (const SizeOf<View>& size : more) out.shape.at(out.rank++) = size;
  for (int axis = out.rank - 1; axis >= 0; --axis) {
    out.strides[axis] = axis == out.rank - 1 ? 1 : out.strides[axis + 1] * out.shape[axis + 1];
  }
  return out;
}

template <class View>
View layout(const View& like, int kept, std::initializer_list<SizeOf<View>> more, DType dtype) {
  return layout_of(like, kept, more, dtype);
}

// For each row of `rows`, a row of `columns`, or with none, one element.
template <class View>
View per_row(const View& rows, std::initializer_list<SizeOf<View>> columns, DType dtype) {
  return layout(rows, rows.rank - 1, columns, dtype);
}

// The size of an axis, counted from the end: 1 is the last.
template <class View>
const SizeOf<View>& size_from_end(const View& view, int count) {
  return view.shape.at(view.rank - count);
}

// What coordinates of these types are computed in.
inline DType scalar_of(DType one, DType other = DType::float32) {
  return one == DType::float64 || other == DType::float64 ? DType::float64 : DType::float32;
}

}  // namespace vicino::ops
