// Turns a matrix's columns into rows.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace vicino::cpu {

// row_of(column)[row] = from[row * pitch + column], for floats in blocks of 4 x 4.
template <class T, class RowOf>
void transpose(const T* from, std::int64_t pitch, int rows, int columns, RowOf row_of) {
  using Four = float __attribute__((vector_size(16)));
  int column = 0;
  for (; std::is_same_v<T, float> && column + 4 <= columns; column += 4) {
    T* to[4] = {row_of(column), row_of(column + 1), row_of(column + 2), row_of(column + 3)};
    int row = 0;
    for (; row + 4 <= rows; row += 4) {
      Four in[4];
      for (int i = 0; i < 4; ++i)
        std::memcpy(&in[i], from + (row + i) * pitch + column, sizeof(Four));
      const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
      const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
      const Four mixed[4] = {low(in[0], in[2]), low(in[1], in[3]), high(in[0], in[2]),
                             high(in[1], in[3])};
      const Four out[4] = {low(mixed[0], mixed[1]), high(mixed[0], mixed[1]),
                           low(mixed[2], mixed[3]), high(mixed[2], mixed[3])};
      for (int i = 0; i < 4; ++i) std::memcpy(to[i] + row, &out[i], sizeof(Four));
    }
    for (; row < rows; ++row) {
      for (int i = 0; i < 4; ++i) to[i][row] = from[row * pitch + column + i];
    }
  }
  for (; column < columns; ++column) {
    for (int row = 0; row < rows; ++row) row_of(column)[row] = from[row * pitch + column];
  }
}

}  // namespace vicino::cpu
