// Many small matrix products, as every back end sees them.
#pragma once

#include "product/matrices.hpp"
#include "tile/tile.hpp"

namespace vicino::kernels {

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
