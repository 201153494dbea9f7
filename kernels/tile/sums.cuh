// A thread's accumulators, in the tensor cores' layout. docs/internals/tile-layer.md draws it.
#pragma once

#include "ptx/convert.hpp"
#include "ptx/warp.cuh"
#include "tile/tile.hpp"

namespace vicino::kernels {

// A 4 x 4 transposition among each four lanes: lane t's value v becomes lane v's value t.
template <class T>
VICINO_DEVICE void transpose_among_four(T (&values)[4]) {
  VICINO_UNROLL
  for (int bit = 1; bit <= 2; ++bit) {
    VICINO_UNROLL
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      using Word = Choose<sizeof(T) == 8, u64, u32>;
      const Word a = bit_cast<Word>(values[low]);
      const Word b = bit_cast<Word>(values[low + bit]);
      // These are masks, since the compiler would turn a select into an index into local memory.
      const Word upper = (lane_id() & bit) != 0 ? ~Word{0} : 0;
      const Word sent = (a & upper) | (b & ~upper);
      const Word change = sent ^ from_partner(sent, bit);
      values[low] = bit_cast<T>(a ^ (change & upper));
      values[low + bit] = bit_cast<T>(b ^ (change & ~upper));
    }
  }
}

// Over each four lanes, which hold one row of a fragment. All four get the result.
template <class T>
VICINO_DEVICE T sum_among_four(T value) {
  value += from_partner(value, 1);
  return value + from_partner(value, 2);
}

// A fragment is 16 x 8 accumulators, of which a lane holds two adjacent ones in each of two rows.
// With `interleaved`, the rows of B were loaded in the order of Tile::column_of.
template <Tile shape, bool interleaved = true>
struct Sums {
  static_assert(shape.warps_cover_it(),
                "each warp needs a part of the tile of a multiple of 16 rows and 32 columns");
  static_assert(!shape.by_groups() || shape.suits_wgmma(),
                "wgmma needs rows of up to 128 bytes, and 64 of them for each 128 threads");

  using Value = Widened<Stored<shape.type>>;
  static constexpr Tile tile = shape;
  static constexpr int down = shape.warp_m() / 16;
  static constexpr int across = shape.warp_n() / 8;
  static constexpr int row_step = shape.by_groups() ? 64 : 16;  // from a fragment to the one below

  Value fragments[down][across][4] = {};
  u32 group_row = shape.by_groups() && shape.threads > 128 ? warp_id() / 4U * down * 64 : 0;

  // Where this warp's sub-tile starts. Each warp group may have a separate tile.
  VICINO_DEVICE static u32 first_row() {
    if constexpr (shape.by_groups())
      return (shape.threads == 128 ? 0 : threadIdx.x / 128 * down * 64) + threadIdx.x / 32 % 4 * 16;
    return threadIdx.x / 32 / (shape.n / shape.warp_n()) * shape.warp_m();
  }
  VICINO_DEVICE static u32 first_column() {
    return threadIdx.x / 32 % (shape.n / shape.warp_n()) * shape.warp_n();
  }

  // This thread's rows, of which it has two in each fragment.
  VICINO_DEVICE static int row(int i) {
    return static_cast<int>(first_row()) + i / 2 * row_step + i % 2 * 8 + lane_id() / 4;
  }

  // This thread's j-th accumulator of its i-th row, and that one's column.
  VICINO_DEVICE Value& at(int i, int j) { return fragments[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  VICINO_DEVICE Value at(int i, int j) const { return fragments[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  VICINO_DEVICE static int column(int j) {
    const int in_order = first_column() + j / 2 * 8 + lane_id() % 4 * 2 + j % 2;
    return interleaved ? Tile::column_of(in_order) : in_order;
  }

  // Replaces each accumulator by `change(row, column, sum)`.
  template <class Change>
  VICINO_DEVICE void apply(Change change) {
    VICINO_UNROLL
    for (int i = 0; i < 2 * down; ++i) {
      const int its_row = row(i);
      VICINO_UNROLL
      for (int j = 0; j < 2 * across; ++j) at(i, j) = change(its_row, column(j), at(i, j));
    }
  }

  // In this thread's i-th row, its pairs of the four fragments from j on, rounded to T. They are
  // eight `adjacent` columns, or else two of each eight. The whole warp must call it.
  template <class T, bool adjacent>
  VICINO_DEVICE Pack<Pack<T, 2>, 4> pairs(int i, int j) const {
    Pack<Pack<T, 2>, 4> result;
    VICINO_UNROLL
    for (int p = 0; p < 4; ++p) {
      const Value* pair = &fragments[i / 2][j + p][i % 2 * 2];
      result.at[p] = narrow_pair<T>(pair[0], pair[1]);
    }
    if constexpr (adjacent != interleaved) transpose_among_four(result.at);
    return result;
  }

  // Visits the results in runs of eight columns, as T. `at_column(column)` returns a function,
  // which is called with (row, values) for each of this thread's runs that start in that column.
  template <class T = Value, class AtColumn>
  VICINO_DEVICE void for_each_run(AtColumn at_column) const {
    static_assert(across % 4 == 0, "runs need a multiple of 32 columns");
    VICINO_UNROLL
    for (int j = 0; j < across; j += 4) {
      const auto visit = at_column(static_cast<int>(first_column()) + 8 * j + lane_id() % 4 * 8);
      VICINO_UNROLL
      for (int i = 0; i < 2 * down; ++i) visit(row(i), bit_cast<Pack<T, 8>>(pairs<T, true>(i, j)));
    }
  }
};

}  // namespace vicino::kernels
