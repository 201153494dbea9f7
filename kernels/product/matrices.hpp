// A batch of matrices with any strides.
#pragma once

#include "sparse/matrix.hpp"

namespace vicino::kernels {

inline constexpr int batch_axes = 3;

// A matrix for each place along the batch axes.
struct Matrices {
  Strided first;
  i64 batch_strides[batch_axes];

  template <class T>
  VICINO_INLINE Strided of(u32 batch, const u32 (&sizes)[batch_axes]) const {
    const i64 offset = batch / sizes[2] / sizes[1] * batch_strides[0] +
                       batch / sizes[2] % sizes[1] * batch_strides[1] +
                       batch % sizes[2] * batch_strides[2];
    return {static_cast<const T*>(first.data) + offset, first.row_stride, first.column_stride};
  }
};

}  // namespace vicino::kernels
