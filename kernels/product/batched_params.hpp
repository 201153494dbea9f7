// Many small matrix products, as every back end sees them.
#pragma once

#include "sparse/matrix.hpp"
#include "tile/tile.hpp"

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

// out (m x n) = a (m x k) times b (n x k) transposed.
struct BatchedParams {
  Matrices a, b, out;
  u32 batches[batch_axes];
  int m, n, k;
};

// How a kernel reads or writes a matrix: in aligned chunks of its rows or of its columns, or an
// element at a time, with adjacent threads along its rows or down its columns.
VICINO_ENUM(Access, row_chunks, column_chunks, along_rows, down_columns);

struct BatchedTiles {
  Tile tile;
  Access a, b, out;
  VICINO_FIELDS(BatchedTiles, tile, a, b, out)

  // An output that is not in chunks passes through shared memory, in rows of this many elements.
  VICINO_INLINE constexpr int staged_pitch() const { return tile.n + 8; }
  VICINO_INLINE constexpr int shared_bytes() const {
    const int staged = out == Access::row_chunks ? 0 : tile.m * staged_pitch() * size_of(tile.type);
    return staged > tile.shared_bytes() ? staged : tile.shared_bytes();
  }
};

}  // namespace vicino::kernels
