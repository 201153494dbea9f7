// The shape of a tiled matrix product, C (m x n) += A (m x k) times B (n x k) transposed, and all
// that follows from it. Rows of A and B are handled as 16-byte chunks, whatever their type.
#pragma once

#include "types.hpp"

namespace vicino::kernels {

inline constexpr int chunk_bytes = 16;
inline constexpr int slice_bytes = 32;  // of a row, in one tensor-core instruction
inline constexpr int panel_bytes = 128;

// For int8, fma is dp4a. mma and wgmma round float32 to TF32. The last two keep its accuracy, on
// mma and on wgmma, for which B must come as a high and a low part.
VICINO_ENUM(Multiplier, fma, mma, wgmma, tf32x3, tf32x3_by_groups);

// Of the terms in one of tf32x3's sums on tensor cores. A tile's k is a multiple of it.
inline constexpr int tf32x3_terms = 16;

enum class Operand { a, b };

// How an operand lies in memory: as rows along k, or transposed, with a row for each k.
enum class Order { along_k, transposed };

// The XOR swizzle of a chunk in rows of `chunks`. The same chunk of eight consecutive rows falls
// into eight different groups of banks, and so do eight consecutive chunks. For rows of 32, 64 and
// 128 bytes, these are also the swizzles of TMA and wgmma.
VICINO_INLINE constexpr u32 swizzled(u32 row, u32 chunk, u32 chunks) {
  const u32 twist = chunks >= 8 ? row % 8 : row / (8 / chunks) % chunks;
  return (row * chunks + (chunk ^ twist)) * chunk_bytes;
}

struct Tile {
  Type type;
  Multiplier multiplier;
  int m, n, k;
  int stages;
  int threads;
  bool whole_rows = false;  // each warp holds all the columns of its rows, as wgmma's always do
  VICINO_FIELDS(Tile, type, multiplier, m, n, k, stages, threads, whole_rows)

  VICINO_INLINE constexpr bool b_in_parts() const {
    return multiplier == Multiplier::tf32x3_by_groups;
  }
  VICINO_INLINE constexpr bool by_groups() const {
    return multiplier == Multiplier::wgmma || b_in_parts();
  }
  VICINO_INLINE constexpr bool is_tf32x3() const {
    return multiplier == Multiplier::tf32x3 || b_in_parts();
  }
  VICINO_INLINE constexpr int rows(Operand operand) const { return operand == Operand::a ? m : n; }
  VICINO_INLINE constexpr int row_bytes() const { return k * size_of(type); }
  VICINO_INLINE constexpr int row_chunks() const { return row_bytes() / chunk_bytes; }
  VICINO_INLINE constexpr int slices() const { return row_chunks() / 2; }  // instructions along k
  VICINO_INLINE constexpr int stage_bytes() const {
    return (m + (b_in_parts() ? 2 * n : n)) * row_bytes();
  }
  VICINO_INLINE constexpr int shared_bytes() const { return stages * stage_bytes(); }
  VICINO_INLINE constexpr int sums_per_thread() const { return m * n / threads; }

  // Of A's short sums, those that tf32x3 by wgmma holds in registers at once.
  VICINO_INLINE constexpr int held_short_sums() const { return n <= 96 ? 2 : 1; }

  // For a product whose accumulators are the next one's A.
  VICINO_INLINE constexpr Tile chained() const {
    return {type, multiplier, m, n, k, stages, threads, true};
  }

  // Warps split C into sub-tiles that are as square as can be, and at least 16 x 32.
  VICINO_INLINE constexpr int warp_n() const {
    if (whole_rows || by_groups()) return n;
    int columns = n;
    while (columns > 32 && columns * columns > 64 * sums_per_thread())
      columns = columns % 64 == 0 ? columns / 2 : 32;
    const int fewest = 32 * sums_per_thread() / m;
    return columns < fewest ? fewest : columns;
  }
  VICINO_INLINE constexpr int warp_m() const { return 32 * sums_per_thread() / warp_n(); }

  VICINO_INLINE constexpr bool warps_cover_it() const {
    return warp_m() >= 16 && warp_m() % 16 == 0 && m % warp_m() == 0 && n % warp_n() == 0 &&
           warp_n() % (by_groups() ? 8 : (whole_rows ? 16 : 32)) == 0 &&
           m / warp_m() * (n / warp_n()) * 32 == threads;
  }
  VICINO_INLINE constexpr bool suits_wgmma() const {
    return threads % 128 == 0 && m % (threads / 2) == 0 && n <= 256 && row_bytes() <= 128;
  }

  VICINO_INLINE constexpr u32 offset(u32 row, u32 chunk) const {
    return swizzled(row, chunk, row_chunks());
  }

  // A transposed operand lies in panels, each of k rows of 128 bytes.
  VICINO_INLINE constexpr u32 transposed_offset(u32 row, u32 chunk) const {
    return swizzled(chunk / 8 * k + row, chunk % 8, 8);
  }

  // Tensor cores give each of four lanes two of every eight columns. Interleaving the rows of B
  // makes that eight adjacent columns of C in every 32, which a lane can store at once:
  //
  //   row of B's tile   0 1  2 3  4  5   6  7 | 8 9  10 11  12 13  14 15 | 16 17 ...
  //   goes to lane      0 0  1 1  2  2   3  3 | 0 0   1  1   2  2   3  3 |  0  0
  //   holds column      0 1  8 9  16 17 24 25 | 2 3  10 11  18 19  26 27 |  4  5
  VICINO_INLINE static constexpr int column_of(int row) {
    return (row & ~0b11110) | (row & 0b00110) << 2 | (row & 0b11000) >> 2;
  }
};

}  // namespace vicino::kernels
