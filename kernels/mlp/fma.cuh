// A unit's product without tensor cores. Loads bound it, so it has a layout of its own: a thread
// computes 4 x 8 sums, and each of its loads is also that of a lane one or two away, which lets
// shared memory serve twice as many lanes at once.
#pragma once

#include "mlp/params.hpp"
#include "tile/multiply.cuh"

namespace vicino::kernels {

// 64 lines, in strips that are one chunk wide and `pitch` chunks apart.
template <class T, int pitch, Order order = Order::along_k>
struct ChunkStrips {
  static constexpr u32 chunk = chunk_bytes / sizeof(T);

  const T* data;

  VICINO_DEVICE static constexpr u32 place(u32 line, u32 column) {
    return (column / chunk * pitch + line) * chunk + column % chunk;
  }

  // From a `row` and a `k` on, of which `k` is a multiple of 8.
  VICINO_DEVICE ChunkStrips from(u32 row, u32 k) const {
    return {data + offset(row, 0) + k * (offset(0, 8) / 8)};
  }

  VICINO_DEVICE Quad<T> quad(u32 row, u32 k) const {
    Pack<T, 4> stored;
    if constexpr (order == Order::transposed) {
      // The thread needs the next row too, so the compiler makes one load of both.
      VICINO_UNROLL
      for (int w = 0; w < 4; ++w) stored.at[w] = load<2>(offset(row & ~1U, k + w)).at[row % 2];
    } else {
      stored = load<4>(offset(row, k));
    }
    Quad<T> widened;
    widened.set(stored);
    return widened;
  }

 private:
  VICINO_DEVICE static constexpr u32 offset(u32 row, u32 k) {
    return order == Order::transposed ? place(k, row) : place(row, k);
  }
  template <int count>
  VICINO_DEVICE Pack<T, count> load(u32 at) const {
    return *reinterpret_cast<const Pack<T, count>*>(data + at);
  }
};

// The product of `a` and the squares `square_at(0)` and on, over `depth` values of k.
//
// A lane's bits, from the highest, are side, row, column, row, column. Two lanes that differ only
// in their side have the same four rows, and alternate granules. In the end, each keeps two rows.
template <class Unit, u32 depth, class A, class SquareAt>
VICINO_DEVICE Unit product_by_fma(const A& a, SquareAt square_at) {
  const u32 lane = lane_id();
  const u32 side = lane / 16;
  const u32 swapped = swapped_lane();  // its lane in a Unit
  const u32 kept = Unit::first_row() + swapped / 4;
  const u32 first_column = side * granule_rows + swapped % 4 * 2;

  using FourRows = Pack<decltype(a.quad(0, 0)), 4>;
  A held = a.from(kept, 0), partner = a.from(kept ^ 4, 0);
  const auto rows_at = [&](u32 k) {
    return FourRows{held.quad(0, k), held.quad(8, k), partner.quad(0, k), partner.quad(8, k)};
  };
  const auto advance = [&](u32 k) {
    held = held.from(0, k);
    partner = partner.from(0, k);
  };
  float sums[4][8] = {};
  auto next = rows_at(0);  // a turn early, since weights may come from global memory
#pragma unroll 1
  for (u32 done = 0; done < depth;) {
    auto b = square_at(done / unit_size).from(first_column, 0);
    const u32 end = depth % unit_size == 0 ? done + unit_size : min(done + unit_size, depth);
#pragma unroll 1
    for (; done < end; done += 8, b = b.from(0, 8)) {
      VICINO_UNROLL
      for (int k = 0; k < 8; k += 4) {
        const FourRows rows = next;
        if (k == 4) advance(done + 8 < depth ? 8 : 0);
        next = rows_at(4 - k);
        VICINO_UNROLL
        for (int j = 0; j < 8; ++j) {
          const auto column = b.quad(j / 2 * 2 * granule_rows + j % 2, k);
          VICINO_UNROLL
          for (int i = 0; i < 4; ++i) rows.at[i].add_product(sums[i][j], column);
        }
      }
    }
  }

  Unit unit;
  VICINO_UNROLL
  for (int n = 0; n < 16; ++n) {
    const int half = n / 8, j = n % 8;
    const float same = from_lane(sums[half][j], swapped);
    const float other = from_lane(sums[2 + half][j], swapped ^ 16);
    unit.at(half, j / 2 * 2, j % 2) = side == 0 ? same : other;
    unit.at(half, j / 2 * 2 + 1, j % 2) = side == 0 ? other : same;
  }
  return unit;
}

}  // namespace vicino::kernels
