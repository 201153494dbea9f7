// The shape of a tiled matrix product, C (m x n) += A (m x k) times B (n x k) transposed, and all
// that follows from it. Rows of A and B are handled as 16-byte chunks, whatever their type.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int chunk_bytes = 16;

enum class Multiplier { fma, mma };

struct Tile {
  Type type;
  Multiplier multiplier;
  int m, n, k;
  int stages;
  int threads;

  VICINO_INLINE constexpr int row_bytes() const { return k * size_of(type); }
  VICINO_INLINE constexpr int row_chunks() const { return row_bytes() / chunk_bytes; }
  VICINO_INLINE constexpr int stage_bytes() const { return (m + n) * row_bytes(); }
  VICINO_INLINE constexpr int shared_bytes() const { return stages * stage_bytes(); }
  VICINO_INLINE constexpr int sums_per_thread() const { return m * n / threads; }

  // Warps split C into parts that are as square as can be, and at least 16 x 32.
  VICINO_INLINE constexpr int warp_n() const {
    int columns = n;
    while (columns > 32 && columns * columns > 64 * sums_per_thread()) columns /= 2;
    const int fewest = 32 * sums_per_thread() / m;
    return columns < fewest ? fewest : columns;
  }
  VICINO_INLINE constexpr int warp_m() const { return 32 * sums_per_thread() / warp_n(); }

  // Where a chunk lies in a tile of A or B. The same chunk of eight consecutive rows falls into
  // eight different groups of banks, and so do eight consecutive chunks.
  VICINO_INLINE constexpr u32 offset(u32 row, u32 chunk) const {
    const u32 chunks = row_chunks();
    const u32 twist = chunks >= 8 ? row % 8 : row / (8 / chunks) % chunks;
    return (row * chunks + (chunk ^ twist)) * chunk_bytes;
  }

  // The column of C that a row of B's tile stands for. Tensor cores give lane t columns 2 t and
  // 2 t + 1 of each eight. With rows jjtte holding columns ttjje, those are eight adjacent columns.
  VICINO_INLINE static constexpr int column_of(int row) {
    return (row & ~0b11110) | (row & 0b00110) << 2 | (row & 0b11000) >> 2;
  }

  bool operator==(const Tile&) const = default;
};

}  // namespace vicino::kernels
