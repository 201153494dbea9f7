// A thread's part of the tile of C, in the tensor cores' layout.
#pragma once

#include "ptx/warp.cuh"
#include "tile/tile.hpp"

namespace vicino::kernels {

template <Tile tile>
struct Sums {
  using Value = Widened<Stored<tile.type>>;
  static constexpr int down = tile.warp_m() / 16;
  static constexpr int across = tile.warp_n() / 8;

  Value fragments[down][across][4] = {};

  // Where this warp's part starts.
  VICINO_DEVICE static u32 first_row() {
    return threadIdx.x / 32 / (tile.n / tile.warp_n()) * tile.warp_m();
  }
  VICINO_DEVICE static u32 first_column() {
    return threadIdx.x / 32 % (tile.n / tile.warp_n()) * tile.warp_n();
  }

  // This thread holds runs of eight columns. `at_column(column)` returns a function, which is
  // called with (row, values) for each run that starts in that column.
  template <class AtColumn>
  VICINO_DEVICE void for_each_run(AtColumn at_column) const {
    VICINO_UNROLL
    for (int j = 0; j < across; j += 4) {
      const auto visit = at_column(static_cast<int>(first_column()) + 8 * j + lane_id() % 4 * 8);
      VICINO_UNROLL
      for (int i = 0; i < 2 * down; ++i) {
        Pack<Value, 8> values;
        VICINO_UNROLL
        for (int e = 0; e < 8; ++e) values.at[e] = fragments[i / 2][j + e / 2][i % 2 * 2 + e % 2];
        visit(static_cast<int>(first_row()) + 8 * i + lane_id() / 4, values);
      }
    }
  }
};

}  // namespace vicino::kernels
