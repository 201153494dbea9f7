// The main loops' inner part: sums += one tile of A times one tile of B, both in shared memory.
#pragma once

#include "ptx/convert.hpp"
#include "ptx/math.cuh"
#include "ptx/mma.cuh"
#include "ptx/shared.cuh"
#include "tile/sums.cuh"

namespace vicino::kernels {

// On tensor cores: rows of A that are in registers, times two chunks of B from `chunk` on.
template <Tile tile, int down>
VICINO_DEVICE void multiply_rows(Sums<tile>& sums, const u32 (&rows)[down][4], u32 b, u32 chunk) {
  const u32 lane = lane_id();
  // Moving down 16 rows leaves the swizzle as it is.
  b +=
      constant<tile>().offset(sums.first_column() + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
  VICINO_UNROLL
  for (int j = 0; j < sums.across; j += 2) {
    u32 columns[4];
    load_matrices(columns, b + 8 * j * tile.row_bytes());
    VICINO_UNROLL
    for (int i = 0; i < down; ++i) {
      mma<Stored<tile.type>>(sums.fragments[i][j], rows[i], columns[0], columns[1]);
      mma<Stored<tile.type>>(sums.fragments[i][j + 1], rows[i], columns[2], columns[3]);
    }
  }
}

template <Tile tile>
VICINO_DEVICE void multiply(Sums<tile>& sums, u32 a, u32 b)
  requires(tile.multiplier == Multiplier::mma)
{
  using Part = Sums<tile>;
  const u32 lane = lane_id();
  VICINO_UNROLL
  for (u32 chunk = 0; chunk < tile.row_chunks(); chunk += 2) {
    const u32 a_at = a + constant<tile>().offset(Part::first_row() + lane % 16, chunk + lane / 16);
    u32 rows[Part::down][4];
    VICINO_UNROLL
    for (int i = 0; i < Part::down; ++i) load_matrices(rows[i], a_at + 16 * i * tile.row_bytes());
    multiply_rows<tile>(sums, rows, b, chunk);
  }
}

// Four words' worth of a row, ready to multiply: four floats, or sixteen int8s.
template <class T>
struct Quad {
  static constexpr u32 bytes = sizeof(T) == 2 ? 8 : 16;
  Choose<same<T, i8>, u32, float> words[4];

  VICINO_DEVICE void load(u32 address) {
    const auto stored = shared_at<Pack<Choose<same<T, i8>, u32, T>, 4>>(address);
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      if constexpr (same<T, i8>) {
        words[w] = stored.at[w];
      } else {
        words[w] = widen(stored.at[w]);
      }
    }
  }

  VICINO_DEVICE void add_product(Widened<T>& sum, const Quad& other) const {
    VICINO_UNROLL
    for (int w = 0; w < 4; ++w) {
      if constexpr (same<T, i8>) {
        sum = dp4a(words[w], other.words[w], sum);
      } else {
        sum = multiply_add(words[w], other.words[w], sum);
      }
    }
  }
};

// With FMA or dp4a. Each thread computes the sums that tensor cores would have given it.
template <Tile tile>
VICINO_DEVICE void multiply(Sums<tile>& sums, u32 a, u32 b)
  requires(tile.multiplier == Multiplier::fma)
{
  using Part = Sums<tile>;
  using Piece = Quad<Stored<tile.type>>;
  const u32 lane = lane_id();
#pragma unroll 1
  for (u32 byte = 0; byte < tile.row_bytes(); byte += Piece::bytes) {
    // Moving down 8 rows leaves the swizzle as it is.
    const auto at = [&](u32 row) {
      return constant<tile>().offset(row, byte / chunk_bytes) + byte % chunk_bytes;
    };
    const u32 a_at = a + at(Part::first_row() + lane / 4);
    Piece rows[2 * Part::down];
    VICINO_UNROLL
    for (int i = 0; i < 2 * Part::down; ++i) rows[i].load(a_at + 8 * i * tile.row_bytes());
    VICINO_UNROLL
    for (int j = 0; j < 2 * Part::across; ++j) {
      Piece column;
      column.load(b + at(Part::first_column() + lane % 4 * 2 + j % 2) +
                  j / 2 * 8 * tile.row_bytes());
      VICINO_UNROLL
      for (int i = 0; i < 2 * Part::down; ++i) {
        rows[i].add_product(sums.fragments[i / 2][j / 2][i % 2 * 2 + j % 2], column);
      }
    }
  }
}

}  // namespace vicino::kernels
