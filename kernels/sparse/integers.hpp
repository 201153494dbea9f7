// A tensor of one axis, in int32 or int64: labels, classes or indices.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

struct Integers {
  const void* data = nullptr;
  i64 stride = 0;
  bool wide = false;

  VICINO_INLINE i64 operator[](i64 i) const {
    return wide ? static_cast<const i64*>(data)[i * stride]
                : static_cast<const int*>(data)[i * stride];
  }

  // Without labels, all rows are alike.
  VICINO_INLINE bool are_alike(int one, int other) const {
    return data == nullptr || (*this)[one] == (*this)[other];
  }
};

}  // namespace vicino::kernels
