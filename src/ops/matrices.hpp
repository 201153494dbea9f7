// A tensor's last two axes as matrices, and the others as their batch.
#pragma once

#include <bit>

#include "product/matrices.hpp"
#include "vicino/tensor.hpp"

namespace vicino::ops {

// The stride of an axis of one element is never used, and becomes 0.
inline kernels::Matrices matrices_of(const TensorView& tensor) {
  const auto stride = [&](int from_end) -> kernels::i64 {
    const int axis = tensor.rank - from_end;
    return axis >= 0 && tensor.shape.at(axis) > 1 ? tensor.strides.at(axis) : 0;
  };
  return {{tensor.data, stride(2), stride(1)}, {stride(5), stride(4), stride(3)}};
}

// Each row is contiguous, and starts at a multiple of `bytes`.
inline bool has_aligned_rows(const kernels::Matrices& all, kernels::Type type, int bytes) {
  const kernels::i64 strides =
      all.first.row_stride | all.batch_strides[0] | all.batch_strides[1] | all.batch_strides[2];
  return all.first.column_stride == 1 &&
         (std::bit_cast<kernels::i64>(all.first.data) | strides * size_of(type)) % bytes == 0;
}

}  // namespace vicino::ops
