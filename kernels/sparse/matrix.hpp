// A tensor of two axes, with strides in elements.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

struct Strided {
  const void* data;
  i64 row_stride;
  i64 column_stride;

  template <class T>
  VICINO_INLINE const T& at(i64 row, i64 column) const {
    return static_cast<const T*>(data)[row * row_stride + column * column_stride];
  }
};

}  // namespace vicino::kernels
