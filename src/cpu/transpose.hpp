// Turns a matrix's columns into rows.
#pragma once

#include "cpu/image_loops.hpp"

namespace vicino::cpu {

// to[column * to_pitch + row] = from[row * pitch + column]
template <class T>
void transpose(const T* from, kernels::i64 pitch, int rows, int columns, T* to,
               kernels::i64 to_pitch) {
  if constexpr (kernels::same<T, float>) {
    image_loops().transpose(from, pitch, rows, columns, to, to_pitch);
  } else {
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) to[column * to_pitch + row] = from[row * pitch + column];
    }
  }
}

}  // namespace vicino::cpu
